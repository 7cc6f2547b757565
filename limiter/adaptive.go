package limiter

import (
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

const adaptiveLayer = "adaptive"

// Adaptive learns a server's quota from its answers, and queues calls so that they pass. It keeps
// what it learns for each host, credential and [transport.WithScope]. Until a server signals a limit
// nobody waits. Transports wrapped by one Adaptive share what it has learned.
type Adaptive struct {
	cfg      AdaptiveConfig // a reload changes NoCap, under the lock
	off      atomic.Bool    // by a reload
	layer    admit.Layer    // its lock guards the accounts
	accounts *keyed.Map[*account]
	caps     *caps
	// signalled spares calls the hashing of their credentials until some server has stated a limit.
	signalled atomic.Bool
	passed    history
}

// NewAdaptive returns an Adaptive. It panics with the error of [AdaptiveConfig.Validate].
func NewAdaptive(cfg AdaptiveConfig) *Adaptive {
	check.Must(cfg.Validate())
	cfg.Dialects = slices.Clone(cfg.Dialects)
	a := &Adaptive{cfg: cfg, caps: newCaps(cfg)}
	a.layer = admit.Layer{Claim: a.claim, Name: adaptiveLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue, ArrivalOrder: cfg.ArrivalOrder}
	a.accounts = keyed.New(cfg.MaxKeys, a.newAccount, (*account).idle)
	return a
}

// Wrap returns a transport that sends through next at the pace that the server allows.
func (a *Adaptive) Wrap(next http.RoundTripper) http.RoundTripper {
	if a.cfg.Disabled {
		return layer.Over(next).Next
	}
	return a.caps.wrap(a.layer.Wrap(next))
}

// Snapshot returns the state of each quota, in order of host.
func (a *Adaptive) Snapshot() []transport.State {
	if a.off.Load() {
		return nil
	}
	var states []transport.State
	for _, entry := range a.accounts.Entries() {
		a.layer.Lock()
		states = entry.Value.appendStates(states, entry.Key.Name)
		a.layer.Unlock()
	}
	return a.caps.appendStates(states)
}

func accountKey(req *http.Request) keyed.Key {
	return keyed.Key{Name: transport.ByHost(req), Scope: transport.Scope(req.Context()), Credential: keyed.Credential(req)}
}
