package learn

import "math"

const (
	// margin is how far below its estimate a cycle starts, and how far above it ends.
	margin = 0.04
	// backTo is the share of the rate that one round of refusals usually leaves, as CUBIC's β is.
	backTo = 0.8
	// cycleAtOne is the calls of a cycle at one call a second, so that even then few are refused.
	cycleAtOne = 32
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
// So an unchanged limit refuses one call in a cycle, and a raised one is found ever faster. A cycle grows with
// √W: a slow client gains on a fast one, and those that share a limit converge. Only calls that had to wait
// advance x, so an idle client does not grow bold. Until W is measured the rate grows exponentially: slow start.
type pacer struct {
	on       bool
	estimate float64 // W
	cycle    float64 // zero in slow start
	climbed  float64 // calls of this cycle
	proven   bool    // some cycle has climbed to its W
	next     seconds // the earliest time for a send
	idle     seconds // all the time in which a call could have gone, and none came
	backoff  seconds // not zero while nothing is admitted
	rtt      seconds // of a refusal

	// W is measured from base to last. base moves up to middle when enough has been admitted since.
	first, base, middle, last mark
	round                     round
}

// round is a refusal, and those of the calls that were on their way when it came. It holds the state before them.
type round struct {
	estimate, rate float64
	progress       float64 // through the cycle, up to 1
	price          float64 // how many refusals it takes to end a cycle
}

// mark is the moment at which a refused call was sent.
type mark struct {
	sent, refused int64 // in all
	at, idle      seconds
}

func (m mark) admittedSince(earlier mark) float64 {
	return float64(m.sent - earlier.sent - (m.refused - earlier.refused))
}

// merge returns the later of two marks. The refusal of other was the last to be heard.
func (m mark) merge(other mark) mark {
	return mark{max(m.sent, other.sent), other.refused, max(m.at, other.at), max(m.idle, other.idle)}
}

// start begins slow start at m.
func (p *pacer) start(m mark, rate float64) {
	*p = pacer{on: true, estimate: rate, first: m, base: m, middle: m, last: m, rtt: p.rtt}
	p.next = m.at + 1/p.rate()
}

func (p *pacer) rate() float64 {
	if p.cycle == 0 {
		const eFold seconds = 0.25 // so that a thousand calls a second are reached in under two
		return p.estimate + (p.climbed+1)/max(eFold, roundTrips*p.rtt)
	}
	x := 2*p.climbed/p.cycle - 1
	overdue := max(0, x-1)
	return p.estimate * (1 + margin*x + overdue*overdue)
}

// spend records a send. One that has waited may be a little late, which the next makes up for.
func (p *pacer) spend(now seconds, queued bool) {
	due := max(p.next, now)
	if queued {
		due = max(p.next, now-jitter)
		p.climbed++
	}
	p.idle += due - p.next
	p.next = due + max(1/p.rate(), p.backoff)
}

// beginRound records the refusal of a call that was sent after the last round. pause is the server's wait.
func (p *pacer) beginRound(m mark, now, pause seconds, price float64) {
	if m.admittedSince(p.last) <= 0 {
		// That tells nothing of the rate. Back off exponentially, unless the server has said when.
		p.backoff, p.next = min(max((now-p.last.at)/4, 1/p.rate()), longestBackoff), now
		if pause == 0 {
			p.next += p.backoff
		}
		return
	}
	if m.admittedSince(p.middle) >= enough && m.at-p.middle.at >= enough*jitter {
		p.base, p.middle = p.middle, m
	}
	p.proven = p.proven || p.cycle > 0 && p.climbed >= p.cycle/2 && m.admittedSince(p.last) >= enough
	p.round = round{p.estimate, p.rate(), min(1, (p.climbed+1)/p.cycle), price}
	p.last, p.backoff = m, 0
	p.slowDown(now, pause)
}

// extendRound records the refusal of a call that was already on its way as the round began.
func (p *pacer) extendRound(m mark, now, pause seconds) {
	if p.backoff > 0 {
		return
	}
	m = p.last.merge(m)
	for _, moved := range [...]*mark{&p.first, &p.base, &p.middle} {
		if *moved == p.last {
			*moved = m
		}
	}
	if p.last = m; p.first != m {
		p.slowDown(now, pause)
	}
}

func (p *pacer) slowDown(now, pause seconds) {
	// The refusal that ends a whole cycle was expected, and counts as admitted.
	r, busy := p.round, p.last.at-p.base.at-(p.last.idle-p.base.idle)
	measured := max(1, p.last.admittedSince(p.base)+r.progress) / max(busy, jitter)
	p.estimate = min(r.rate, measured)
	if p.last.admittedSince(p.first) >= 2*enough {
		// After a steep climb the mean says too little, if the server had more to give than it could save up.
		p.estimate = max(p.estimate, min(backTo*max(r.rate, r.estimate), 2*measured))
		// W falls gently, unless it is so far off that it must have been measured on a saved-up burst.
		const farOff = 4
		if p.proven || r.estimate < farOff*measured {
			p.estimate = max(p.estimate, backTo*r.estimate)
		}
	}

	// A cycle outlasts several pauses, to be worth one. But an estimate that rests on few calls is soon tested again.
	const pauses, evidence = 4, 3
	worth := max(r.price*cycleAtOne*math.Sqrt(p.estimate), pauses*min(pause, longestBackoff)*p.estimate)
	p.cycle = max(min(worth, evidence*p.last.admittedSince(p.first)), roundTrips*p.rtt*p.estimate, enough/2)

	// It is not known how much of a rounded pause the server saves up, so half of it counts as idle.
	p.climbed, p.next = 0, now+max(1/p.estimate, min(pause, 1)/2)
}
