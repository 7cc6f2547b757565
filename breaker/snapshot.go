package breaker

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/steady/steady/transport"
)

// Snapshot returns the state of each key's breaker, in order of key. Where narrower circuits are open, one
// more state follows for each kind of them, with a key such as "api.example.com (tenant)".
func (b *Breaker) Snapshot() []transport.State {
	if b.policy.Load().Disabled {
		return nil
	}
	var states []transport.State
	b.layer.Lock()
	unused := maps.Clone(b.forced)
	b.layer.Unlock()
	for _, entry := range b.hosts.Entries() {
		states = append(states, entry.Value.snapshot()...)
		delete(unused, entry.Key.String())
	}
	for _, key := range slices.Sorted(maps.Keys(unused)) {
		i := slices.IndexFunc(states, func(s transport.State) bool { return s.Key > key })
		if i < 0 {
			i = len(states)
		}
		states = slices.Insert(states, i, transport.State{Layer: layerName, Key: key, Breaker: unused[key], Source: sourceForced, Remaining: -1})
	}
	return states
}

// snapshot changes nothing: a change of state belongs to a call, whose observers hear of it.
func (h *host) snapshot() []transport.State {
	b := h.breaker
	b.layer.Lock()
	defer b.layer.Unlock()
	blank := transport.State{Layer: layerName, Key: h.key.String(), Breaker: Closed, Remaining: -1}
	if b.policy.Load().Key == nil {
		blank.Host = h.key.Name
	}
	states, now := []transport.State{blank}, time.Now()
	states[0].InFlight = h.calls
	if h.forced != "" {
		states[0].Breaker, states[0].Source = h.forced, sourceForced
	}
	for g := range h.allGroups {
		c := g.circuit
		if c == nil || g.isStale(now) {
			continue
		}
		i := slices.IndexFunc(states, func(s transport.State) bool { return s.Key == c.Key })
		if i < 0 {
			i, states = len(states), append(states, blank)
		}
		s := &states[i]
		s.Key, s.Queued = c.Key, s.Queued+c.Len()
		states[0].InFlight -= c.Len()
		if c.state == Open && c.probeAt.After(now) {
			s.Breaker, s.RetryAfter = Open, max(s.RetryAfter, c.probeAt.Sub(now))
		} else if s.Breaker != Open {
			s.Breaker = HalfOpen
		}
	}
	slices.SortFunc(states, func(a, b transport.State) int { return cmp.Compare(a.Key, b.Key) })
	return states
}
