// Package congestion finds a cap on calls in flight for a server that never refuses, but queues work until
// every answer comes too late. It reads no clock and has no lock.
//
// It does nothing until calls time out while even the quickest answers are slow. As in CoDel, the quickest
// answer is what shows a queue: a queue delays every call, and a server that is only uneven does not. For the
// same reason, a call that times out though a later one was answered quickly met no queue. Where that is the usual
// end, as for long polls or one slow tenant, a spell with no quick answer shows nothing.
//
// It then holds the queue at the server to a target delay. Once a round, by Little's law,
//
//	cap ← cap × (1 + (target − delay) / mean latency)
//
// where delay is the round's quickest answer less the quickest ever seen. As in BBR, the cap is tested: if
// halving it does not make answers quicker, there was no queue, and the server is slow for its own reasons.
package congestion

import (
	"cmp"
	"math"
	"time"
)

const (
	// targetShare is the part of a call's spare time that it may spend in the server's queue. Some queue keeps
	// the server busy, and the rest of the time is left for answers that are slower than most.
	targetShare = 1.0 / 6
	// firstCap is small, so that the server can work off the calls that were abandoned.
	firstCap = 8
	// trialCap is so small that a server which is still slow under it is not slow because of this client.
	trialCap = 2
	// firstEvidence is how many timeouts since the last quick answer show a queue. Each false alarm doubles
	// it, up to mostDoublings times.
	firstEvidence, mostDoublings = 8, 5
	// roundSize is enough answers for the quickest of them to have had little work of its own.
	roundSize = 16
	// calmTimeouts is for how many timeouts' length a cap must hold nobody back before it is lifted.
	calmTimeouts = 4
	// mostLead bounds the lead of timeouts over quick answers, and the reverse, so that old results are outvoted.
	mostLead = 16
)

// Controller is the cap of one host or endpoint. Its zero value has none.
type Controller struct {
	base    time.Duration // the quickest answer; zero until there has been one
	mean    float64       // of recent answers, in nanoseconds
	timeout time.Duration // how long callers give the server
	lead    int           // timeouts of calls that met no queue, less quick answers

	// The evidence since the last quick answer.
	lastQuick   time.Time
	quickSent   time.Time // when the latest call to get one was sent
	latest      answer    // to the last call sent that has one
	timeouts    int
	falseAlarms int

	cap      float64 // zero for none
	inFlight int
	sends    uint64
	lastSend time.Time
	givenUp  Ticket    // calls up to this one have lost their places
	lastHeld time.Time // when the cap last made a call wait
	rounds   int       // in which it did
	round    round
	probing  bool // the cap doubles until a queue shows, as in TCP's slow start
	drained  bool // the last round had an answer, though a slow one, so any backlog is nearly gone
	before   trial
}

type answer struct {
	sent        time.Time
	took, usual time.Duration
}

// round is the results of the calls that were sent under the present cap.
type round struct {
	firstSend uint64
	results   int
	quickest  time.Duration // zero if there has been no answer
	held      bool
}

// trial is the state from which the cap began to fall.
type trial struct {
	cap      float64
	quickest time.Duration
}

// A Ticket is a call's place in the order of sending. Zero is a call that was sent with no cap in force.
type Ticket uint64

// Cap is the most calls that may be in flight, or 0 for any number.
func (c *Controller) Cap() int { return int(math.Ceil(c.cap)) }

// InFlight counts the calls that were sent under a cap and have no answer yet.
func (c *Controller) InFlight() int { return c.inFlight }

// Gap is about how often a place comes free under the cap.
func (c *Controller) Gap() time.Duration { return time.Duration(c.mean / max(1, c.cap)) }

// Wait returns 0 if a call may go, and otherwise the longest that it can be until one may. Calls that hang with no
// deadline would keep every place, so they lose them when other callers would have given up.
func (c *Controller) Wait(now time.Time) time.Duration {
	if c.liftIfCalm(now); c.cap == 0 || c.inFlight < c.Cap() {
		return 0
	}
	c.round.held, c.lastHeld = true, now
	if left := c.timeout - now.Sub(c.lastSend); left > 0 {
		return left
	}
	c.inFlight, c.givenUp = 0, Ticket(c.sends)
	return 0
}

// Send takes a place, which Release gives back.
func (c *Controller) Send(now time.Time) Ticket {
	c.inFlight++
	c.sends++
	c.lastSend = now
	return Ticket(c.sends)
}

// Release gives back the place of a call that has ended, or has its headers.
func (c *Controller) Release(t Ticket) {
	if t > c.givenUp {
		c.inFlight--
	}
}

// Answered records a good answer that took this long. usual is what such a call takes with no queue, or zero.
func (c *Controller) Answered(now time.Time, t Ticket, took, usual time.Duration) {
	took = max(1, took)
	if c.base == 0 {
		c.base, c.mean = took, float64(took)
	}
	c.base = min(c.base, took)
	c.mean += (float64(took) - c.mean) / roundSize
	sent := now.Add(-took)
	if !sent.Before(c.latest.sent) {
		c.latest = answer{sent, took, usual}
	}
	if !c.IsSlow(took) {
		c.lastQuick, c.timeouts, c.lead = now, 0, max(c.lead-1, -mostLead)
		if sent.After(c.quickSent) {
			c.quickSent = sent
		}
	}
	c.count(now, t, took)
}

// QuickSince reports whether an answer has come at the usual speed since t.
func (c *Controller) QuickSince(t time.Time) bool { return c.lastQuick.After(t) }

// Overtaken reports whether a call that was sent at t met no queue, since a later one has been answered quickly.
// The calls of a burst reach the server in any order, so the other must be later by a round trip.
func (c *Controller) Overtaken(t time.Time) bool { return c.quickSent.After(t.Add(c.base)) }

// LateAnyway reports whether calls usually time out even when they meet no queue, so that no cap would help them.
func (c *Controller) LateAnyway() bool { return c.lead > 0 }

// Timeout is how long the calls that timed out had given the server, or zero if none has.
func (c *Controller) Timeout() time.Duration { return c.timeout }

// IsSlow reports whether an answer that took this long may have met a queue.
func (c *Controller) IsSlow(took time.Duration) bool { return took >= c.slow() }

// slow is the latency that has used half of a call's spare time. Before any timeout, it is twice the best.
func (c *Controller) slow() time.Duration {
	if c.timeout == 0 {
		return 2 * c.base
	}
	return (c.base + c.timeout) / 2
}

// TimedOut records a call that was given up after the server had had it for this long. Unless mayCap, it
// is only evidence.
func (c *Controller) TimedOut(now time.Time, t Ticket, after time.Duration, mayCap bool) {
	unqueued := c.Overtaken(now.Add(-after))
	if unqueued {
		c.lead = min(c.lead+1, mostLead)
	}
	if c.cap > 0 && c.LateAnyway() {
		c.lift()
	}
	if c.cap > 0 {
		if c.round.quickest == 0 {
			c.lastHeld = now // a server with a backlog is not calm, even if a breaker keeps calls from the cap
		}
		c.count(now, t, 0)
		return
	}
	if c.timeouts == 0 || after > c.timeout {
		c.timeout = max(after, c.base)
	}
	if unqueued || c.LateAnyway() {
		return
	}
	c.timeouts++
	queued := c.grewSlow() && now.Sub(c.lastQuick) >= c.timeout/4<<c.falseAlarms
	if mayCap && queued && c.timeouts >= firstEvidence<<c.falseAlarms {
		c.lastHeld, c.rounds, c.probing, c.drained, c.before = now, 0, true, false, trial{}
		c.setCap(firstCap)
	}
}

// grewSlow reports whether the last call to be answered had used half of its spare time. A server that goes from
// its usual answers to none is down or hung, and that is the breaker's business. The last answers to arrive are
// then the slowest kind, which is why the order of sending decides.
func (c *Controller) grewSlow() bool {
	usual := max(c.base, c.latest.usual)
	return usual < c.timeout && c.latest.took >= (usual+c.timeout)/2
}

// count adds a result to the round. A timeout took zero.
func (c *Controller) count(now time.Time, t Ticket, took time.Duration) {
	r := &c.round
	if c.liftIfCalm(now); c.cap == 0 || uint64(t) < r.firstSend {
		return
	}
	if took > 0 && (r.quickest == 0 || took < r.quickest) {
		r.quickest = took
	}
	if r.results++; r.results >= min(max(c.Cap(), trialCap), roundSize) {
		c.adjust()
	}
}

func (c *Controller) adjust() {
	quickest := c.round.quickest
	delay, target := float64(quickest-c.base), targetShare*float64(c.timeout-c.base)
	step := 1 + (target-delay)/c.mean
	if c.round.held {
		c.rounds++
	}
	switch {
	case quickest == 0 || quickest >= c.slow():
		c.drain()
		return
	case delay > target:
		c.cut(step)
	case !c.round.held:
		c.before = trial{}
		c.setCap(c.cap)
	default:
		if c.probing = c.probing && delay < target/2; c.probing {
			step = max(step, 2)
		}
		c.before = trial{}
		c.setCap(c.cap * min(step, 4))
	}
	c.drained = false
}

// drain follows a round with no quick answer. Rounds with none at all mean that the server is still working
// off its backlog. Once it answers, the next round must be quick, or there was no queue.
func (c *Controller) drain() {
	quickest := c.round.quickest
	c.probing, c.before = true, trial{}
	switch {
	case c.drained && c.cap <= trialCap:
		c.base = cmp.Or(quickest, c.timeout) // quicker answers will bring it down
		c.lift()
	case quickest > 0:
		c.drained = true
		c.setCap(min(c.cap, trialCap))
	default:
		c.setCap(max(c.cap/2, min(c.cap, trialCap)))
	}
}

func (c *Controller) cut(step float64) {
	const quicker = 0.8 // a halved queue would show more than this
	quickest, before := c.round.quickest, c.before
	switch {
	case before.cap == 0 || float64(quickest) < quicker*float64(before.quickest):
		c.before = trial{c.cap, quickest}
	case c.cap <= max(1, before.cap/2):
		c.base, c.probing, c.before = quickest, true, trial{}
		c.setCap(before.cap)
		return
	}
	c.probing = c.probing && c.cap <= firstCap // the end of a backlog says nothing of the size of the server
	c.setCap(c.cap * max(step, 0.5))
}

// setCap begins a round. After a rise, the calls that fill the new places have yet to meet the longer queue.
func (c *Controller) setCap(to float64) {
	c.round = round{firstSend: c.sends + 1}
	if c.cap > 0 && to > c.cap {
		c.round.firstSend += uint64(to)
	}
	c.cap = max(1, to)
}

func (c *Controller) liftIfCalm(now time.Time) {
	if c.cap > 0 && now.Sub(c.lastHeld) > calmTimeouts*c.timeout {
		c.lift()
	}
}

func (c *Controller) lift() {
	if c.falseAlarms = min(c.falseAlarms+1, mostDoublings); c.rounds >= roundSize {
		c.falseAlarms = 0
	}
	c.cap, c.timeouts, c.latest = 0, 0, answer{}
}
