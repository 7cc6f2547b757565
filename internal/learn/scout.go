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

// reach tests how far a stated pause reaches. The server has said that it holds calls which repeat a refused one. That
// it holds the rest of a Blame is a guess, so now and then one of those goes as a scout. If that passes, its like
// are spared until one is refused. The rest between scouts doubles whenever a refusal has followed one, so a pause
// that does hold them all soon sees none.
type reach struct {
	stated []statedPause // oldest first
	spared []likeness    // likewise
	passed sample        // the targets of the latest calls that did

	// Calls that differ from the refused ones only in traits that keep changing, and have not passed lately, are the
	// less likely to pass. They have turns of their own, so that they do not use up those of the others.
	unlike, alike scoutTurn
}

type statedPause struct {
	call  endpoint.Traits
	until time.Time
}

type scoutTurn struct {
	at   time.Time
	rest time.Duration
	used bool // since the last refusal
}

// kindSet has a bit for each kind of trait.
type kindSet uint16

// repeat is the traits in which a call that repeats another agrees with it.
const repeat kindSet = 1<<endpoint.Target | 1<<endpoint.Tenant | 1<<endpoint.Size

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

func (r *reach) spares(call *endpoint.Traits) bool {
	return slices.ContainsFunc(r.spared, func(l likeness) bool { return l.has(call) })
}

// isPaused reports whether the server's wait for any call of a likeness has yet to end.
func (r *reach) isPaused(l likeness, now time.Time) bool {
	for i := range r.stated {
		if p := &r.stated[i]; p.until.After(now) && l.has(&p.call) {
			return true
		}
	}
	return false
}

// forget drops the waits that were stated for call and end by a time. It reports whether there were any.
func (r *reach) forget(call *endpoint.Traits, by time.Time) bool {
	had := len(r.stated)
	r.stated = slices.DeleteFunc(r.stated, func(p statedPause) bool { return !p.until.After(by) && likeness{call, repeat}.has(&p.call) })
	return len(r.stated) < had
}

func (r *reach) refuse(call *endpoint.Traits) {
	r.spared = slices.DeleteFunc(r.spared, func(l likeness) bool { return l.has(call) })
	for _, turn := range [...]*scoutTurn{&r.unlike, &r.alike} {
		if turn.used {
			turn.at, turn.rest, turn.used = turn.at.Add(turn.rest), min(2*turn.rest, LongestPause), false
		}
	}
}

// Pause records the wait that came with a refusal.
func (b *Blame) Pause(call *endpoint.Traits, until time.Time) {
	r := &b.reach
	r.forget(call, until)
	r.stated = appendLatest(r.stated, statedPause{*call, until}, remembered)
}

// steadyKinds returns the kinds of trait whose values do not keep changing.
func (b *Blame) steadyKinds() (kinds kindSet) {
	for kind := range b.traits {
		if !b.traits[kind].wide {
			kinds |= 1 << kind
		}
	}
	return kinds
}

// Scout reports whether a covered call may go in spite of a pause. If not, it says when to ask again, or gives the
// zero time. A call that has been waiting gives way to those that arrive, since they are a fairer sample.
func (b *Blame) Scout(call *endpoint.Traits, now time.Time, waiting bool) (goes bool, next time.Time) {
	r := &b.reach
	if r.isPaused(likeness{call, repeat}, now) {
		return false, time.Time{}
	}
	if r.forget(call, now) {
		return true, time.Time{} // its own wait is over
	}
	turn := &r.unlike
	if r.isPaused(likeness{call, b.steadyKinds()}, now) && !slices.Contains(r.passed, call[endpoint.Target]) {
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
	return true, time.Time{}
}

// Spare records that a scout has passed. It takes out the widest group of its like in which no call is paused.
func (b *Blame) Spare(scout endpoint.Traits, now time.Time) {
	r, like := &b.reach, likeness{&scout, b.steadyKinds()}
	for kind := endpoint.Kind(0); r.isPaused(like, now); kind++ {
		if kind == endpoint.Kinds {
			return // its repeat was refused meanwhile
		}
		like.in |= 1 << kind
	}
	r.spared = appendLatest(r.spared, like, remembered)
}

// appendLatest drops the oldest element if there would be more than most.
func appendLatest[S ~[]E, E any](s S, e E, most int) S {
	if len(s) == most {
		s = slices.Delete(s, 0, 1)
	}
	return append(s, e)
}
