package accounts

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/llm/spend"
)

const (
	// keepAfter is how long a record outlasts its period, for calls that began in it and clocks that are behind.
	keepAfter = 24 * time.Hour
	// retryFor is how long an account with no calls keeps trying to tell the store what it spent.
	retryFor = time.Hour
)

// account is one tenant's period. It has one exchange with the store at a time, and all the calls that
// arrive meanwhile share the next (a group commit).
type account struct {
	book *Book
	key  keyed.Key

	mu              sync.Mutex
	ends            time.Time
	spent, reserved int64         // by this process
	others          spend.Balance // as last heard
	heard           time.Time

	writer       string
	seq          int64
	next         *exchange // nil unless one is wanted
	running      bool
	failingSince time.Time // zero if the store has this account's totals
	renewal      *time.Timer
}

// exchange is one update of the store.
type exchange struct {
	requests []*Reservation
	done     chan struct{}
	err      error
}

func add(a, b int64) int64 { return min(a+b, MaxAmount) }

func (a *account) total() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return add(a.spent, a.others.Spent)
}

// isIdle reports whether forgetting the account would lose nothing.
func (a *account) isIdle() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	stored := a.book.cfg.Store != nil && a.failingSince.IsZero()
	return !a.running && (stored || a.spent == 0 || time.Now().After(a.ends))
}

func (a *account) reserve(ctx context.Context, r *Reservation, ends time.Time) error {
	a.mu.Lock()
	a.ends = ends
	x := a.schedule()
	if x == nil {
		defer a.mu.Unlock()
		a.decide(r, MaxAmount)
		return r.err
	}
	x.requests = append(x.requests, r)
	a.mu.Unlock()
	select {
	case <-x.done:
		return r.err
	case <-ctx.Done():
		a.settle(r, 0)
		return context.Cause(ctx)
	}
}

// decide holds money for r, of which the store has granted at most grant.
func (a *account) decide(r *Reservation, grant int64) {
	left := max(0, r.limit-a.spent-a.others.Spent)
	free := max(0, min(grant, left-a.reserved-a.others.Reserved))
	switch {
	case r.need > left:
		r.err = ErrSpent
	case r.need > free:
		r.err = ErrReserved
	default:
		r.held = min(r.most, free)
		a.reserved += r.held
	}
}

func (a *account) settle(r *Reservation, cost int64) *exchange {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.spent, a.reserved, r.abandoned = add(a.spent, cost), a.reserved-r.held, true
	return a.schedule()
}

func (a *account) refresh(ctx context.Context, ends time.Time) error {
	a.mu.Lock()
	a.ends = ends
	x := a.schedule()
	a.mu.Unlock()
	if x == nil {
		return nil
	}
	select {
	case <-x.done:
		return x.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// schedule returns the exchange that will carry the account's present totals, or nil if there is no store.
func (a *account) schedule() *exchange {
	if a.book.cfg.Store == nil {
		return nil
	}
	if a.next == nil {
		a.next = &exchange{done: make(chan struct{})}
	}
	if !a.running {
		a.running = true
		go a.run()
	}
	return a.next
}

func (a *account) run() {
	for more := true; more; {
		a.book.slots <- struct{}{}
		x, update := a.begin()
		balance, err := a.book.update(update)
		<-a.book.slots
		more = a.finish(x, balance, err)
	}
}

func (a *account) begin() (*exchange, spend.Update) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.writer == "" {
		a.writer = rand.Text()[:16]
	}
	x := a.next
	a.next, a.seq = nil, a.seq+1
	u := spend.Update{
		Tenant: a.key.Name, Period: a.key.Scope, Keep: max(0, time.Until(a.ends)) + keepAfter,
		Writer: a.writer, Seq: a.seq, Spent: a.spent, Reserved: a.reserved, Lease: a.book.cfg.Lease,
	}
	for _, r := range x.requests {
		u.Want, u.Limit = add(u.Want, r.most), max(u.Limit, r.limit)
	}
	return x, u
}

// finish decides the requests of x, and reports whether another exchange is wanted.
func (a *account) finish(x *exchange, balance spend.Balance, err error) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	defer close(x.done)
	grant := int64(MaxAmount)
	if x.err = err; err == nil {
		// Spending never falls, so a lower figure means that the store has lost data.
		a.others.Spent, a.others.Reserved = max(a.others.Spent, min(balance.Spent, MaxAmount)), min(balance.Reserved, MaxAmount)
		grant, a.heard, a.failingSince = balance.Granted, time.Now(), time.Time{}
	} else if a.failingSince.IsZero() {
		a.failingSince = time.Now()
	}
	if time.Since(a.heard) > a.book.cfg.Lease { // the store would have let them expire
		a.others.Reserved = 0
	}
	for _, r := range x.requests {
		switch {
		case r.abandoned:
		case err != nil && (a.book.cfg.RefuseInOutage || errors.Is(err, spend.ErrBadRecord)):
			r.err = err
		default:
			a.decide(r, grant)
			grant -= r.held
		}
	}
	if err == nil && grant > 0 {
		a.schedule() // to give back what no call took
	}
	a.planRenewal()
	a.running = a.next != nil
	return a.running
}

// planRenewal keeps the lease of calls in flight alive, and tries again after a failure.
func (a *account) planRenewal() {
	if a.renewal != nil {
		a.renewal.Stop()
	}
	if unstored := a.spent > 0 && !a.failingSince.IsZero() && time.Since(a.failingSince) < retryFor; a.reserved == 0 && !unstored {
		return
	}
	a.renewal = time.AfterFunc(a.book.cfg.Lease/3, func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.schedule()
	})
}
