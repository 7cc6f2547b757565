package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/accounts"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/llm/spend"
	"github.com/steady/steady/transport"
)

// The reasons for which a tenant's budget refuses a call. Each comes inside a [transport.Refusal].
var (
	// ErrOverBudget means that the call does not fit in what the tenant has left. RetryAfter is the
	// time to the end of the day or month, or a second if it would fit but for calls in flight.
	ErrOverBudget = errors.New("the call does not fit in the tenant's budget")
	// ErrBudgetUnknown means that the tenant's spending cannot be counted: its record is unreadable,
	// [BudgetConfig.MaxAccounts] are in use, or the store is down and RefuseInOutage is set.
	ErrBudgetUnknown = errors.New("the tenant's budget cannot be checked")
)

const (
	budgetLayer  = "budget"
	defaultLease = 30 * time.Second
)

// Budget is an amount for a calendar day and one for a calendar month.
type Budget struct {
	Day, Month Money
}

// BudgetConfig caps what each tenant spends. A call reserves what it may cost before it is sent, and
// settles when it ends.
type BudgetConfig struct {
	// For returns the budget of a tenant, as named by [transport.WithTenant]. Calls with no tenant have
	// the name "". A zero amount is no limit, and a negative one allows nothing. It is asked on every
	// call, so it must be quick, and its answer may change. Nil means no budgets.
	For func(tenant string) Budget
	// Location is where days and months begin. Processes that share a store must agree on it. Nil means UTC.
	Location *time.Location
	// Store shares the budgets among processes, and keeps them across restarts. See redisstore.NewBudget.
	// Nil means this process's memory.
	Store spend.Store
	// Lease is how long the reservations of a process outlast it. Zero means 30 seconds.
	Lease time.Duration
	// RefuseInOutage refuses the calls of tenants with a budget while the store is down. Otherwise each
	// process goes on from what it last heard, and may spend all that was then left.
	RefuseInOutage bool
	// MaxAccounts bounds the days and months of tenants that are in memory. Zero means 131,072.
	MaxAccounts int
}

// budgets applies a BudgetConfig.
type budgets struct {
	BudgetConfig
	book *accounts.Book
	down atomic.Bool // as observers were last told
}

func newBudgets(cfg BudgetConfig) *budgets {
	if cfg.For == nil {
		return nil
	}
	cfg.Location = cmp.Or(cfg.Location, time.UTC)
	return &budgets{BudgetConfig: cfg, book: accounts.New(accounts.Config{
		Store: cfg.Store, Lease: cmp.Or(cfg.Lease, defaultLease), MaxAccounts: cfg.MaxAccounts, RefuseInOutage: cfg.RefuseInOutage,
	})}
}

// periods returns the present month and day. The month is first, so that a refusal gives the longer wait.
func (b *budgets) periods(tenant string, limit Budget) [2]accounts.Budget {
	now := time.Now().In(b.Location)
	year, month, day := now.Date()
	return [2]accounts.Budget{
		{Tenant: tenant, Period: now.Format("2006-01"), Limit: int64(limit.Month), Ends: b.startOf(year, month+1, 1)},
		{Tenant: tenant, Period: now.Format(time.DateOnly), Limit: int64(limit.Day), Ends: b.startOf(year, month, day+1)},
	}
}

func (b *budgets) startOf(year int, month time.Month, day int) time.Time {
	start := time.Date(year, month, day, 0, 0, 0, 0, b.Location)
	if start.Hour() == 23 { // the clocks skip midnight
		return start.Add(time.Hour)
	}
	return start
}

// costRange returns what j is likely to cost, which must fit for it to be sent, and the most that its
// cap on output allows.
func (j *job) costRange() (likely, most int64) {
	if j.call == nil {
		return 1, 1
	}
	price := j.prices[j.call.Model]
	with := func(output int64) int64 {
		return int64(price.of(llmwire.Usage{Input: j.input, Output: output}).money())
	}
	return with(j.call.LikelyOutput()), with(max(j.call.LikelyOutput(), j.call.MaxOutput))
}

// knownRefusal turns away a tenant who is known to have spent too much, before any queue or store.
func (b *budgets) knownRefusal(j *job) *transport.Refusal {
	if j.budget == (Budget{}) {
		return nil
	}
	likely, _ := j.costRange()
	for _, period := range b.periods(j.tenant, j.budget) {
		if period.Limit < 0 || period.Limit > 0 && b.book.IsSpent(period, likely) {
			return budgetRefusal(period, accounts.ErrSpent)
		}
	}
	return nil
}

// reservations are an attempt's, for the month and the day.
type reservations [2]*accounts.Reservation

func (rs reservations) settle(cost Money) {
	for _, r := range rs {
		if r != nil {
			r.Settle(int64(cost))
		}
	}
}

// reserve holds money for one attempt. After an error the body of req is closed.
func (b *budgets) reserve(req *http.Request, j *job) (rs reservations, err error) {
	if j.budget == (Budget{}) {
		return rs, nil
	}
	likely, most := j.costRange()
	for i, period := range b.periods(j.tenant, j.budget) {
		if period.Limit == 0 {
			continue
		}
		if period.Limit < 0 {
			rs.settle(0)
			_, err = layer.Refuse(req, budgetRefusal(period, accounts.ErrSpent))
			return reservations{}, err
		}
		if rs[i], err = b.book.Reserve(req.Context(), period, likely, most); err == nil {
			continue
		}
		rs.settle(0)
		if b.noteHealth(req); req.Context().Err() != nil {
			_, err = layer.Fail(req, req.Context().Err())
		} else {
			_, err = layer.Refuse(req, budgetRefusal(period, err))
		}
		return reservations{}, err
	}
	return rs, nil
}

func budgetRefusal(period accounts.Budget, cause error) *transport.Refusal {
	r := &transport.Refusal{Layer: budgetLayer, Key: keyed.Shorten(period.Tenant), RetryAfter: accounts.ProbeInterval}
	switch {
	case errors.Is(cause, accounts.ErrSpent):
		r.RetryAfter = time.Until(period.Ends)
		fallthrough
	case errors.Is(cause, accounts.ErrReserved):
		r.Err = fmt.Errorf("%w of %v for %s: %w", ErrOverBudget, Money(max(0, period.Limit)), period.Period, cause)
	case errors.Is(cause, accounts.ErrFull), errors.Is(cause, spend.ErrBadRecord):
		r.RetryAfter = 0
		fallthrough
	default: // as text, since the store's timeout must not pass for the caller's
		r.Err = fmt.Errorf("%w: %s", ErrBudgetUnknown, cause.Error())
	}
	return r
}

// noteHealth tells the observers of req if the store has gone down or come back.
func (b *budgets) noteHealth(req *http.Request) {
	if b == nil {
		return
	}
	failure := b.book.Failure()
	switch down := failure != nil; {
	case b.down.Swap(down) == down:
	case !down:
		transport.Emit(req, transport.Event{Kind: transport.EventStoreUp, Layer: budgetLayer})
	case b.RefuseInOutage:
		transport.Emit(req, transport.Event{Kind: transport.EventStoreDown, Layer: budgetLayer, Err: failure, Reason: "refuse"})
	default:
		transport.Emit(req, transport.Event{Kind: transport.EventStoreDown, Layer: budgetLayer, Err: failure, Reason: "local_only"})
	}
}

// Spent returns what a tenant has spent today and this month, in all the processes that share the
// store. Spending is counted only for a period in which the tenant has a limit. After an error, the
// amounts are those that were last heard.
func (s *Stack) Spent(ctx context.Context, tenant string) (Budget, error) {
	b := s.ledger.budgets
	if b == nil {
		return Budget{}, errors.New("llm: Spent needs Config.Budgets")
	}
	periods := b.periods(tenant, Budget{})
	month, monthErr := b.book.Spent(ctx, periods[0])
	day, dayErr := b.book.Spent(ctx, periods[1])
	return Budget{Day: Money(day), Month: Money(month)}, cmp.Or(monthErr, dayErr)
}
