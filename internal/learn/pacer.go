package learn

import (
	"cmp"
	"math"
)

const (
	// margin is how far below its estimate a cycle starts, and how far above it ends.
	margin = 0.04
	// backTo is the share of the rate that one round of refusals usually leaves, as CUBIC's β is.
	backTo = 0.8
	// cycleAtOne is the calls of a cycle at one call a second, so that even then few are refused.
	cycleAtOne = 32
	// sharedCycle is the longest that a cycle lasts while its rate is in doubt.
	sharedCycle seconds = 10
	// enough is how many calls make a measurement that one more or less does not spoil.
	enough = 10
	// roundTrips is how long a change of rate must last, for its refusals to be heard before the next.
	roundTrips = 4
	// longestBackoff bounds the rest between tries at a server that refuses everything.
	longestBackoff seconds = 8
)

// pacer finds a rate from refusals. As TCP Westwood does, it answers a refusal by going back to the rate W at
// which calls have lately been admitted. Then, as x goes from −1 to 1 in a cycle of calls,
//
//	rate = W × (1 + margin × x + max(0, x−1)²)
//
// So an unchanged limit refuses one call in a cycle, and a raised one is found ever faster, though never faster
// than in slow start. Only calls that had to wait advance x, so an idle client does not grow bold. Until W is
// measured the rate grows exponentially: slow start.
//
// A cycle has cycleAtOne × (1 + √W) / 2 calls. But refusals that keep coming before its end are the doing of other
// clients, and then it lasts at most sharedCycle. So a slow client puts up with as many refusals a second as a
// faster one, and gains on it: Kelly's proportional fairness.
type pacer struct {
	on       bool
	estimate float64 // W
	sure     float64 // W, less the allowance for a steep climb
	cycle    float64 // zero in slow start
	climbed  float64 // calls of this cycle
	losing   seconds // of this cycle, in which calls were giving up
	shedAt   seconds
	proven   bool // some cycle has climbed to its W
	rounds   int
	early    int     // rounds in a row that came before the end of their cycle
	next     seconds // the earliest time for a send
	depth    seconds // how much unused time calls may catch up on, as they could in the server's bucket
	rounding seconds // by which the last pause was probably too long, and which waiting calls make up for
	idle     seconds // all the time in which a call could have gone, and none came
	rtt      seconds // of a refusal
	backoff  backoff

	// W is measured from base to last. base moves up to middle when enough has been admitted since.
	first, base, middle, last mark
	round                     round
}

// backoff is the rest between tries while nothing is admitted. It is zero at other times.
type backoff struct {
	rest   seconds
	after  int64 // the last call that was sent before it
	tries  int
	trying bool // a try has left, and has not been refused
	shed   int  // calls that have given up since the last try
}

func (p *pacer) backsOff() bool { return p.backoff.rest > 0 }

// round is a refusal, and those of the calls that were on their way when it came. It holds the state before them.
type round struct {
	estimate, rate float64
	progress       float64 // through the cycle, up to 1
	last           mark
}

// mark is the moment at which a refused call was sent.
type mark struct {
	sent, refused, failed int64 // in all
	at, idle              seconds
}

func (m mark) admittedSince(earlier mark) float64 {
	return float64(m.sent - earlier.sent - (m.refused - earlier.refused))
}

func (m mark) passedSince(earlier mark) bool {
	return m.admittedSince(earlier) > float64(m.failed-earlier.failed)
}

// merge returns the later of two marks. The refusal of other was the last to be heard.
func (m mark) merge(other mark) mark {
	if other.sent > m.sent {
		return other
	}
	m.refused, m.failed = other.refused, other.failed
	return m
}

// start begins slow start at m.
func (p *pacer) start(m mark, rate float64) {
	*p = pacer{on: true, estimate: rate, sure: rate, depth: memory, first: m, base: m, middle: m, last: m, rtt: p.rtt}
	p.next = m.at + 1/p.rate()
}

func (p *pacer) rate() float64 {
	const eFold seconds = 0.25 // so that a thousand calls a second are reached in under two
	exponential := max(0, p.climbed+1-p.cycle) / max(eFold, roundTrips*p.rtt)
	if p.cycle == 0 {
		return p.estimate + exponential
	}
	x := 2*p.climbed/p.cycle - 1
	overdue := max(0, x-1)
	return p.estimate*(1+margin*x) + min(p.estimate*overdue*overdue, exponential)
}

// idleAt is idle, with the time that calls may yet catch up on. Calls that have waited will use all of that, so if
// the server refuses them first, the estimate must fall.
func (p *pacer) idleAt(now seconds, queued bool) seconds {
	if queued {
		return p.idle
	}
	return p.idle + max(0, now-p.next)
}

// spend records a send. One that has waited may be a little late, which the next makes up for.
func (p *pacer) spend(now seconds, queued bool) {
	due := max(p.next, now-p.depth-jitter)
	gap := 1 / p.rate()
	if p.backsOff() {
		// Refusals are quick, so a try that has drawn none by then was admitted, however long its answer takes.
		due, gap = now, max(gap, min(p.backoff.rest, roundTrips*p.rtt+jitter))
		if p.backoff.trying {
			p.backoff.rest = 0
		}
		p.backoff.trying = true
	} else if queued {
		due = max(p.next, now-min(p.depth, p.rounding)-jitter)
		if due >= now-2*jitter { // the rate does not rise within a burst that catches up
			p.climbed++
		}
		gap = 1 / p.rate()
	}
	p.idle += due - p.next
	p.next, p.backoff.shed = due+gap, 0
}

// shed records a call that gave up. A slow pace that loses calls climbs by the clock, so that its cycle lasts
// at most sharedCycle. A young one that no cycle has borne out may have been measured in an outage, so it also climbs with the
// calls that it loses. And a rest that loses many calls costs more than a try would.
func (p *pacer) shed(now seconds) (cutShort bool) {
	if !p.backsOff() {
		p.losing += min(now-p.shedAt, 1)
		p.climbed = max(p.climbed, p.cycle*p.losing/sharedCycle)
		if !p.proven && p.cycle > 0 && p.rounds < enough {
			p.climbed += 1.0 / dearth
		}
	}
	p.shedAt = now
	if p.backoff.shed++; p.backsOff() && p.backoff.shed >= enough && p.next > now {
		p.next = now
		return true
	}
	return false
}

// pass ends a backoff at the first try that is admitted.
func (p *pacer) pass(m mark, now seconds) {
	if p.backsOff() && m.sent > p.backoff.after {
		p.backoff.rest, p.next = 0, min(p.next, now)
	}
}

// beginRound records the refusal of a call that was sent after the last round. pause is the server's wait,
// and chance the share of calls that are refused at any rate.
func (p *pacer) beginRound(m mark, sent int64, now, pause seconds, chance float64) {
	if !m.passedSince(p.last) {
		// Nothing has passed, which tells nothing of the rate. Back off exponentially, unless the server has said when. Some servers
		// count refusals too, so the tries begin well under the rate.
		const gaps = 4
		p.backoff = backoff{rest: min(max(now-p.last.at, gaps/p.rate()), longestBackoff), after: sent, tries: p.backoff.tries + 1}
		if p.next = now; pause == 0 {
			p.next += p.backoff.rest
		}
		return
	}
	if m.admittedSince(p.middle) >= enough && m.at-p.middle.at >= enough*jitter {
		p.base, p.middle = p.middle, m
	}
	// A call was refused with time still saved up, so the server saves less.
	if saved := m.at - p.next; saved > jitter && pause <= longestBackoff {
		p.depth = max(0, min(p.depth, m.at-p.last.at)-saved) / 2
	}
	p.proven = p.proven || p.cycle > 0 && p.climbed >= p.cycle/2 && m.admittedSince(p.last) >= enough
	p.round = round{p.estimate, p.rate(), min(1, (p.climbed+1)/p.cycle), p.last}
	if p.early++; p.round.progress == 1 {
		p.early = 0
	}
	p.idle = max(p.idle, m.idle)
	p.last, p.backoff, p.rounds = m, backoff{}, p.rounds+1
	p.slowDown(now, pause, chance)
}

// extendRound records the refusal of a call that was already on its way as the round began.
func (p *pacer) extendRound(m mark, now, pause seconds, chance float64) {
	if p.backsOff() {
		return
	}
	m = p.last.merge(m)
	for _, moved := range [...]*mark{&p.first, &p.base, &p.middle} {
		if *moved == p.last {
			*moved = m
		}
	}
	switch p.last = m; {
	case p.first == m:
	case m.passedSince(p.round.last):
		p.slowDown(now, pause, chance)
	default:
		// The calls that seemed to have passed were refused too, which tells nothing of the rate.
		p.estimate, p.rounding = cmp.Or(p.round.estimate, p.round.rate), 0
	}
}

func (p *pacer) slowDown(now, pause seconds, chance float64) {
	// The refusal that ends a whole cycle was expected, and counts as admitted.
	r, busy := p.round, p.last.at-p.base.at-(p.last.idle-p.base.idle)
	measured := max(1, p.last.admittedSince(p.base)+r.progress) / max(busy, jitter) / (1 - chance)
	p.sure = min(r.rate, measured)
	p.estimate = p.sure
	if p.last.admittedSince(p.first) >= 2*enough {
		// W falls gently, unless it is so far off that it must have been measured on a saved-up burst.
		const farOff = 4
		if p.proven || r.estimate < farOff*measured {
			p.sure = max(p.sure, backTo*r.estimate)
		}
		// After a climb the limit lies between the mean and the last rate, and nearer the mean if the server saves up.
		p.estimate = p.sure
		if r.progress == 1 {
			p.estimate = max(p.sure, min(measured+(r.rate-measured)/3, 2*measured))
		}
	}

	p.cycle = p.nextCycle(pause)
	// Unless calls are slow, a limit has room again well within the last second of its pause.
	p.rounding = 0.75 * min(pause, 1)
	p.climbed, p.losing, p.next = 0, 0, now+max(1/p.estimate, min(pause, 1)-p.rounding)
}

func (p *pacer) nextCycle(pause seconds) (calls float64) {
	calls, fewest := cycleAtOne*(1+math.Sqrt(p.estimate))/2, float64(enough/2)
	// One early refusal may be this client's own overshoot. And a slow rate that is young may be far too low.
	if p.early > 1 || p.last.admittedSince(p.first) < 2*enough {
		calls, fewest = min(calls, sharedCycle*p.estimate), 2
	}
	// A cycle outlasts a pause, to be worth one. But an estimate that rests on few calls is soon tested again.
	const pauses, evidence = 2, 3
	calls = max(calls, pauses*min(pause, longestBackoff)*p.estimate)
	return max(min(calls, evidence*p.last.admittedSince(p.first)), roundTrips*p.rtt*p.estimate, fewest)
}
