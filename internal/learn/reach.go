package learn

import (
	"slices"
	"time"

	"github.com/steady/steady/internal/endpoint"
)

const (
	firstScoutRest = 250 * time.Millisecond
	// scoutMemory is how long a turn goes unused before the rests begin again.
	scoutMemory = 30 * time.Second
)

// reach is how far a stated pause reaches. The server has said that it holds the calls which repeat a refused one.
// That it holds the rest of a Blame is a guess, so now and then one of those goes as a scout. If that passes, its like
// are spared the pause, though not the pace, until widenAt of them are refused in a row. The rest between scouts
// doubles whenever a refusal has followed one, so a pause that does hold them all soon sees none.
type reach struct {
	stated []statedPause // oldest first
	spared []sparing     // likewise
	// The targets of the latest calls that passed, and that met a pause.
	passed, held sample

	// Calls that differ from the refused ones only in traits that keep changing, and whose own target does not
	// recur, are the less likely to pass. They have turns of their own, so that they do not use up those of the others.
	unlike, alike scoutTurn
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
	used bool // since the last refusal
}

// kindSet has a bit for each kind of trait.
type kindSet uint16

// repeats is the traits in which a call agrees with one that it repeats.
const repeats kindSet = 1<<endpoint.Target | 1<<endpoint.Tenant | 1<<endpoint.Size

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

// pausedUntil is the end of the longest wait that was stated for any call of a likeness.
func (r *reach) pausedUntil(l likeness) (until time.Time) {
	for i := range r.stated {
		if p := &r.stated[i]; p.until.After(until) && l.has(&p.call) {
			until = p.until
		}
	}
	return until
}

func (r *reach) forget(call *endpoint.Traits) {
	r.stated = slices.DeleteFunc(r.stated, func(p statedPause) bool { return likeness{call, repeats}.has(&p.call) })
}

func (r *reach) pass(call *endpoint.Traits) {
	r.passed.add(call[endpoint.Target])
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
	for _, turn := range [...]*scoutTurn{&r.unlike, &r.alike} {
		if turn.used {
			*turn = scoutTurn{at: turn.at.Add(turn.rest), rest: min(2*turn.rest, LongestPause)}
		}
	}
}

// Pause records the wait that came with a refusal.
func (b *Blame) Pause(call *endpoint.Traits, until time.Time) {
	if r := &b.reach; until.After(b.PausedUntil(call)) {
		r.forget(call)
		r.stated = appendLatest(r.stated, statedPause{*call, until}, remembered)
	}
}

// PausedUntil is the end of the wait that was stated for a call which this one repeats, or the zero time.
func (b *Blame) PausedUntil(call *endpoint.Traits) time.Time {
	return b.reach.pausedUntil(likeness{call, repeats})
}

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

// Scout reports whether a covered call may go in spite of a pause, and if not, when to ask again. A call that has been
// waiting gives way to those that arrive, since they are a fairer sample.
func (b *Blame) Scout(call *endpoint.Traits, now time.Time, waiting bool) (goes bool, next time.Time) {
	r := &b.reach
	if own := b.PausedUntil(call); own.After(now) {
		return false, own
	} else if !own.IsZero() {
		r.forget(call)
		return true, now // it has waited as long as it was asked to
	}
	turn, target := &r.unlike, call[endpoint.Target]
	recurs := slices.Contains(r.passed, target) || !waiting && r.held.add(target) > 1
	if !recurs && r.pausedUntil(b.like(call)).After(now) {
		turn = &r.alike
	}
	if next = turn.at; waiting {
		next = next.Add(turn.rest / 2)
	}
	if next.After(now) {
		return false, next
	}
	if now.Sub(turn.at) > scoutMemory {
		turn.rest = firstScoutRest
	}
	turn.at, turn.used = now.Add(turn.rest), true
	return true, now
}

// Spare records that a scout has passed. The trouble may be over for others too, so their scouts need not wait.
func (b *Blame) Spare(scout endpoint.Traits) {
	if r := &b.reach; !b.Spares(&scout) {
		r.spared = appendLatest(r.spared, sparing{likeness: b.like(&scout)}, remembered)
		r.unlike, r.alike = scoutTurn{}, scoutTurn{}
	}
}

// appendLatest drops the oldest element if there would be more than most.
func appendLatest[S ~[]E, E any](s S, e E, most int) S {
	if len(s) == most {
		s = slices.Delete(s, 0, 1)
	}
	return append(s, e)
}
