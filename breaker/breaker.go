// Package breaker stops sending to a server that is failing, and finds out when it is well again.
//
// Each host has a breaker of its own. It opens on a ratio of failures or on a long run of them, and
// then refuses calls at once with [ErrOpen]. After a short rest it lets a few probes through, and
// closes when they succeed. Throttling, other 4xx answers, cancellations and local refusals are not
// failures.
package breaker

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/transport"
)

// ErrOpen is the reason in the transport.Refusal of a call that a breaker did not send.
var ErrOpen = errors.New("the circuit is open")

// The states, as transport.State and transport.EventBreaker name them.
const (
	Closed   = "closed"
	HalfOpen = "half-open"
	Open     = "open"
)

const layerName = "breaker"

// Breaker is the circuit-breaking layer. Transports that it wraps share its circuits.
type Breaker struct {
	cfg      Config
	key      transport.KeyFunc
	layer    admit.Layer
	circuits *keyed.Map[*circuit]
}

// New returns a circuit-breaking layer. It panics if cfg is not valid.
func New(cfg Config) *Breaker {
	check.Must(cfg.Validate())
	b := &Breaker{cfg: cfg.withDefaults(), key: cfg.Key}
	if b.key == nil {
		b.key = transport.ByHost
	}
	b.layer = admit.Layer{Claim: b.claim, Name: layerName, JudgesServer: true}
	b.circuits = keyed.New(cfg.MaxKeys, func(key keyed.Key) *circuit { return newCircuit(&b.cfg, &b.layer, key.String()) }, (*circuit).idle)
	return b
}

// Snapshot returns the state of each key's breaker, in order of key.
func (b *Breaker) Snapshot() []transport.State {
	var states []transport.State
	for _, entry := range b.circuits.Entries() {
		state := entry.Value.snapshot()
		if b.cfg.Key == nil {
			state.Host = entry.Key.Name
		}
		states = append(states, state)
	}
	return states
}

// Wrap implements transport.Middleware.
func (b *Breaker) Wrap(next http.RoundTripper) http.RoundTripper {
	if b.cfg.Disabled {
		return layer.Over(next).Next
	}
	return b.layer.Wrap(next)
}

// claim is one attempt at a circuit. Unless that is closed, the attempt needs a place among the probes.
type claim struct {
	call    *admit.Call
	entry   *keyed.Entry[*circuit]
	pass    pass
	isHedge bool
	judged  bool
}

var claims = sync.Pool{New: func() any { return new(claim) }}

func (b *Breaker) claim(call *admit.Call) (admit.Claim, error) {
	ctx := call.Req.Context()
	if ctx.Err() != nil {
		return nil, nil // the server has no chance to fail it
	}
	entry := b.circuits.Acquire(keyed.Key{Name: b.key(call.Req), Scope: transport.Scope(ctx)})
	if entry == nil {
		return nil, nil
	}
	c := claims.Get().(*claim)
	c.call, c.entry, c.pass.number = call, entry, entry.Value.started.Add(1)
	if entry.Value.era.Load() < 0 {
		c.isHedge = layer.KindOf(ctx) == transport.AttemptHedge
		announce(call.Req, entry.Value, entry.Value.advance())
	}
	call.Req = reqbody.Watch(call.Req)
	return c, nil
}

func (c *claim) Needs(dst []admit.Need) ([]admit.Need, error) {
	circuit := c.entry.Value
	if c.pass.era = circuit.era.Load(); c.pass.era >= 0 {
		return dst, nil
	}
	return append(dst, admit.Need{Queue: &circuit.queue, Constraint: c, Urgent: true}), nil
}

func (c *claim) Wait(now time.Time, _ float64, _ bool) (time.Duration, error) {
	if refusal := c.entry.Value.mayProbe(now, !c.isHedge); refusal != nil {
		return 0, refusal
	}
	return 0, nil
}

func (c *claim) Charge(now time.Time, _ float64, _ bool) {
	c.entry.Value.beginProbe(now)
	c.pass.probeBegan, c.call.Probe = now, true
}

func (c *claim) Refund(time.Time, float64) {
	c.entry.Value.report(c.pass, noEvidence, 0)
	c.pass.probeBegan = time.Time{}
}

func (*claim) Forecast(time.Time, float64, float64) admit.Forecast { return admit.Forecast{} }

func (c *claim) Answered() bool {
	circuit := c.entry.Value
	verdict := circuit.cfg.judge(c.call)
	c.judged = true
	announce(c.call.Req, circuit, circuit.report(c.pass, verdict, circuit.ended.Add(1)))
	return false
}

func (c *claim) End() {
	if circuit := c.entry.Value; !c.judged {
		circuit.report(c.pass, noEvidence, circuit.ended.Add(1))
	}
	c.entry.Release()
	*c = claim{}
	claims.Put(c)
}

func announce(req *http.Request, c *circuit, entered string) {
	if entered != "" {
		transport.Emit(req, transport.Event{Kind: transport.EventBreaker, Layer: layerName, Key: c.key, Reason: entered})
	}
}
