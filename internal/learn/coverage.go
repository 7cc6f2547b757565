package learn

import (
	"slices"

	"github.com/steady/steady/internal/endpoint"
)

// Coverage tells which calls to a quota's routes it does not count, such as those of another tenant or for one id.
// A success that does not state the quota is put down to what set it apart from the calls that do. A call that is
// held until its deadline brings no answer at all, so the next one like it goes as a scout. The zero value covers
// every call.
type Coverage struct {
	stated [endpoint.Kinds][]endpoint.Trait // the latest values of each kind
	// What set apart the calls that were silent, and those that were turned away.
	silent, lost map[distinction]bool
	scouts       int // less those that found a sort of call that is not counted
	mistakes     int // calls that were let by, and that the quota refused
}

// distinction is one value of a trait or, with no value, any that has not stated the quota.
type distinction struct {
	kind  endpoint.Kind
	value endpoint.Trait
}

const (
	// manyValues of a trait that state a quota show that it covers any.
	manyValues = 4
	// mostScouts ends scouting. A scout jumps the queue, so even one that is admitted has a cost.
	mostScouts = 8
	// mostMistakes ends all exceptions.
	mostMistakes = 16
)

// HasDoubts reports whether LetsBy can be true of any call.
func (c *Coverage) HasDoubts() bool {
	return len(c.silent)+len(c.lost) > 0 && c.mistakes < mostMistakes
}

// distinctions returns what sets a call apart from those that state the quota, widest first.
func (c *Coverage) distinctions(call *endpoint.Traits) (all []distinction) {
	for kind := range endpoint.Kinds {
		if stated := c.stated[kind]; !slices.Contains(stated, call[kind]) {
			if len(stated) < manyValues {
				return []distinction{{kind, call[kind]}, {kind: kind}}
			}
			all = append(all, distinction{kind, call[kind]})
		}
	}
	return all
}

// LetsBy reports whether a call goes uncharged: calls like it do not draw on the quota, or it is to be the scout.
func (c *Coverage) LetsBy(call *endpoint.Traits) bool {
	all := c.distinctions(call)
	if !slices.ContainsFunc(all, func(d distinction) bool { return c.silent[d] }) {
		if c.scouts >= mostScouts || !slices.ContainsFunc(all, func(d distinction) bool { return c.lost[d] }) {
			return false
		}
		c.scouts++
	}
	for _, d := range all {
		delete(c.lost, d)
	}
	return true
}

// TurnedAway records a call that the quota held, and that was never sent.
func (c *Coverage) TurnedAway(call *endpoint.Traits) {
	for _, d := range c.distinctions(call) {
		c.lost = Put(c.lost, d, true)
	}
}

// Silent records a success that did not state the quota.
func (c *Coverage) Silent(call *endpoint.Traits) {
	for _, d := range c.distinctions(call) {
		if !c.silent[d] && d.value != 0 {
			c.scouts = max(0, c.scouts-1)
		}
		c.silent = Put(c.silent, d, true)
	}
}

// Stated records an answer that stated the quota. mistake says that it refused a call which was let by.
func (c *Coverage) Stated(call *endpoint.Traits, mistake bool) {
	for kind := range endpoint.Kinds {
		stated := c.stated[kind]
		if i := slices.Index(stated, call[kind]); i >= 0 {
			c.stated[kind] = append(slices.Delete(stated, i, i+1), call[kind]) // a busy value is not forgotten
		} else {
			c.stated[kind] = append(slices.Delete(stated, 0, len(stated)/remembered), call[kind])
			delete(c.silent, distinction{kind, call[kind]})
			if mistake {
				c.mistakes, mistake = c.mistakes+1, false
			}
		}
	}
}

// Put adds to m, having dropped an entry at random if it is full. A busy one is soon learned again.
func Put[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	const full = 256
	if m == nil {
		m = map[K]V{}
	}
	for old := range m {
		if len(m) < full {
			break
		}
		delete(m, old)
	}
	m[key] = value
	return m
}
