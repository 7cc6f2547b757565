package llm

import (
	"sync/atomic"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/live"
	"github.com/steady/steady/internal/tokenlimit"
	"github.com/steady/steady/transport"
)

// reloader applies new models, prices and limits to a stack that package settings has built.
type reloader struct {
	budgets         atomic.Pointer[BudgetConfig]
	planner, models live.Slot

	reader reader
	names  *names
	ledger *ledger
	tokens *tokenlimit.Limiter
}

// reloadable returns layers to use in place of the planner and the modelLayers, and gives hook
// the means to change them and the rest. The stack must not yet be in use.
func reloadable(hook *live.Hook[Config], cfg Config, r *reloader) (planner, models []transport.Middleware) {
	budgets := cfg.Budgets
	budgets.For = func(tenant string) Budget {
		if budgetOf := r.budgets.Load().For; budgetOf != nil {
			return budgetOf(tenant)
		}
		return Budget{}
	}
	r.ledger.budgets, hook.Reload = newBudgets(budgets), r.reload
	r.reload(cfg)
	return []transport.Middleware{&r.planner}, []transport.Middleware{&r.models}
}

// reload sets the prices first, since a cap or a budget refuses a model that has none.
func (r *reloader) reload(cfg Config) {
	r.names.add(cfg.models())
	r.ledger.setPrices(cfg.Prices)
	r.ledger.maxSpend.Store(int64(cfg.MaxSpend))
	r.budgets.Store(&cfg.Budgets)
	r.tokens.SetQuotaOf(quotaOf(cfg.Quotas))
	r.planner.Set(newPlanner(cfg, r.reader))
	r.models.Set(modelLayers(cfg, r.reader, r.names, r.ledger)...)
}

// add lets in names that the user gave, whatever room is left.
func (n *names) add(models []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, model := range models {
		n.known[keyed.Shorten(model)] = keyed.Shorten(model)
	}
}
