// Package breaker stops sending calls that are sure to fail, and finds out when they work again.
//
// A circuit opens when nearly nothing succeeds: for a whole host, or only for the endpoint, tenant,
// credential or size of request that is failing. In the first seconds of an outage calls wait for a probe
// to succeed, so that a restart loses none of them. After that they are refused at once with [ErrOpen].
// Throttling, other 4xx answers, cancellations and local refusals are not failures.
package breaker

import (
	"errors"
	"net/http"
	"sync/atomic"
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
	policy atomic.Pointer[policy] // stored under the lock
	absent bool                   // it was made Disabled, so no transport has it
	key    transport.KeyFunc      // nil means by host
	hosts  *keyed.Map[*host]

	// The layer's lock guards the rest. It may be taken under the lock of hosts, and never the reverse.
	layer    admit.Layer
	passing  admit.Queue // of the attempts that are watched and not stopped; none ever waits in it
	troubled map[*host]struct{}
	groups   int // of all hosts
	recent   recent
	swept    time.Time
	forced   map[string]string // states, by key
}

// New returns a circuit-breaking layer. It panics if cfg is not valid.
func New(cfg Config) *Breaker {
	check.Must(cfg.Validate())
	b := &Breaker{absent: cfg.Disabled, key: cfg.Key, troubled: map[*host]struct{}{}, forced: map[string]string{}}
	b.layer = admit.Layer{Claim: b.claim, Name: layerName, JudgesServer: true}
	b.setPolicy(cfg)
	b.passing.Layer = &b.layer
	b.hosts = keyed.New(cfg.MaxKeys, b.newHost, (*host).idle)
	return b
}

// Wrap implements transport.Middleware.
func (b *Breaker) Wrap(next http.RoundTripper) http.RoundTripper {
	if b.absent {
		return layer.Over(next).Next
	}
	return b.layer.Wrap(next)
}

func (b *Breaker) claim(call *admit.Call) (admit.Claim, error) {
	ctx := call.Req.Context()
	if ctx.Err() != nil {
		return nil, nil //nolint:nilerr // the server has no chance to fail it
	}
	entry, err := b.acquire(call.Req, transport.Scope(ctx))
	if entry == nil {
		return nil, err
	}
	if entry.Value.hasChanges.Load() {
		announceHeld(entry, call.Req)
	}
	c := admit.NewClaim[claim](call)
	c.call, c.entry, c.host = call, entry, entry.Value
	call.Req = reqbody.Watch(call.Req)
	return c, nil
}

// acquire returns no entry if there is no room for one, and then an error if the key is forced open.
func (b *Breaker) acquire(req *http.Request, scope string) (*keyed.Entry[*host], error) {
	if b.key == nil {
		if entry := b.hosts.AcquireHost(req.URL.Host, scope); entry != nil {
			return entry, nil
		}
		return nil, b.refuseIfForced(keyed.Key{Name: transport.ByHost(req), Scope: scope})
	}
	key := keyed.Key{Name: b.key(req), Scope: scope}
	if entry := b.hosts.Acquire(key); entry != nil {
		return entry, nil
	}
	return nil, b.refuseIfForced(key)
}

// announceHeld releases entry if an observer panics, since there is then no claim to do so.
func announceHeld(entry *keyed.Entry[*host], req *http.Request) {
	panicked := true
	defer func() {
		if panicked {
			entry.Release()
		}
	}()
	entry.Value.announce(req)
	panicked = false
}
