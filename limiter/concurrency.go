package limiter

import (
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

const concurrencyLayer = "concurrency"

// ConcurrencyConfig sets up a [Concurrency]. Only MaxInFlight is required.
type ConcurrencyConfig struct {
	// MaxInFlight is the number of slots that each key has.
	MaxInFlight int
	// Cost returns the slots that a request holds. It must not read the body. A call that costs 0
	// does not queue, and one whose cost is negative or NaN is refused. The default is 1 for each.
	Cost func(*http.Request) float64
	// Key gives each group of calls slots and a queue of its own, as [transport.ByHost] does. The
	// default is one for all.
	Key transport.KeyFunc

	// MaxWait is the longest that a call waits. The default is 2 minutes. See [transport.NoWait],
	// [transport.Forever] and [transport.WithMaxWait].
	MaxWait time.Duration
	// MaxQueue is how many calls may wait for each key. The default is 100,000.
	MaxQueue int
	// MaxKeys is how many keys are kept. Only one with no call in flight is dropped to make room,
	// and a call that finds no room is refused. The default is 131,072.
	MaxKeys int
	// ArrivalOrder serves the calls of each priority strictly in order of arrival, in this limiter and in
	// those next to it. By default tenants get fair shares, and under lasting overload the newest call goes first.
	ArrivalOrder bool
}

// Validate names every bad field and its value.
func (c ConcurrencyConfig) Validate() error {
	return check.Config("limiter.ConcurrencyConfig",
		checkMaxInFlight(c.MaxInFlight),
		check.MaxWait(c.MaxWait),
		check.NotNegative("MaxQueue", c.MaxQueue),
		check.NotNegative("MaxKeys", c.MaxKeys),
	)
}

func checkMaxInFlight(n int) error { return check.Field("MaxInFlight", n, n > 0, "must be above 0") }

// Concurrency caps the calls in flight for each key. A call holds its slot until it fails, its
// response body ends or is closed, or its context ends. Transports wrapped by one Concurrency share
// its slots. A nil Concurrency, which a stack without one returns, caps nothing.
type Concurrency struct {
	pools       groups[slotPool]
	maxInFlight int // guarded by the lock
}

// NewConcurrency returns a Concurrency. It panics with the error of [ConcurrencyConfig.Validate].
func NewConcurrency(cfg ConcurrencyConfig) *Concurrency {
	check.Must(cfg.Validate())
	c := &Concurrency{maxInFlight: cfg.MaxInFlight}
	c.pools = groups[slotPool]{
		Layer:  admit.Layer{Claim: c.claim, Name: concurrencyLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue, ArrivalOrder: cfg.ArrivalOrder},
		states: keyed.NewInPlace(cfg.MaxKeys, c.initPool, (*slotPool).idle), key: cfg.Key, cost: cfg.Cost,
	}
	c.pools.openSoleKey()
	return c
}

// Wrap returns a transport that sends through next when a slot is free.
func (c *Concurrency) Wrap(next http.RoundTripper) http.RoundTripper {
	if c == nil {
		return layer.Over(next).Next
	}
	return c.pools.Wrap(next)
}

// SetMaxInFlight changes the cap, also for the calls that are waiting. Calls in flight go on. If n is
// bad, nothing changes.
func (c *Concurrency) SetMaxInFlight(n int) error {
	if c == nil {
		return errors.New("limiter.SetMaxInFlight: there is no cap; give the stack one with Config.Concurrency")
	}
	if err := check.Config("limiter.SetMaxInFlight", checkMaxInFlight(n)); err != nil {
		return err
	}
	c.pools.Lock()
	c.maxInFlight = n
	c.pools.Unlock()
	c.pools.each(func(p *slotPool) { p.queue.Review() })
	return nil
}

// Snapshot returns the state of each key's slots, in order of key.
func (c *Concurrency) Snapshot() []transport.State {
	if c == nil {
		return nil
	}
	return c.pools.snapshot((*slotPool).state)
}

// slotClaim is one attempt at a Concurrency. It is its own constraint, since it must know whether it has slots.
type slotClaim struct {
	member[slotPool]
	pools   *groups[slotPool]
	holding bool
}

func (c *Concurrency) claim(call *admit.Call) (admit.Claim, error) {
	m, err := c.pools.memberOf(call.Req)
	if err != nil || m.cost == 0 {
		return nil, err
	}
	claim := admit.NewClaim[slotClaim](call)
	claim.member, claim.pools = m, &c.pools
	return claim, nil
}

func (c *slotClaim) Needs(dst []admit.Need) ([]admit.Need, error) {
	if c.entry == nil {
		if err := c.pools.acquire(&c.member); err != nil {
			return dst, err
		}
	}
	return append(dst, admit.Need{Queue: &c.entry.Value.queue, Constraint: c, Cost: c.cost, Priced: c.pools.cost != nil}), nil
}

func (*slotClaim) Answered() bool { return true }

func (c *slotClaim) End() {
	if c.holding {
		c.entry.Value.giveBack(c.cost)
	}
	c.release()
	*c = slotClaim{}
}

func (c *slotClaim) Wait(_ time.Time, cost float64, _ bool) (time.Duration, error) {
	if cost > c.entry.Value.free()+rounding {
		return admit.UntilWoken, nil
	}
	return 0, nil
}

func (c *slotClaim) Charge(now time.Time, cost float64, _ bool) {
	p := &c.entry.Value
	p.held += cost
	p.inFlight++
	p.lastFreed, c.holding = now, true
}

func (c *slotClaim) Refund(_ time.Time, cost float64) {
	c.holding = false
	c.entry.Value.giveBack(cost)
}

func (c *slotClaim) Forecast(_ time.Time, ahead, cost float64) admit.Forecast {
	p := &c.entry.Value
	likely := min(float64(p.gap)*(ahead+cost), float64(time.Hour))
	return admit.Forecast{Likely: time.Duration(likely), Never: cost > float64(*p.size)}
}

// slotPool is one key's slots, and the calls that wait for them.
type slotPool struct {
	queue    admit.Queue
	size     *int
	held     float64
	inFlight int

	// The pace at which slots come free while calls wait, to tell a refused call when to come back.
	lastFreed time.Time
	gap       time.Duration
}

func (c *Concurrency) initPool(key keyed.Key, p *slotPool) {
	p.queue, p.size = admit.Queue{Layer: &c.pools.Layer, Key: key.Name}, &c.maxInFlight
}

func (p *slotPool) free() float64 { return float64(*p.size) - p.held }

func (p *slotPool) giveBack(cost float64) {
	p.held -= cost
	if p.inFlight--; p.inFlight == 0 {
		p.held = 0 // drops any rounding error
	}
	if p.queue.Len() > 0 {
		const smoothing = 8
		now := time.Now()
		sample := time.Duration(float64(now.Sub(p.lastFreed)) / max(1, cost))
		if p.gap == 0 {
			p.gap = sample
		}
		p.gap += (sample - p.gap) / smoothing
		p.lastFreed = now
	}
	p.queue.Wake()
}

// idle is asked only about a key that no call holds, and each call holds its key with its slots.
func (*slotPool) idle() bool { return true }

func (p *slotPool) state() transport.State {
	return transport.State{
		Layer: concurrencyLayer, Key: p.queue.Key, Source: "configured",
		Remaining: max(0, p.free()), InFlight: p.inFlight, Queued: p.queue.Len(), MaxQueue: p.queue.Layer.Capacity(),
	}
}
