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
	circuits *keyed.Map[*circuit]
}

// New returns a circuit-breaking layer. It panics if cfg is not valid.
func New(cfg Config) *Breaker {
	check.Must(cfg.Validate())
	b := &Breaker{cfg: cfg.withDefaults()}
	b.circuits = keyed.New(cfg.MaxKeys, func(key keyed.Key) *circuit { return newCircuit(&b.cfg, key.String()) }, (*circuit).idle)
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
	t := &breakerTransport{Breaker: b, Inner: layer.Over(next), key: b.cfg.Key}
	if b.cfg.Disabled {
		return t.Next
	}
	if t.key == nil {
		t.key = transport.ByHost
	}
	return t
}

type breakerTransport struct {
	*Breaker
	layer.Inner
	key transport.KeyFunc
}

func (t *breakerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx := req.Context()
	if ctx.Err() != nil {
		return t.Next.RoundTrip(req) // the server has no chance to fail it
	}
	entry := t.circuits.Acquire(keyed.Key{Name: t.key(req), Scope: transport.Scope(ctx)})
	if entry == nil {
		return t.Next.RoundTrip(req)
	}
	defer entry.Release()
	c := entry.Value

	pass, refusal, entered := c.admit(func() bool { return layer.StandingOf(ctx) != layer.Spare })
	announce(req, c, entered)
	if refusal != nil {
		return layer.Refuse(req, refusal)
	}
	verdict := noEvidence // should a layer beneath panic
	defer func() { announce(req, c, c.report(pass, verdict)) }()

	var gate layer.Gate = c
	if !pass.probeBegan.IsZero() {
		gate, req = probeGate{c}, req.WithContext(layer.WithStanding(ctx, layer.Probe))
	}
	req = reqbody.Watch(req)
	resp, err := t.SendGated(req, gate)
	verdict = t.cfg.judge(req, resp, err)
	return resp, err
}

func announce(req *http.Request, c *circuit, entered string) {
	if entered != "" {
		transport.Emit(req, transport.Event{Kind: transport.EventBreaker, Layer: layerName, Key: c.key, Reason: entered})
	}
}
