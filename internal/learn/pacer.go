package learn

import "math"

const (
	// After a cut the rate starts at 99% of the estimate: the curve reaches it at this point.
	plateau = 0.215
	// The curve doubles the rate in at most this many sends, or this long if that is more.
	doublingSends         = 150
	doublingTime  seconds = 5
	// enough is how many admitted calls make a measurement that the next one need not build on.
	enough = 8
	// With no estimate, a queue is let out at firstRate, and each send adds rampStep to that.
	firstRate, rampStep = 20, 4
	// stray is the share of refusals below which a client that is not yet pacing does not begin.
	stray = 0.02
	// longestHold bounds the rest between tries at a server that refuses everything.
	longestHold seconds = 8
	// catchUp lets a fast pace make up for timers that fire late.
	catchUp seconds = 0.01
	// pacerMemory is how long an estimate outlives the last call that it held back.
	pacerMemory seconds = 300
)

// pacer learns a rate from refusals alone. At each refusal the server's allowance is empty, so what
// it admitted between two of them is what it refilled. The pacer sends just under that rate, and then
// ever faster along a cubic curve until it is refused again.
//
// The curve advances only with calls that had to wait, so that an idle client does not grow bold.
// It is steep while the estimate rests on few calls, and flat once it rests on many.
type pacer struct {
	alert    bool    // there has been a refusal
	estimate float64 // calls a second; 0 before the first
	doubling float64 // the sends in which the curve doubles the rate
	climbed  float64 // the sends that have had to wait since the last refusal

	next    seconds // the earliest time for a send
	held    bool    // a call has been made to wait for next
	lastUse seconds

	// The measurement runs from base to last. The calls that were on their way when a refusal came
	// back belong with it: if they are refused too, that corrects its measurement and starts no other.
	base, last mark
	refused    float64 // between the two
	idle       seconds // since base: time in which a call could have gone, and none came
	idleAtLast seconds
	before     struct{ estimate, rate, doubling, admitted float64 }
	shutSince  seconds // the last refusal that followed an admission
}

// mark is a moment at which the server's allowance was empty.
type mark struct {
	sends int64
	at    seconds
}

func (p *pacer) rate() float64 {
	if p.estimate == 0 {
		return firstRate + rampStep*p.climbed
	}
	x := p.climbed/p.doubling - plateau
	return p.estimate * (1 + x*x*x)
}

// wait is the time until a call may go. With no estimate, only a queue that has formed is paced.
func (p *pacer) wait(now seconds, queued bool) seconds {
	outgrown := p.estimate > 0 && !queued && p.rate() > 100*p.estimate
	if p.alert && (outgrown || now > p.lastUse+pacerMemory) {
		*p = pacer{}
	}
	if !p.alert || p.estimate == 0 && !queued && p.last.at <= p.shutSince {
		return 0
	}
	p.held = p.held || p.next > now
	return p.next - now
}

func (p *pacer) spend(now seconds) {
	if !p.alert {
		return
	}
	p.idle += max(0, now-p.next)
	if !p.held {
		p.next = max(p.next, now)
	} else {
		p.next = max(p.next, now-catchUp)
		p.lastUse = now
	}
	if p.held || p.next < now {
		p.climbed++
	}
	p.held = p.next < now
	p.next = min(p.next, now) + 1/p.rate()
}

// ease makes sure that a queue which is about to be let go leaves gradually.
func (p *pacer) ease(m mark) {
	if !p.alert {
		*p = pacer{alert: true, base: m, last: m, next: m.at, lastUse: m.at, shutSince: m.at}
	}
}

// refusal is a call that was refused for no reason that the headers give.
type refusal struct {
	seq         int64
	empty       mark // the sends so far, and the time of the last or the end of the stated pause
	now         seconds
	took, pause seconds
}

// refuse records r, and reports whether it is the first of its burst.
func (p *pacer) refuse(r refusal) (first bool) {
	if !p.alert {
		p.ease(r.empty)
		return true
	}
	if r.seq <= p.base.sends {
		return false
	}
	if first = r.seq > p.last.sends; first {
		p.open(r.empty)
	}
	p.refused++
	p.lastUse = r.now
	p.measure(r)
	return first
}

func (p *pacer) admitted() float64 { return float64(p.last.sends-p.base.sends) - p.refused }

// open extends the measurement to m, or starts a new one if the last was enough.
func (p *pacer) open(m mark) {
	if p.admitted() > p.before.admitted {
		p.shutSince = p.last.at
	}
	if p.admitted() >= enough {
		p.base, p.refused, p.idle = p.last, 0, p.idle-p.idleAtLast
	}
	p.before.estimate, p.before.rate, p.before.doubling, p.before.admitted = p.estimate, p.rate(), p.doubling, p.admitted()
	p.last, p.climbed, p.idleAtLast = m, 0, p.idle
}

func (p *pacer) measure(r refusal) {
	admitted, elapsed := p.admitted(), max(p.last.at-p.base.at, 1e-3)
	p.estimate, p.doubling = p.before.estimate, p.before.doubling
	switch {
	case admitted <= p.before.admitted:
		// Nothing passed since the last refusal. That is a shut door and not a rate: knock less often.
		hold := min(max(p.last.at-p.shutSince, 1/p.rate()), longestHold)
		p.next = max(p.last.at, r.now+hold)
		return
	case p.estimate == 0 && r.pause == 0 && p.refused < stray*admitted && p.shutSince == p.base.at:
		p.next = p.last.at
		return
	}
	// Idle time may or may not have been banked by the server, so it leaves a range.
	least, most := admitted/elapsed, admitted/max(elapsed-p.idleAtLast, 1e-3)
	known := p.before.estimate
	if known == 0 {
		known = firstRate
	}
	p.estimate = min(max(known, least), most)

	settled := max(doublingSends, p.estimate*doublingTime*max(1, r.pause))
	p.doubling = max(min(settled, max(4*admitted, p.before.doubling/2)), enough, p.estimate*5*r.took)
	p.next = math.Max(p.last.at, r.now-r.took) + 1/p.rate()
}
