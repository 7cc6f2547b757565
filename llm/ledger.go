package llm

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/transport"
)

// The reasons for which the spending cap refuses a call. Each comes inside a [transport.Refusal].
var (
	// ErrMaxSpend means that [Config.MaxSpend] has been reached.
	ErrMaxSpend = errors.New("the spending cap has been reached")
	// ErrNoPrice means that the model is not in [Config.Prices], so a cap could not count the call.
	ErrNoPrice = errors.New("the model has no price, and there is a spending cap")
)

const spendLayer = "spend"

// ledger keeps the report, and what has been spent of the cap.
type ledger struct {
	prices   map[string]Price
	maxSpend Money
	maxRows  int

	mu    sync.Mutex
	rows  map[rowKey]*entry
	spent exact // the rows' costs, and a guess at each answer whose usage never came
}

type rowKey struct{ model, tenant string }

type entry struct {
	Row
	cost exact
}

func newLedger(cfg Config) *ledger {
	return &ledger{prices: maps.Clone(cfg.Prices), maxSpend: cfg.MaxSpend, maxRows: cmp.Or(cfg.MaxKeys, defaultMaxKeys), rows: map[rowKey]*entry{}}
}

// ending is how one attempt ended.
type ending struct {
	llmwire.Result
	// free is set if there is proof that no model ran.
	free bool
	// status is that of an answer that was not a success, and so is seldom billed. Otherwise it is 0.
	status int
}

// entryOf prices one attempt. It also returns what to count against the cap.
func (l *ledger) entryOf(j *job, end ending) (e entry, spent exact) {
	u := end.Usage
	e.Row = Row{Requests: 1, Input: u.Input, Cached: u.Cached, CacheWrite: u.CacheWrite, Output: u.Output, Reasoning: u.Reasoning}
	if end.Failed {
		e.Errors = 1
	}
	if end.free {
		return e, exact{}
	}
	if j.call == nil {
		e.Unknown, e.Unmetered = 1, 1
		return e, exact{}
	}
	price, priced := l.prices[end.Model]
	if !priced || end.Model == "" {
		price, priced = l.prices[j.call.Model]
	}
	e.cost = price.of(u)
	switch {
	case end.Unreadable:
		e.Unknown, e.Unmetered = 1, 1
	case !end.Complete, end.OtherModels:
		e.Unknown = 1
	case !priced:
		e.Unknown, e.Unpriced = 1, 1
	}
	if !end.Complete && end.status == 0 {
		u.Input, u.Output = cmp.Or(u.Input, j.input), max(u.Output, j.output())
	}
	return e, price.of(u)
}

func (l *ledger) record(model, tenant string, j *job, end ending) {
	e, spent := l.entryOf(j, end)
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
	row.add(e)
	l.spent.add(spent)
}

func (e *entry) add(more entry) {
	e.addCounts(more.Row)
	e.cost.add(more.cost)
	e.Cost = e.cost.money()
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

// refusal returns nil if the cap lets j be sent.
func (l *ledger) refusal(j *job) *transport.Refusal {
	if l.maxSpend == 0 {
		return nil
	}
	if l.left() == 0 {
		return &transport.Refusal{Layer: spendLayer, Err: ErrMaxSpend}
	}
	if j.call != nil {
		if _, priced := l.prices[j.call.Model]; !priced {
			return &transport.Refusal{Layer: spendLayer, Key: j.name, Err: ErrNoPrice}
		}
	}
	return nil
}

func (l *ledger) left() Money {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(0, l.maxSpend-l.spent.money())
}

// Snapshot gives what is left of the cap, in dollars.
func (l *ledger) Snapshot() []transport.State {
	if l.maxSpend == 0 {
		return nil
	}
	return []transport.State{{Layer: spendLayer, Source: configured, Remaining: float64(l.left()) / float64(Dollar)}}
}
