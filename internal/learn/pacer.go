package learn

import "math"

const (
	// firstRate is where slow start begins, in calls a second.
	firstRate = 2
	// enough is how many admitted calls make a measurement that the next need not build on.
	enough = 10
	// longestBackoff bounds the rest between tries at a server that refuses everything.
	longestBackoff seconds = 8
	// catchUp lets a fast pace make up for timers that fire late.
	catchUp seconds = 0.01
)

// pacer finds a rate from refusals, as TCP's CUBIC finds a window. At each refusal the server's allowance is
// empty, so what it admitted between two of them is what it refilled in that time: call that rate W. Then
//
//	rate = W × (1 + 0.05 × (t/K − 1)³)
//
// starts just under W, stays near it for long, and climbs ever faster in case the limit has risen. K holds a
// number of calls that grows with √W, so a fast client probes less for each call that it sends than a slow
// one, and competing clients converge. Only calls that had to wait advance t, so an idle client does not grow
// bold. Until W has been measured, the rate doubles again and again instead, as in slow start.
type pacer struct {
	on       bool
	estimate float64 // W
	plateau  seconds // K; zero in slow start
	peak     float64
	climb    seconds
	t        seconds
	next     seconds // the earliest time for a send
	idle     seconds // all the time in which a call could have gone, and none came
	rtt      seconds // of a refusal
	free     int64   // calls that may go at once

	// The measurement runs from base to last. Calls that were on their way at last are of the same round:
	// if they are refused too, that corrects the measurement.
	first, base, middle, last mark
	opened                    mark    // the last round before which something was admitted
	before                    float64 // the estimate as the round began
	reached                   float64 // the rate as the round began
	wasStarting               bool    // the round ended slow start
	sincePrevious             float64 // calls admitted between the last two rounds
	backoff                   seconds // not zero while nothing is admitted
}

// mark is a moment at which the server's allowance was empty.
type mark struct {
	sent, refused int64 // in all
	at, idle      seconds
}

func (m mark) admittedSince(earlier mark) float64 {
	return float64(m.sent - earlier.sent - (m.refused - earlier.refused))
}

// measures reports whether neither one call nor the order of arrival matters much to the rate since earlier.
func (m mark) measures(earlier mark) bool {
	return m.admittedSince(earlier) >= enough && m.at-earlier.at >= enough*jitter
}

func (p *pacer) rate() float64 {
	if p.plateau == 0 {
		return p.estimate * math.Exp2(min(p.t, 30))
	}
	u := p.t/p.plateau - 1
	if u > 0 {
		u *= p.plateau / p.climb
	}
	return p.estimate * (1 + 0.05*u*u*u)
}

func (p *pacer) wait(now seconds) seconds {
	if p.free > 0 {
		return 0
	}
	return p.next - now
}

func (p *pacer) spend(now seconds, queued bool) {
	due, step := now, 1/p.rate()
	if p.free > 0 {
		p.free--
		return
	}
	if p.plateau == 0 {
		// The rate doubles in a quarter of a second or in eight calls, but not before refusals could be heard.
		step = min(step/max(min(0.25, 8*step), 4*p.rtt), 1.0/3)
	}
	if queued {
		due, p.t = max(p.next, now-catchUp), p.t+step
	}
	p.idle += max(0, due-p.next)
	p.next = due + max(1/p.rate(), p.backoff)
}

// start begins slow start at m, from the given rate.
func (p *pacer) start(m mark, rate float64) {
	rate = max(rate, firstRate)
	*p = pacer{on: true, estimate: rate, before: rate, first: m, base: m, middle: m, last: m, opened: m, next: m.at, rtt: p.rtt, sincePrevious: never}
}

// shut reports whether nothing was admitted between the last two rounds.
func (p *pacer) shut() bool { return p.sincePrevious <= 0 }

// beginRound extends the measurement to m. It drops the older part once the newer is enough.
func (p *pacer) beginRound(m mark) {
	if !p.shut() {
		p.opened = p.last
	}
	if p.last.measures(p.middle) {
		p.middle = p.last
	}
	if m.measures(p.middle) {
		p.base = p.middle
	}
	p.reached, p.wasStarting = p.rate(), p.plateau == 0
	if p.plateau > 0 {
		p.peak = max(p.estimate, 0.9*p.peak)
	}
	if p.before = p.estimate; p.plateau == 0 {
		p.before = p.rate()
	}
	p.sincePrevious, p.last = m.admittedSince(p.last), m
	p.last.idle = p.idle
}

// correct records the refusal of call seq, which was on its way as the last round began.
func (p *pacer) correct(seq int64, now, pause seconds) {
	for _, m := range [...]*mark{&p.first, &p.base, &p.middle, &p.last, &p.opened} {
		if seq <= m.sent {
			m.refused++
		}
	}
	if seq > p.base.sent {
		p.sincePrevious--
		p.slowDown(now, pause)
	}
}

// slowDown sets the curve from the measurement. pause is the wait that the server stated.
func (p *pacer) slowDown(now, pause seconds) {
	p.t, p.backoff = 0, 0
	if p.shut() {
		// That tells nothing of the rate. Try ever less often, unless the server has said when.
		if p.estimate = p.before; pause == 0 {
			p.backoff = min(max((now-p.opened.at)/2, 1/p.rate()), longestBackoff)
		}
		p.next = now + max(pause, p.backoff)
		return
	}
	// It is not known whether the server saved up for us while we were idle, so that leaves a range.
	admitted, elapsed := p.last.admittedSince(p.base), max(p.last.at-p.base.at, jitter)
	busy := max(elapsed-(p.last.idle-p.base.idle), jitter)
	busy -= min(pause, busy/4)
	p.estimate = min(max(p.reached, admitted/elapsed), admitted/busy)
	calls := 4 + 5*math.Pow(p.estimate, 0.9)
	if admitted >= 5*enough && (p.wasStarting || admitted/elapsed > 1.15*p.before) {
		// The server may have had more to give than it could save up. So this is a lower bound, to be left soon.
		p.estimate, calls = max(p.estimate, min(p.reached/2, 2*admitted/elapsed)), calls/4
	}
	p.climb = 0.7 * calls / p.estimate
	if p.estimate > 0.8*p.peak && !p.wasStarting {
		// A client that is not losing ground to others has no need to probe often, however slow it is.
		calls = max(calls, probeEvery)
		p.climb = min(0.7*calls/p.estimate, 3)
	}
	calls = min(calls, 2*p.last.admittedSince(p.first))
	p.plateau = max(calls/p.estimate, 4*p.rtt, min(3*pause, longestSpacing))
	p.next = now + max(1/p.rate(), pause)
}
