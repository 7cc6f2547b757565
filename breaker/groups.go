package breaker

import (
	"iter"
	"time"

	"github.com/steady/steady/internal/endpoint"
)

const (
	// The most narrow groups of one key, and of all keys.
	maxGroups    = 256
	maxAllGroups = 1 << 15
	// evictionScan bounds the work of making room for a group.
	evictionScan = 8

	// forgetAfter is how long a failure is evidence.
	forgetAfter = 10 * time.Minute
	sweepEvery  = time.Minute
)

// group is all the calls of a key, those with one trait in common, or those with one identity.
type group struct {
	streak
	coverage coverage
	trait    endpoint.Trait // zero for all the calls
	kind     endpoint.Kind
	circuit  *circuit // nil while it is closed
}

// suffix follows the key in events, errors and snapshots. It names the kind of group and never the group,
// which may be a path or a credential.
func (g *group) suffix() string {
	if g.trait == 0 {
		return ""
	}
	switch g.kind {
	case endpoint.Credential:
		return " (credential)"
	case endpoint.Method:
		return " (method)"
	case endpoint.Size:
		return " (size)"
	case endpoint.Tenant, endpoint.Caller:
		return " (tenant)"
	}
	return " (endpoint)"
}

func (g *group) isStale(now time.Time) bool {
	if g.circuit != nil && now.Sub(g.circuit.probeAt) <= forgetAfter {
		return false
	}
	return now.Sub(g.latest) > forgetAfter
}

// groupsOf yields the groups of a call that have failed lately, widest first.
func (h *host) groupsOf(traits *endpoint.Traits) iter.Seq[*group] {
	return func(yield func(*group) bool) {
		if !yield(&h.whole) || len(h.groups) == 0 {
			return
		}
		for _, trait := range traits {
			if g := h.groups[trait]; g != nil && !yield(g) {
				return
			}
		}
		if g := h.groups[identityOf(traits)]; g != nil {
			yield(g)
		}
	}
}

// allGroups yields every group of the key.
func (h *host) allGroups(yield func(*group) bool) {
	if !yield(&h.whole) {
		return
	}
	for _, g := range h.groups {
		if !yield(g) {
			return
		}
	}
}

// addGroups gives each trait of a failed call a group, and its identity too, as far as there is room.
func (h *host) addGroups(traits *endpoint.Traits) {
	for kind := range endpoint.Kinds {
		h.addGroup(traits[kind], kind)
	}
	h.addGroup(identityOf(traits), endpoint.Target)
}

func (h *host) addGroup(trait endpoint.Trait, kind endpoint.Kind) {
	if h.groups[trait] != nil {
		return
	}
	if full := len(h.groups) >= maxGroups || h.breaker.groups >= maxAllGroups; full && !h.evict() {
		return
	}
	if h.groups == nil {
		h.groups = map[endpoint.Trait]*group{}
	}
	h.groups[trait] = &group{trait: trait, kind: kind, streak: streak{unseen: h.whole.succeeded}}
	h.breaker.groups++
}

// evict drops the closed group that has the least evidence among a few.
func (h *host) evict() bool {
	var victim *group
	weight := func(g *group) float64 { return float64(g.attempts) + g.usual }
	scanned := 0
	for _, g := range h.groups {
		if g.circuit == nil && (victim == nil || weight(g) < weight(victim)) {
			victim = g
		}
		if scanned++; scanned == evictionScan {
			break
		}
	}
	if victim != nil {
		h.drop(victim)
	}
	return victim != nil
}

func (h *host) drop(g *group) {
	delete(h.groups, g.trait)
	h.breaker.groups--
}

// forget closes and drops the groups that stale picks.
func (h *host) forget(now time.Time, stale func(*group) bool) {
	for g := range h.allGroups {
		if !stale(g) {
			continue
		}
		if h.close(now, g); g == &h.whole {
			h.whole = group{}
		} else {
			h.drop(g)
		}
	}
	if len(h.groups) == 0 && h.whole.latest.IsZero() {
		h.groups = nil
		h.troubled.Store(false)
		delete(h.breaker.troubled, h)
	}
}

// sweep forgets old evidence, also of the keys that are never called again.
func (b *Breaker) sweep(now time.Time) {
	if now.Sub(b.swept) < sweepEvery {
		return
	}
	b.swept = now
	for h := range b.troubled {
		h.forget(now, func(g *group) bool { return g.isStale(now) })
	}
}
