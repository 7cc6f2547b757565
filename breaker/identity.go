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

// recentCalls is the least number of identities that recent remembers. It keeps at most twice as many.
const recentCalls = 2048

// recent is the identities of the latest calls to troubled hosts. It tells a call that keeps coming from one
// whose id is new each time.
type recent struct{ newer, older map[endpoint.Trait]bool }

// add reports whether the identity was already there.
func (r *recent) add(identity endpoint.Trait) bool {
	seen := r.newer[identity] || r.older[identity]
	if r.newer == nil || len(r.newer) >= recentCalls {
		r.newer, r.older = map[endpoint.Trait]bool{}, r.newer
	}
	r.newer[identity] = true
	return seen
}

// hasFailed reports whether the latest attempt with just these traits is known to have failed.
func (h *host) hasFailed(traits *endpoint.Traits) bool {
	g := h.groups[identityOf(traits)]
	return g != nil && g.attempts > 0
}
