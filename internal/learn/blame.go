package learn

import (
	"math"
	"slices"

	"github.com/steady/steady/internal/endpoint"
)

// Blame is the narrowest group of calls that explains a run of refusals. For each trait in which calls differ,
// such as the tenant, the size or an id in the path, it keeps the values of the latest calls that were refused,
// and covers only calls that have one of them. When new values keep turning up, that trait is not the reason,
// and any value is covered. When they stop while calls pass, it narrows again. The zero value covers nothing.
type Blame struct {
	traits [endpoint.Kinds]suspects
	reach  reach
	passed bool // a covered call has, since the last refusal

	// Calls that were let out untested and then refused make the next wait for ever more rounds of refusals.
	letOut       bool
	wait, waited int
}

type suspects struct {
	latest     []endpoint.Trait // oldest first
	novelty    float64
	discounted float64 // taken off novelty since the last refusal
	wide       bool

	// A value that keeps turning up among the passing calls, and in no recent refused one, is cleared. It need not be
	// most of them, since the queue decides whose turn it is.
	passes, sheds sample
	cleared       []endpoint.Trait
}

const (
	remembered = 32
	// widenAt is how many new values in a row it takes.
	widenAt = 4
	// discount is what a success outside the group takes off that count. It takes less than a whole value between
	// two refusals, so that a limit which refuses one call in a hundred is found too.
	discount, mostDiscounted = 0.25, 0.75
)

// outside returns the widest trait in which a call differs from the group, or nil.
func (b *Blame) outside(call *endpoint.Traits) *suspects {
	for kind := range b.traits {
		if s := &b.traits[kind]; !s.wide && !slices.Contains(s.latest, call[kind]) || slices.Contains(s.cleared, call[kind]) {
			return s
		}
	}
	return nil
}

// Covers reports whether a call belongs to the group.
func (b *Blame) Covers(call *endpoint.Traits) bool { return b.outside(call) == nil }

// Pass records a call that the server took on.
func (b *Blame) Pass(call *endpoint.Traits) {
	b.reach.pass(call)
	if s := b.outside(call); s == nil {
		b.passed = true
		for kind := range b.traits {
			b.traits[kind].pass(call[kind])
		}
	} else if s.discounted < mostDiscounted {
		s.novelty, s.discounted = max(0, s.novelty-discount), s.discounted+discount
	}
}

func (s *suspects) pass(value endpoint.Trait) {
	if len(s.cleared) >= widenAt {
		return
	}
	if times := s.passes.add(value); times >= widenAt && s.isSpared(value, float64(times)/(remembered/2+1)) {
		s.cleared = append(s.cleared, value)
	}
}

// isSpared reports whether a value with a share of the calls has gone unrefused for longer than luck explains.
func (s *suspects) isSpared(value endpoint.Trait, share float64) bool {
	const luck = 1e-4
	for since := range s.latest {
		if s.latest[len(s.latest)-1-since] == value {
			return math.Pow(1-share, float64(since)) < luck
		}
	}
	return true
}

// Shed records a covered call that gave up waiting. Calls that never get a turn could never be cleared, so those that
// differ from all that have lately passed or been refused are let out of the group, until one is refused.
func (b *Blame) Shed(call *endpoint.Traits) {
	if b.waited < b.wait || !b.Covers(call) {
		return
	}
	for kind := range b.traits {
		if kind := endpoint.Kind(kind); kind != endpoint.Tenant && kind != endpoint.Caller { // every tenant gets turns
			b.traits[kind].shed(call[kind])
		}
	}
	b.letOut = b.letOut || !b.Covers(call)
}

func (s *suspects) shed(value endpoint.Trait) {
	switch {
	case len(s.passes) < remembered/2 || slices.Contains(s.passes, value):
	case !s.wide && !slices.Contains(s.latest[max(0, len(s.latest)-widenAt):], value):
		s.latest = slices.DeleteFunc(s.latest, func(refused endpoint.Trait) bool { return refused == value })
	case s.wide && len(s.cleared) < widenAt && !slices.Contains(s.latest, value) && s.sheds.add(value) >= widenAt:
		s.cleared, s.sheds = append(s.cleared, value), nil
	}
}

// sample is the latest few values, oldest first.
type sample []endpoint.Trait

// add returns how many times the sample then has value.
func (s *sample) add(value endpoint.Trait) (times int) {
	*s = appendLatest(*s, value, remembered/2)
	for _, other := range *s {
		if other == value {
			times++
		}
	}
	return times
}

// Refuse records a refusal. local says that it is known to be of the call's own route.
func (b *Blame) Refuse(call *endpoint.Traits, local bool) {
	if b.letOut && !b.Covers(call) {
		b.letOut, b.wait, b.waited = false, widenAt*max(1, b.wait), 0
	} else if b.passed {
		b.waited++
	}
	for kind := range b.traits {
		s := &b.traits[kind]
		switch repeated := slices.Contains(s.latest, call[kind]); {
		case repeated && b.passed:
			s.novelty = max(0, s.novelty-1)
		case !repeated && (!local || endpoint.Kind(kind) != endpoint.Route):
			s.novelty = min(s.novelty+1, 2*widenAt)
		}
		s.cleared = slices.DeleteFunc(s.cleared, func(value endpoint.Trait) bool { return value == call[kind] })
		s.discounted, s.wide = 0, s.novelty >= widenAt || s.wide && s.novelty > 0
		s.latest = appendLatest(s.latest, call[kind], remembered)
	}
	b.reach.refuse(call)
	b.passed = false
}

// Clear takes the call's own URL out of the group. It reports false if too many have been.
func (b *Blame) Clear(call *endpoint.Traits) bool {
	s := &b.traits[endpoint.Target]
	if len(s.cleared) >= widenAt {
		return false
	}
	s.cleared = append(s.cleared, call[endpoint.Target])
	return true
}
