package limiter

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/internal/respbody"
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
// its slots.
type Concurrency struct {
	pools       groups[slotPool]
	limits      queue.Limits
	maxInFlight atomic.Int64
}

// NewConcurrency returns a Concurrency. It panics with the error of [ConcurrencyConfig.Validate].
func NewConcurrency(cfg ConcurrencyConfig) *Concurrency {
	check.Must(cfg.Validate())
	c := &Concurrency{limits: queue.Limits{Layer: concurrencyLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue}}
	c.maxInFlight.Store(int64(cfg.MaxInFlight))
	c.pools = groups[slotPool]{keyed.NewInPlace(cfg.MaxKeys, c.initPool, (*slotPool).idle), concurrencyLayer, cfg.Key, cfg.Cost}
	c.pools.openSoleKey()
	return c
}

// Wrap returns a transport that sends through next when a slot is free.
func (c *Concurrency) Wrap(next http.RoundTripper) http.RoundTripper {
	return &concurrencyTransport{layer.Over(next), &c.pools}
}

// SetMaxInFlight changes the cap, also for the calls that are waiting. Calls in flight go on. If n is
// bad, nothing changes.
func (c *Concurrency) SetMaxInFlight(n int) error {
	if err := check.Config("limiter.SetMaxInFlight", checkMaxInFlight(n)); err != nil {
		return err
	}
	c.maxInFlight.Store(int64(n))
	for _, entry := range c.pools.Entries() {
		entry.Value.Lock()
		entry.Value.Review()
		entry.Value.Unlock()
	}
	return nil
}

// Snapshot returns the state of each key's slots, in order of key.
func (c *Concurrency) Snapshot() []transport.State { return c.pools.snapshot((*slotPool).state) }

type concurrencyTransport struct {
	layer.Inner
	pools *groups[slotPool]
}

func (t *concurrencyTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.RoundTripGated(req, nil)
}

func (t *concurrencyTransport) RoundTripGated(req *http.Request, gate layer.Gate) (*http.Response, error) {
	req = layer.TrackWaits(req)
	entry, cost, err := t.pools.enter(req, t.pools.keyOf(req))
	if err != nil {
		return nil, err
	}
	defer entry.Release()
	if cost == 0 {
		return t.SendGated(req, gate)
	}
	pool := &entry.Value
	admission, err := pool.Admit(req, cost, gate)
	if err != nil {
		return nil, err
	}
	answered := false
	defer func() {
		if !answered { // an error or a panic
			pool.GiveBack(cost)
		}
	}()
	resp, err := t.SendGated(req, gate)
	if err != nil {
		return nil, admission.Blame(req.Context(), err)
	}
	pool.releaseAtEnd(req, resp, cost)
	answered = true
	return resp, nil
}

// slotPool is one key's slots and the queue before them, whose lock guards both.
type slotPool struct {
	queue.Queue
	size       *atomic.Int64
	held       float64
	inFlight   int
	releaseOne func(error) // made once, so that the usual call needs no closure

	// The pace at which slots come free while calls wait, to tell a refused call when to come back.
	lastFreed time.Time
	gap       time.Duration
}

func (c *Concurrency) initPool(key keyed.Key, p *slotPool) {
	p.size = &c.maxInFlight
	p.Source, p.Limits, p.Key = p, &c.limits, key.Name
	p.releaseOne = func(error) { p.GiveBack(1) }
}

func (p *slotPool) free() float64 { return float64(p.size.Load()) - p.held }

func (p *slotPool) Take(now time.Time, cost float64, _ bool) time.Duration {
	if cost > p.free()+rounding {
		return queue.UntilWoken
	}
	p.held += cost
	p.inFlight++
	p.lastFreed = now
	return 0
}

func (p *slotPool) Forecast(_ time.Time, ahead, cost float64) queue.Forecast {
	likely := min(float64(p.gap)*(ahead+cost), float64(time.Hour))
	return queue.Forecast{Likely: time.Duration(likely), Never: cost > float64(p.size.Load())}
}

// GiveBack implements queue.Holder.
func (p *slotPool) GiveBack(cost float64) {
	p.Lock()
	defer p.Unlock()
	p.held -= cost
	if p.inFlight--; p.inFlight == 0 {
		p.held = 0 // drops any rounding error
	}
	if p.Len() > 0 {
		const smoothing = 8
		now := time.Now()
		sample := time.Duration(float64(now.Sub(p.lastFreed)) / max(1, cost))
		if p.gap == 0 {
			p.gap = sample
		}
		p.gap += (sample - p.gap) / smoothing
		p.lastFreed = now
		p.Wake()
	}
}

// releaseAtEnd also watches the context, since net/http frees the connection of a cancelled call
// even if its body is never closed. An upgraded connection outlives its context.
func (p *slotPool) releaseAtEnd(req *http.Request, resp *http.Response, cost float64) {
	ctx := req.Context()
	cancellable := ctx.Done() != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
	switch {
	case resp.ProtoMajor >= 2 && (resp.ContentLength == 0 || req.Method == http.MethodHead):
		p.GiveBack(cost) // only HTTP/1 marks these with NoBody, and callers often leave them unclosed
	case cancellable:
		stop := context.AfterFunc(ctx, func() { p.GiveBack(cost) })
		respbody.OnEnd(resp, func(error) {
			if stop() {
				p.GiveBack(cost)
			}
		})
	case cost == 1:
		respbody.OnEnd(resp, p.releaseOne)
	default:
		respbody.OnEnd(resp, func(error) { p.GiveBack(cost) })
	}
}

func (p *slotPool) idle() bool {
	p.Lock()
	defer p.Unlock()
	return p.inFlight == 0
}

func (p *slotPool) state() transport.State {
	p.Lock()
	defer p.Unlock()
	return transport.State{
		Layer: concurrencyLayer, Key: p.Key, Source: "configured",
		Remaining: max(0, p.free()), InFlight: p.inFlight, Queued: p.Len(), MaxQueue: p.Limits.Capacity(),
	}
}
