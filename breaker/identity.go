package breaker

import "github.com/steady/steady/internal/endpoint"

// identityOf names the narrowest group: the calls that agree in every trait. They can fail alone while each
// of their traits also has calls that succeed, and they can succeed while each also has calls that fail.
func identityOf(traits *endpoint.Traits) (identity endpoint.Trait) {
	for _, trait := range traits {
		identity = identity*31 + trait
	}
	return identity
}

// recent is the identities of the latest calls to troubled hosts. It tells a call that keeps coming from one
// whose id is new each time. A collision only makes it forget.
type recent [4096]endpoint.Trait

// add reports whether the identity was already there.
func (r *recent) add(identity endpoint.Trait) bool {
	slot := &r[identity.Bin(uint64(len(r)))]
	seen := *slot == identity
	*slot = identity
	return seen
}

// recurs notes a call, and reports whether the same one came lately.
func (b *Breaker) recurs(traits *endpoint.Traits) bool {
	if b.recent == nil {
		b.recent = new(recent)
	}
	return b.recent.add(identityOf(traits))
}

// hasFailed reports whether the latest attempt with just these traits is known to have failed.
func (h *host) hasFailed(traits *endpoint.Traits) bool {
	g := h.groups[identityOf(traits)]
	return g != nil && g.attempts > 0
}
