package breaker

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/transport"
)

// forgetAfter lets a host that is never called again give up its place, long after its rest ended.
const forgetAfter = time.Hour

// circuit is the breaker of one key. gobreaker is its state machine, and is told of an attempt only
// once that has ended. Told at the start, it would wait for good on a probe that never reports.
type circuit struct {
	cfg   *Config
	key   string
	queue admit.Queue

	// era changes with each change of state, and is negative unless the circuit is closed.
	era            atomic.Int64
	started, ended atomic.Int64

	mu          sync.Mutex
	machine     *gobreaker.CircuitBreaker[struct{}]
	state       gobreaker.State
	lastFailure time.Time // for an open circuit, when it opened
	window      window
	run         int
	pending     int64       // for the failure being reported
	probes      []time.Time // when each unanswered probe began
	probed      int         // probes that have succeeded
}

// pass is an attempt's leave to go ahead.
type pass struct {
	era, number int64
	probeBegan  time.Time // zero unless it is a probe
}

func newCircuit(cfg *Config, l *admit.Layer, key string) *circuit {
	c := &circuit{cfg: cfg, key: key, queue: admit.Queue{Layer: l, Key: key}, window: newWindow(cfg.Window)}
	c.machine = gobreaker.NewCircuitBreaker[struct{}](gobreaker.Settings{
		MaxRequests: uint32(cfg.Probes),
		Timeout:     max(1, cfg.OpenFor-1), // gobreaker rests until just after its timeout
		ReadyToTrip: func(gobreaker.Counts) bool {
			return cfg.trips(evidence{c.window.sum(), float64(c.run), float64(c.pending)})
		},
		OnStateChange: func(_ string, _, to gobreaker.State) { c.enter(to) },
	})
	return c
}

func (c *circuit) enter(state gobreaker.State) {
	c.state, c.window, c.run, c.probes, c.probed = state, newWindow(c.cfg.Window), 0, nil, 0
	era := max(c.era.Load(), -c.era.Load()) + 1
	if state != gobreaker.StateClosed {
		era = -era
	}
	c.era.Store(era)
}

// advance returns the name of the state that the circuit has entered with time, if any.
func (c *circuit) advance() (entered string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if before := c.state; c.machine.State() != before {
		return c.state.String()
	}
	return ""
}

// mayProbe returns a refusal unless the circuit has closed, or has room for a probe and the attempt is fit for one.
func (c *circuit) mayProbe(now time.Time, fit bool) *transport.Refusal {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.probes = slices.DeleteFunc(c.probes, func(began time.Time) bool { return now.Sub(began) >= c.cfg.ProbeTimeout })
	if c.state == gobreaker.StateOpen || c.state == gobreaker.StateHalfOpen && (len(c.probes)+c.probed >= c.cfg.Probes || !fit) {
		return c.refusal()
	}
	return nil
}

func (c *circuit) beginProbe(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.probes = append(c.probes, now)
}

var errSick = errors.New("the attempt failed")

// report ends a pass, and returns the name of the state that the circuit has entered, if any.
func (c *circuit) report(p pass, v verdict, ended int64) (entered string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.era != c.era.Load() {
		return ""
	}
	if i := slices.Index(c.probes, p.probeBegan); i >= 0 {
		c.probes = slices.Delete(c.probes, i, i+1)
	}
	var err error
	switch v {
	case noEvidence:
		return ""
	case well:
		c.run = 0
		if c.state == gobreaker.StateClosed {
			c.window.current().successes++
			return ""
		}
		c.probed++
	case sick:
		c.window.current().failures++
		c.run++
		c.lastFailure, c.pending, err = time.Now(), max(0, p.number-ended), errSick
	}
	before := c.state
	_, _ = c.machine.Execute(func() (struct{}, error) { return struct{}{}, err })
	if c.state == before {
		return ""
	}
	return c.state.String()
}

func (c *circuit) refusal() *transport.Refusal {
	r := &transport.Refusal{Layer: layerName, Key: c.key, RetryAfter: c.rest(), Err: ErrOpen}
	if r.RetryAfter == 0 {
		r.RetryAfter = c.cfg.OpenFor // the probes have yet to tell
	}
	return r
}

// rest is how much longer the circuit stays open.
func (c *circuit) rest() time.Duration {
	if c.state != gobreaker.StateOpen {
		return 0
	}
	return max(0, c.cfg.OpenFor-time.Since(c.lastFailure))
}

func (c *circuit) idle() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	quiet := time.Since(c.lastFailure)
	if c.state == gobreaker.StateClosed {
		return quiet > c.cfg.Window
	}
	return quiet-c.cfg.OpenFor > forgetAfter
}

// snapshot leaves the machine alone: a change of state belongs to a call, whose observers hear of it.
func (c *circuit) snapshot() transport.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	ended := c.ended.Load()
	s := transport.State{
		Layer: layerName, Key: c.key, Breaker: c.state.String(), Remaining: -1,
		InFlight: int(c.started.Load() - ended), RetryAfter: c.rest(),
	}
	if c.state == gobreaker.StateOpen && s.RetryAfter == 0 {
		s.Breaker = HalfOpen
	}
	return s
}
