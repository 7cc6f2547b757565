package breaker

import (
	"slices"

	"github.com/steady/steady/internal/endpoint"
)

// mostTraits is how many traits of one kind may fail before that kind is taken to explain nothing. It
// bounds what a dead host with thousands of endpoints is sent.
const mostTraits = 24

// coverage is the traits of the calls in a streak. An open circuit stops only the calls that it covers,
// so twenty failures of one tenant say nothing of another, even if nothing else has been sent.
type coverage struct {
	traits []endpoint.Trait // sorted
	count  [endpoint.Kinds]uint8
}

func (c *coverage) add(traits *endpoint.Traits) {
	for kind, trait := range traits {
		if c.count[kind] >= mostTraits {
			continue
		}
		if i, found := slices.BinarySearch(c.traits, trait); !found {
			c.traits = slices.Insert(c.traits, i, trait)
			c.count[kind]++
		}
	}
}

// covers reports whether each of a call's traits has failed, or is of a kind that explains nothing.
func (c *coverage) covers(traits *endpoint.Traits) bool { return c.coversWithin(c, traits) }

// coversWithin is covers for a part of whole, which decides what kinds explain nothing.
func (c *coverage) coversWithin(whole *coverage, traits *endpoint.Traits) bool {
	for kind, trait := range traits {
		if whole.count[kind] >= mostTraits {
			continue
		}
		if _, found := slices.BinarySearch(c.traits, trait); !found {
			return false
		}
	}
	return true
}
