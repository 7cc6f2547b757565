// Package accounts keeps what each tenant has spent and reserved in a day or a month. A process counts
// its own share, which is all there is without a store. With one, it exchanges totals with the others.
package accounts

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/llm/spend"
)

const (
	// MaxAmount caps every amount, so that a sum of four cannot overflow.
	MaxAmount = 1<<61 - 1
	// ProbeInterval is how long a store that has failed is left alone.
	ProbeInterval = time.Second
	// maxExchanges keeps a burst over many tenants waiting here, where the store's timeout is not running.
	maxExchanges = 32
)

// The reasons for which a reservation is refused.
var (
	ErrSpent    = errors.New("too little is left")
	ErrReserved = errors.New("what is left is reserved for calls in flight")
	ErrFull     = errors.New("there is no room for another tenant")
)

// Config describes a Book.
type Config struct {
	Store spend.Store // nil for a process alone
	Lease time.Duration
	// MaxAccounts bounds the pairs of a tenant and a period.
	MaxAccounts int
	// RefuseInOutage makes Reserve return the store's error. Otherwise it goes by what was last heard.
	RefuseInOutage bool
}

// Book is the accounts of all tenants.
type Book struct {
	cfg      Config
	accounts *keyed.Map[account]
	slots    chan struct{}

	mu        sync.Mutex
	failure   error // the store's, while it is down
	nextProbe time.Time
}

// New returns an empty Book.
func New(cfg Config) *Book {
	b := &Book{cfg: cfg, slots: make(chan struct{}, maxExchanges)}
	b.accounts = keyed.NewInPlace(cfg.MaxAccounts, func(key keyed.Key, a *account) { a.book, a.key = b, key }, (*account).isIdle)
	return b
}

// Budget is one tenant's limit for one period.
type Budget struct {
	Tenant, Period string
	Ends           time.Time
	Limit          int64
}

func (b Budget) key() keyed.Key { return keyed.Key{Name: b.Tenant, Scope: b.Period} }

// IsSpent reports whether need is already known not to fit. It does not ask the store.
func (b *Book) IsSpent(budget Budget, need int64) bool {
	var spent int64
	if e := b.accounts.Find(budget.key()); e != nil {
		defer e.Release()
		spent = e.Value.total()
	}
	return need > max(0, budget.Limit-spent)
}

// Reserve holds as much of most as is free, if that is at least need.
func (b *Book) Reserve(ctx context.Context, budget Budget, need, most int64) (*Reservation, error) {
	e := b.accounts.Acquire(budget.key())
	if e == nil {
		return nil, ErrFull
	}
	r := &Reservation{entry: e, need: min(need, MaxAmount), most: min(max(need, most), MaxAmount), limit: min(budget.Limit, MaxAmount)}
	if err := e.Value.reserve(ctx, r, budget.Ends); err != nil {
		e.Release()
		return nil, err
	}
	return r, nil
}

// Spent returns what all processes have spent of a budget.
func (b *Book) Spent(ctx context.Context, budget Budget) (int64, error) {
	e := b.accounts.Acquire(budget.key())
	if e == nil {
		return 0, ErrFull
	}
	defer e.Release()
	err := e.Value.refresh(ctx, budget.Ends)
	return e.Value.total(), err
}

// Failure returns the store's error while it is down.
func (b *Book) Failure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.failure
}

// update asks the store, unless it is down and has been probed lately.
func (b *Book) update(u spend.Update) (spend.Balance, error) {
	b.mu.Lock()
	if failure := b.failure; failure != nil && time.Now().Before(b.nextProbe) {
		b.mu.Unlock()
		return spend.Balance{}, failure
	}
	b.nextProbe = time.Now().Add(ProbeInterval)
	b.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), b.cfg.Lease)
	defer cancel()
	balance, err := b.cfg.Store.Update(ctx, u)

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure = nil; !errors.Is(err, spend.ErrBadRecord) {
		b.failure, b.nextProbe = err, time.Now().Add(ProbeInterval)
	}
	return balance, err
}

// Reservation is money that is held for one call.
type Reservation struct {
	entry             *keyed.Entry[account]
	need, most, limit int64

	// These are guarded by the account's lock.
	held      int64
	err       error
	abandoned bool
}

// Settle replaces the reservation with what the call cost. It waits for the store, so that a process
// may exit once its calls have ended. Call it once.
func (r *Reservation) Settle(cost int64) {
	defer r.entry.Release()
	if x := r.entry.Value.settle(r, min(cost, MaxAmount)); x != nil {
		<-x.done
	}
}
