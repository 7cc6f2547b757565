package learn

import (
	"maps"
	"slices"
	"time"

	"github.com/steady/steady/internal/endpoint"
)

const (
	firstScoutRest = 250 * time.Millisecond
	// scoutMemory is how long a turn goes unused before the rests begin again.
	scoutMemory = 30 * time.Second
	// mostWaits bounds the calls whose own waits are kept.
	mostWaits = 1024
)

// reach is how far a stated pause reaches. The server has said that it holds the calls which repeat a refused one.
// That it holds the rest of a Blame is a guess, so now and then one of those goes as a scout. If that passes, its like
// are spared the pause, though not the pace, until widenAt of them are refused in a row. The rest between scouts
// doubles until one passes, so a pause that does hold them all soon sees none.
type reach struct {
	waits  map[repeatKey]time.Time // when each ends, which is within LongestPause
	latest []statedPause           // oldest first
	spared []sparing               // likewise
	// The targets of the latest calls that passed and that met a pause, and the tenants of those that passed.
	passed, held, passedTenants sample

	// A call is unlikely to pass if it differs from a paused one only in traits that keep changing, and it does
	// not recur. Those take turns apart, so that they do not use up the turns of the others.
	likely, unlikely scoutTurn
}

// repeatKey is what a call has in common with one that it repeats.
type repeatKey struct{ target, tenant, size endpoint.Trait }

func repeatKeyOf(call *endpoint.Traits) repeatKey {
	return repeatKey{call[endpoint.Target], call[endpoint.Tenant], call[endpoint.Size]}
}

type statedPause struct {
	call  endpoint.Traits
	until time.Time
}

type sparing struct {
	likeness
	refused int // in a row
}

type scoutTurn struct {
	at   time.Time
	rest time.Duration
}

// kindSet has a bit for each kind of trait.
type kindSet uint16

// likeness is the calls that agree with one in some kinds of trait.
type likeness struct {
	call *endpoint.Traits
	in   kindSet
}

func (l likeness) has(call *endpoint.Traits) bool {
	for kind := range call {
		if l.in&(1<<kind) != 0 && l.call[kind] != call[kind] {
			return false
		}
	}
	return true
}

// forget takes a call off the list of the latest, if its wait ends by a time. It reports whether it did.
func (r *reach) forget(call *endpoint.Traits, by time.Time) bool {
	had, key := len(r.latest), repeatKeyOf(call)
	r.latest = slices.DeleteFunc(r.latest, func(p statedPause) bool { return repeatKeyOf(&p.call) == key && !p.until.After(by) })
	return len(r.latest) < had
}

func (r *reach) pass(call *endpoint.Traits) {
	r.passed.add(call[endpoint.Target])
	r.passedTenants.add(call[endpoint.Tenant])
	for i := range r.spared {
		if s := &r.spared[i]; s.has(call) {
			s.refused = 0
		}
	}
}

func (r *reach) refuse(call *endpoint.Traits) {
	for i := range r.spared {
		if s := &r.spared[i]; s.has(call) {
			s.refused++
		}
	}
	r.spared = slices.DeleteFunc(r.spared, func(s sparing) bool { return s.refused >= widenAt })
}

// Pause records the wait that came with a refusal.
func (b *Blame) Pause(call *endpoint.Traits, now time.Time, wait time.Duration) {
	r, until := &b.reach, now.Add(min(wait, LongestPause))
	if !until.After(b.PausedUntil(call)) {
		return
	}
	if r.forget(call, now.Add(wait)); !slices.ContainsFunc(r.latest, func(p statedPause) bool { return p.until.After(now) }) {
		r.latest = nil // they belong to an earlier pause
	}
	r.latest = appendLatest(r.latest, statedPause{*call, now.Add(wait)}, remembered)
	if len(r.waits) == mostWaits {
		maps.DeleteFunc(r.waits, func(_ repeatKey, end time.Time) bool { return !end.After(now) })
		maps.DeleteFunc(r.waits, func(repeatKey, time.Time) bool { return len(r.waits) > mostWaits-remembered })
	} else if r.waits == nil {
		r.waits = map[repeatKey]time.Time{}
	}
	r.waits[repeatKeyOf(call)] = until
}

// PausedUntil is the end of the wait that was stated for a call which this one repeats, or the zero time.
func (b *Blame) PausedUntil(call *endpoint.Traits) time.Time { return b.reach.waits[repeatKeyOf(call)] }

// Spares reports whether the call is held by no pause but its own.
func (b *Blame) Spares(call *endpoint.Traits) bool {
	return slices.ContainsFunc(b.reach.spared, func(s sparing) bool { return s.has(call) })
}

// SparesAny reports whether any call is.
func (b *Blame) SparesAny() bool { return len(b.reach.spared) > 0 }

// like returns the calls that differ from one only in traits whose values keep changing.
func (b *Blame) like(call *endpoint.Traits) likeness {
	l := likeness{call: call}
	for kind := range b.traits {
		if !b.traits[kind].wide {
			l.in |= 1 << kind
		}
	}
	return l
}

// recurs reports whether the call is a regular: its tenant has passed lately, if refusals have come to many tenants,
// or else its target has passed or keeps coming.
func (b *Blame) recurs(call *endpoint.Traits, waiting bool) bool {
	r, target := &b.reach, call[endpoint.Target]
	if b.traits[endpoint.Tenant].wide {
		return slices.Contains(r.passedTenants, call[endpoint.Tenant])
	}
	return slices.Contains(r.passed, target) || !waiting && r.held.add(target) > 1
}

// Scout reports whether a covered call may go in spite of a pause, and if not, when to ask again. A call that has been
// waiting gives way to those that arrive, since they are a fairer sample.
func (b *Blame) Scout(call *endpoint.Traits, now time.Time, waiting bool) (goes bool, next time.Time) {
	r := &b.reach
	if own := b.PausedUntil(call); own.After(now) {
		return false, own
	} else if !own.IsZero() && r.forget(call, now) {
		return true, now // it has waited as long as it was asked to
	}
	turn, like := &r.likely, b.like(call)
	if !b.recurs(call, waiting) && slices.ContainsFunc(r.latest, func(p statedPause) bool { return p.until.After(now) && like.has(&p.call) }) {
		turn = &r.unlikely
	}
	if next = turn.at; waiting {
		next = next.Add(min(turn.rest/2, time.Second))
	}
	if next.After(now) {
		return false, next
	}
	if now.Sub(turn.at) > scoutMemory {
		turn.rest = 0
	}
	turn.rest = min(max(2*turn.rest, firstScoutRest), LongestPause)
	turn.at = now.Add(turn.rest)
	return true, now
}

// Spare records that a scout has passed. The trouble may be over for others too, so their scouts need not wait.
func (b *Blame) Spare(scout endpoint.Traits) {
	if r := &b.reach; !b.Spares(&scout) {
		r.spared = appendLatest(r.spared, sparing{likeness: b.like(&scout)}, remembered)
		r.likely, r.unlikely = scoutTurn{}, scoutTurn{}
	}
}

// appendLatest drops the oldest element if there would be more than most.
func appendLatest[S ~[]E, E any](s S, e E, most int) S {
	if len(s) == most {
		s = slices.Delete(s, 0, 1)
	}
	return append(s, e)
}
