package llm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

// The reasons for which the spending cap refuses a call. Each comes inside a [transport.Refusal].
var (
	// ErrMaxSpend means that [Config.MaxSpend] has been reached.
	ErrMaxSpend = errors.New("the spending cap has been reached")
	// ErrNoPrice means that the model is not in [Config.Prices], so a cap or a budget could not count the call.
	ErrNoPrice = errors.New("the model has no price, and there is a spending cap or a budget")
)

const spendLayer = "spend"

// ledger keeps the prices, the report, what has been spent of the cap, and the tenants' budgets.
type ledger struct {
	prices   atomic.Pointer[map[string]Price]
	maxSpend atomic.Int64 // Money
	maxRows  int
	budgets  *budgets // nil if there are none
	onUsage  func(context.Context, Usage)

	mu    sync.Mutex
	rows  map[rowKey]*entry
	spent exact // what the attempts have counted against the cap
}

type rowKey struct{ model, tenant string }

type entry struct {
	Row
	cost, estimated exact
}

func newLedger(cfg Config) *ledger {
	l := &ledger{
		maxRows: cmp.Or(cfg.MaxKeys, defaultMaxKeys), budgets: newBudgets(cfg.Budgets), onUsage: cfg.OnUsage,
		rows: map[rowKey]*entry{},
	}
	l.setPrices(cfg.Prices)
	l.maxSpend.Store(int64(cfg.MaxSpend))
	return l
}

func (l *ledger) setPrices(prices map[string]Price) {
	own := make(map[string]Price, len(prices))
	for model, price := range prices {
		own[model] = price.clone()
	}
	l.prices.Store(&own)
}

func (l *ledger) record(model, tenant string, b *bill) {
	key := rowKey{model, keyed.Shorten(tenant)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.rows[key] == nil && len(l.rows) >= l.maxRows {
		key.tenant = Other
	}
	row := l.rows[key]
	if row == nil {
		key.tenant = strings.Clone(key.tenant)
		row = &entry{Row: Row{Model: key.model, Tenant: key.tenant}}
		l.rows[key] = row
	}
	row.add(b.entry)
	l.spent.add(b.capped)
}

func (e *entry) add(more entry) {
	e.addCounts(more.Row)
	e.cost.add(more.cost)
	e.estimated.add(more.estimated)
	e.Cost, e.Estimated = e.cost.money(), e.estimated.money()
}

func (l *ledger) report(reset bool) Report {
	var total entry
	l.mu.Lock()
	rows := make([]Row, 0, len(l.rows))
	for _, e := range l.rows {
		rows = append(rows, e.Row)
		total.add(*e)
	}
	if reset {
		l.rows, l.spent = map[rowKey]*entry{}, exact{}
	}
	l.mu.Unlock()
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(strings.Compare(a.Model, b.Model), strings.Compare(a.Tenant, b.Tenant))
	})
	return Report{Rows: rows, Total: total.Row}
}

// withCurrentLimits returns j as an attempt that leaves the queues is judged and billed: with the budget that its
// tenant has now, and with the present prices if its model had none when the call began. Attempts share j, so a
// change is made in a copy.
func (l *ledger) withCurrentLimits(j *job) *job {
	budget, prices, repriced := j.budget, j.prices, false
	if l.budgets != nil && !j.uncapped {
		budget = l.budgets.For(j.tenant)
	}
	if j.call != nil {
		if _, priced := prices[j.call.Model]; !priced {
			now := *l.prices.Load()
			if _, repriced = now[j.call.Model]; repriced {
				prices = now
			}
		}
	}
	if budget == j.budget && !repriced {
		return j
	}
	return &job{call: j.call, name: j.name, input: j.input, tenant: j.tenant, budget: budget, prices: prices, uncapped: j.uncapped}
}

// refusal returns nil if j may be sent, as far as this process knows.
func (l *ledger) refusal(j *job) *transport.Refusal {
	maxSpend := Money(l.maxSpend.Load())
	if j.uncapped || maxSpend == 0 && j.budget == (Budget{}) {
		return nil
	}
	if maxSpend > 0 && l.left(maxSpend) == 0 {
		return &transport.Refusal{Layer: spendLayer, Err: ErrMaxSpend}
	}
	if j.call != nil {
		if _, priced := j.prices[j.call.Model]; !priced {
			return &transport.Refusal{Layer: spendLayer, Key: j.name, Err: ErrNoPrice}
		}
	}
	return l.budgets.knownRefusal(j)
}

func (l *ledger) left(maxSpend Money) Money {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, maxSpend-l.spent.money())
}

// Snapshot gives what is left of the cap, in dollars.
func (l *ledger) Snapshot() []transport.State {
	maxSpend := Money(l.maxSpend.Load())
	if maxSpend == 0 {
		return nil
	}
	return []transport.State{{Layer: spendLayer, Source: "configured", Remaining: float64(l.left(maxSpend)) / float64(Dollar)}}
}
