package learn

import (
	"cmp"
	"math"
)

const (
	// enough is how many admitted calls make a measurement that the next need not build on.
	enough = 10
	// A stray refusal replaces a mark that is this old, in case it turns out to be a quota's.
	staleMark seconds = 3
	// deepestCut is the least share of an estimate that one refusal leaves. A slow replica measures
	// few calls, and would otherwise lose most of its rate whenever a fast one overshot.
	deepestCut = 0.85
	// It takes sends to climb the curve, so a replica that is pushed below one call a second would stay
	// there. While its measurements sink, which a lone client's do not, each second of them adds lift.
	sinking, lift = 0.95, 0.006
	// longestHold bounds the rest between tries at a server that refuses everything.
	longestHold seconds = 8
	// catchUp lets a fast pace make up for timers that fire late.
	catchUp seconds = 0.01
	// pacerMemory is how long an estimate outlives the last call that it held back.
	pacerMemory seconds = 300
)

// pacer learns a rate from refusals alone. At each refusal the server's allowance is empty, so what
// it admitted between two of them is what it refilled in that time. The pacer spaces calls along a
// curve that starts from that rate. Only calls that had to wait climb it, so that an idle client does
// not grow bold.
type pacer struct {
	alert   bool // there has been a refusal
	curve   curve
	next    seconds // the earliest time for a send
	held    bool    // a call has had to wait for next
	lastUse seconds
	idle    seconds // the sum of the time in which a call could have gone, and none came

	// The measurement runs from base to last. The calls that were on their way when a refusal came
	// back are of its burst: if they are refused too, that corrects its measurement.
	base, last     mark
	refused        float64 // between the two
	curveBefore    curve   // as the burst began
	admittedBefore float64
	refusedBefore  float64
	shutSince      seconds // the last burst before which something was admitted

	strays  strays
	excused float64 // refusals since last that were taken for strays
}

// mark is a moment at which the server's allowance was empty.
type mark struct {
	sends    int64
	at, idle seconds
}

// refusal is a call that was turned away for no reason that the headers give.
type refusal struct {
	seq              int64
	empty            mark // the sends so far, and the time of the last, or the end of the stated pause
	now, took, pause seconds
}

// pacing reports whether there is an estimate in force.
func (p *pacer) pacing(now seconds) bool { return p.curve.estimate > 0 && now <= p.lastUse+pacerMemory }

// wait is the time until a call may go.
func (p *pacer) wait(now seconds, queued bool) seconds {
	if now > p.lastUse+pacerMemory {
		*p = pacer{}
	}
	// With no estimate, only a queue that has already formed is paced, or calls to a shut door.
	if !p.alert || p.curve.estimate == 0 && !queued && !p.shut() {
		return 0
	}
	p.held = p.held || p.next > now
	return p.next - now
}

func (p *pacer) spend(now seconds) {
	if !p.alert {
		return
	}
	due := now
	if p.held {
		due, p.lastUse = max(p.next, now-catchUp), now
		p.curve.climb()
	}
	p.idle += max(0, due-p.next)
	p.next = due + 1/p.curve.rate()
	p.held = p.next <= now
}

// ease makes sure that a queue which is let go at m leaves gradually.
func (p *pacer) ease(m mark) {
	if !p.alert {
		*p = pacer{alert: true, base: m, last: m, next: m.at, lastUse: m.at, shutSince: m.at}
	}
}

// refuse records r, and reports whether it is the first of its burst.
func (p *pacer) refuse(r refusal) (first bool) {
	if !p.alert {
		p.ease(r.empty)
		p.strays.add(r.seq, r.empty.sends)
		return true
	}
	if r.seq <= p.base.sends {
		return false
	}
	begins, dense := p.strays.add(r.seq, r.empty.sends)
	first = r.seq > p.last.sends
	unproven := p.curve.estimate == 0 && r.pause == 0
	if first && !dense && !p.shut() && (unproven || p.strays.expected(r.pause, r.now)) {
		p.excuse(r, begins)
		return false
	}
	if first {
		p.beginBurst(r.empty)
	}
	p.refused++
	p.lastUse, p.next = r.now, p.last.at
	p.curve = p.curveBefore
	p.curve.climbed = 0
	if p.shut() {
		// That tells nothing of the rate. Knock ever less often, unless the server has said when.
		if r.pause == 0 {
			p.next = r.now + min(max(p.last.at-p.shutSince, 1/p.curve.rate()), longestHold)
		}
		return first
	}
	p.slowDown(r)
	if r.pause <= longestStray && p.strays.accuse(p.curve.estimate, r.now) {
		p.base, p.refused, p.curve = p.last, 0, rampFrom(p.curve.estimate)
	}
	return first
}

// excuse takes r for a stray, which slows nobody down.
func (p *pacer) excuse(r refusal, beginsRun bool) {
	p.lastUse = r.now
	p.excused++
	if beginsRun && p.curve.estimate == 0 && r.now > p.last.at+staleMark {
		p.last = mark{sends: r.empty.sends, at: r.now, idle: p.idle}
		p.base, p.shutSince, p.refused, p.excused = p.last, r.now, 0, 0
	}
}

func (p *pacer) admitted() float64 { return float64(p.last.sends-p.base.sends) - p.refused }

// shut reports whether nothing passed between the last two bursts.
func (p *pacer) shut() bool { return p.refused > 0 && p.admitted() <= p.admittedBefore }

// beginBurst extends the measurement to m, or starts a new one if the last was enough.
func (p *pacer) beginBurst(m mark) {
	if !p.shut() {
		p.shutSince = p.last.at
	}
	if p.admitted() >= enough {
		p.base, p.refused = p.last, 0
	}
	p.curveBefore, p.admittedBefore = p.curve, p.admitted()
	p.last, p.last.idle = m, p.idle
	p.refusedBefore = p.refused
	p.refused, p.excused = p.refused+p.excused, 0
}

func (p *pacer) slowDown(r refusal) {
	const instant seconds = 1e-3
	// A stated pause is rounded up, and the server may not have banked all of it.
	elapsed := max(p.last.at-p.base.at, instant)
	elapsed -= min(r.pause/2, 0.5, elapsed/5)
	// Nor is it known whether it banked our idle time, so that leaves a range.
	busy := max(elapsed-(p.last.idle-p.base.idle), instant)
	measured := min(max(cmp.Or(p.curve.estimate, firstRate), p.admitted()/elapsed), p.admitted()/busy)
	estimate := max(measured, p.curveBefore.estimate*math.Pow(deepestCut, p.refused-p.refusedBefore))
	if measured < sinking*p.curveBefore.measured {
		estimate += lift * max(0, 1-estimate) * min(busy, 60)
	}

	p.curve = p.curveBefore.next(estimate, p.admitted(), r.took, r.pause)
	p.curve.measured = measured
	if r.pause == 0 {
		p.next += 1 / p.curve.rate()
	}
	if p.last.sends > r.seq { // hear how the rest of the burst fared
		p.next = max(p.next, r.now+min(r.took, 0.25))
	}
}
