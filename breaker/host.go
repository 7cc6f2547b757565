package breaker

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

// host is the state of one key, which by default is a host and scope. The layer's lock guards it.
type host struct {
	breaker *Breaker
	key     keyed.Key
	forced  string // Open, Closed or ""

	// troubled says that it has failures to remember. Until then, no call's traits are worked out.
	troubled atomic.Bool
	numbered int64 // attempts
	calls    int   // held or in flight

	whole  group
	groups map[endpoint.Trait]*group
	rule   *fixedRule // nil under the default rule
	// closedAfter is the number of the last attempt from before the whole key's circuit last closed.
	closedAfter int64

	changes    []change // that no call has yet announced
	hasChanges atomic.Bool
}

func (b *Breaker) newHost(key keyed.Key) *host {
	b.layer.Lock()
	defer b.layer.Unlock()
	h := &host{breaker: b, key: key, forced: b.forcedState(key)}
	if b.policy.Load().fixed {
		h.rule = &fixedRule{window: newWindow(b.policy.Load().Window)}
	}
	return h
}

// change is a state that has been entered.
type change struct{ key, state string }

// circuitOf returns the oldest circuit that stops a call, or nil. A call that was failing before an outage began
// would only waste that outage's probes.
//
// timeLeft is zero for a call with no deadline. An untried call keeps coming, and has not itself failed.
func (h *host) circuitOf(now time.Time, traits *endpoint.Traits, timeLeft time.Duration, untried bool) (oldest *circuit) {
	for g := range h.groupsOf(traits) {
		switch c := g.circuit; {
		case c == nil, c.narrow && (!g.coverage.covers(traits) || g.saysNothingOf(timeLeft) || untried && c.hasTrialLeft()):
		case c.untilOutlasted(now) <= 0:
			h.succeed(now, g, c.probes[0].number)
		case oldest == nil || c.openedAfter < oldest.openedAfter:
			oldest = c
		}
	}
	return oldest
}

func (h *host) beTroubled() {
	if !h.troubled.Swap(true) {
		h.breaker.troubled[h] = struct{}{}
	}
}

func (h *host) open(now time.Time, g *group) {
	p := h.breaker.policy.Load()
	g.circuit = &circuit{
		Queue:  admit.Queue{Layer: &h.breaker.layer, Key: h.key.String() + g.suffix()},
		policy: p, group: g, openedAfter: h.numbered, holdUntil: now.Add(max(0, p.HoldFor)),
	}
	g.circuit.rest(now)
	h.note(g.circuit)
}

func (h *host) close(now time.Time, g *group) {
	c := g.circuit
	if c == nil {
		return
	}
	g.circuit = nil
	if c.close(now); h.rule != nil {
		h.rule.restart(c.Window)
		h.closedAfter = h.numbered
	}
	for other := range h.allGroups {
		if other.circuit != nil && other.circuit.Key == c.Key {
			return // groups of one kind share a name, which is closed when they all are
		}
	}
	h.note(c)
}

func (h *host) note(c *circuit) { h.noteChange(change{c.Key, c.state}) }

func (h *host) noteChange(c change) {
	const most = 16 // an operator can force a key that no call uses, any number of times
	if h.changes = append(h.changes, c); len(h.changes) > most {
		h.changes = slices.Delete(h.changes, 0, 1)
	}
	h.hasChanges.Store(true)
}

// announce tells the observers of req of the changes of state. It runs outside the lock.
func (h *host) announce(req *http.Request) {
	if !h.hasChanges.Load() {
		return
	}
	h.breaker.layer.Lock()
	changes := h.changes
	h.changes = nil
	h.hasChanges.Store(false)
	h.breaker.layer.Unlock()
	for _, c := range changes {
		transport.Emit(req, transport.Event{Kind: transport.EventBreaker, Layer: layerName, Key: c.key, Reason: c.state})
	}
}

// idle reports whether a fresh state would serve as well. If so, the host is about to be dropped.
func (h *host) idle() bool {
	b := h.breaker
	b.layer.Lock()
	defer b.layer.Unlock()
	now := time.Now()
	for g := range h.allGroups {
		if g.circuit != nil && !g.isStale(now) || now.Sub(g.latest) <= b.policy.Load().Window {
			return false
		}
	}
	h.forget(now, func(*group) bool { return true })
	return true
}
