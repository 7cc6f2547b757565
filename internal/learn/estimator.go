package learn

import (
	"math"
	"time"

	"github.com/steady/steady/internal/quota"
)

const (
	// probeAfter is the longest that headers can keep every call back.
	probeAfter seconds = 90
	// longestSpacing bounds the delay of a call for which the quota has room.
	longestSpacing seconds = 10
)

// Estimator follows one count that a server states, such as the requests or the tokens that remain.
//
// It works on the supply: a reading's count, plus all that had been sent by then. Whatever the server's
// algorithm, a client that is alone on a quota sees a supply that never falls, and can spend
//
//	level = supply + refill × (age of the reading) − sent
//
// A supply that does fall shows competing clients. While calls queue they are spaced out, by the longer of
//
//	period / top × (1 − (remaining/top)⁴)    an even pace, which a sliding window needs to be used in full
//	period × 8^−level                        so that the last few units are probes that bring fresh readings
//
// and so finding out what has come back costs no refusal. A call also goes if the [turnover] has room for it.
//
// The zero value knows nothing, and holds nobody back.
type Estimator struct {
	clock
	log    sendLog
	unit   float64 // the cost of a usual call
	known  bool
	before float64 // all that had been sent when it last forgot the count

	limit float64 // as stated
	top   float64 // the highest level that the count is known to reach

	sure      float64 // the supply that readings have proved
	granted   float64 // the supply that a reset is taken to have brought, until a reading tells
	floor     float64 // the least that the supply was at the newest reading
	remaining float64 // the newest reading's count
	newest    Mark    // of the call that brought it
	heardAt   seconds
	spilled   float64 // all the refill that has found the quota full
	shortAt   seconds // when a call last found too little

	refill   refill
	reset    reset
	crowd    crowd
	stale    staleness
	turnover turnover
	failures failures
}

// Known reports whether a count is being followed.
func (e *Estimator) Known(at time.Time) bool {
	if e.known && e.read(at) > max(e.heardAt, e.log.last)+memory {
		e.forget()
	}
	return e.known
}

func (e *Estimator) forget() {
	*e = Estimator{clock: e.clock, log: e.log, unit: e.unit, before: e.log.total}
}

// due is when the reset is. Calls that were sent since the newest reading put off that of a bucket. If the
// one call that tries a reset hangs, another is due.
func (e *Estimator) due() seconds {
	if rate := e.refill.known(); rate > 0 && e.log.last > e.newest.at+jitter {
		return max(e.reset.due(), e.log.last+e.unit/rate)
	}
	if s := &e.reset; s.checking && !s.fresh && !s.whole && e.crowd.latency > 0 {
		return min(s.due(), s.gainedAt+max(slowestRefusal, roundTrips*e.crowd.latency))
	}
	return e.reset.due()
}

// level is what can be spent now. It first takes in a reset that has come due.
func (e *Estimator) level(now seconds) float64 {
	if now >= e.due() {
		e.granted = e.log.total + e.reset.grant(now, e.refill.rate() == 0 && e.crowd.others(now) < e.top/4, e.top, e.unit)
		if e.refill.rate() == 0 {
			e.refill.restart(0, 0) // a slope across a reset shows no refill
			e.setPace(now)
		}
	}
	projected := e.floor + e.refill.rate()*max(0, now-e.newest.at-jitter) - (e.spilled - e.newest.spilled)
	if over := projected - e.log.total - e.top; over > 0 {
		e.spilled, projected = e.spilled+over, projected-over
	}
	return max(e.sure, e.granted, projected) - e.log.total + e.stale.overdraft()*e.unit
}

// Wait is how long to wait before asking again whether need can be spent. It is 0 if it can be now.
func (e *Estimator) Wait(at time.Time, need float64) time.Duration {
	if !e.Known(at) {
		return 0
	}
	now := e.read(at)
	wait := min(e.wait(now, need), e.probeAt()-now)
	// A count that comes back whole has nothing to give before then. Among other clients the readings share it
	// out more fairly, if they come in time.
	if wait > 0 && !e.reset.whole && (!e.crowd.contested(now, 0, e.unit) || e.crowd.latency > e.turnover.least) {
		wait = min(wait, e.turnover.wait(now, e.log.total+need))
	}
	return duration(wait)
}

func (e *Estimator) probeAt() seconds { return max(e.heardAt, e.log.last) + probeAfter }

func (e *Estimator) wait(now seconds, need float64) seconds {
	level, need := e.level(now), min(need, e.top)
	untilReset := e.due() - now
	if short := need - level; short > 1e-6 {
		e.shortAt = now
		return min(short/e.refill.rate()+1e-6, untilReset)
	}
	if e.stale.overdraft() > 0 {
		return 0
	}
	wait := max(e.spacing(now, level, need), e.reset.probeWait(now))
	if e.crowd.contested(now, level-need, e.unit) {
		// The refill may lift the level above the contested part before the pace lets the call go.
		wait = max(wait, min(e.crowd.wait(now), (e.crowd.others(now)-level+2*need)/e.refill.rate()))
	}
	return min(wait, untilReset)
}

// spacing is the wait of a call for which there is room. It applies only after calls have found too little, and
// only to a count that is not known to be a bucket or to come back whole, and that the last call did not find unused.
func (e *Estimator) spacing(now seconds, level, need float64) seconds {
	unused := level >= e.top || e.limit > 0 && e.remaining+e.unit >= e.limit
	if e.refill.known() > 0 || e.failures.spareTurn || e.reset.fresh || e.reset.whole || unused || now > e.shortAt+2*e.reset.horizon+longestSpacing {
		return 0
	}
	period := e.reset.statedPeriod()
	even := trusted * (1 - math.Pow(e.remaining/e.top, 4)) * e.unit * period / e.top
	gap := min(max(even, period*math.Pow(8, -(level-need)/e.unit-0.5)), longestSpacing)
	wait := min(e.log.last+gap-now, e.unit/4/e.refill.rate())
	if wait > 0 && level < e.top/4 {
		e.shortAt = now
	}
	return wait
}

// Spend records a call that is being sent. queued says that it has waited.
func (e *Estimator) Spend(at time.Time, cost float64, queued bool) Mark {
	now := e.read(at)
	m := Mark{at: now, cost: cost, held: queued}
	if e.unit == 0 {
		e.unit = max(cost, 1)
	}
	if e.Known(at) {
		m.probe = now >= e.probeAt()-1e-3 && e.wait(now, cost) > 0
		m.counted = !m.probe && e.newest.batch != nil && (e.sure-e.log.total >= cost || e.refill.known() > 0 && !e.reset.fresh)
		if e.crowd.contested(now, e.level(now)-cost, e.unit) {
			e.crowd.lastAt, e.crowd.lastCost = now, cost
		}
		m.leads = e.reset.fresh
		e.reset.spend(now, e.log.total, queued)
	}
	e.failures.spareTurn = false
	e.unit += (max(cost, 1) - e.unit) / 16
	m.batch, m.spilled = e.log.add(now, cost), e.spilled
	m.back = e.turnover.spend(now, e.log.total)
	return m
}

// Refund undoes the Spend of a call that did not leave after all.
func (e *Estimator) Refund(m Mark) {
	if m.batch != nil {
		e.log.adjust(-m.cost)
	}
}

// Observe takes in the reading that the call marked m brought back, and how that call fared. Refused means
// that this count is the reason. pause is the wait that came with a refusal.
func (e *Estimator) Observe(at time.Time, m Mark, stated *quota.Reading, outcome Outcome, pause time.Duration) {
	r := new(quota.Reading)
	if *r = *stated; !r.At.IsZero() { // however exact an instant is, it is counted from a Date of whole seconds
		r.Grain, r.Reset = time.Second, (r.Reset + time.Second - 1).Truncate(time.Second)
	}
	if m.batch == nil && e.Stale() && e.reset.checking { // calls have gone uncounted since the count fell silent
		e.forget()
	}
	now, first := e.read(at), !e.Known(at)
	e.unit = max(e.unit, 1)
	e.level(now)
	e.known, e.heardAt = true, now
	e.stale.observe(m, r.Remaining, outcome, first, r.Remaining < 2*e.unit, r.Remaining < 1 && e.refill.known() == 0)
	if outcome == Passed && m.probe {
		first, e.reset = true, reset{whole: r.Remaining+m.cost >= e.top} // what it was waiting for was not true
	}
	unmarked := m.batch == nil
	if unmarked {
		if e.newest.batch != nil && !first {
			return
		}
		m = Mark{at: now, spilled: e.spilled}
	} else {
		// Readings with no mark were taken to be of the moment at which they came, which this one shows was too late.
		// A window's count only falls, so its lowest reading stands whenever it came.
		first = first || e.newest.batch == nil && m.at < e.newest.at && e.Refills()
		e.turnover.observe(m, r.Remaining+m.batch.after, e.top, outcome)
		if outcome == Passed {
			e.crowd.latency += (now - m.at - e.crowd.latency) / 8
		}
	}
	if m.at < max(e.newest.at-jitter, e.reset.grantedAt) && !first && outcome != Refused {
		return // a later call has told more
	}

	// The supply lies between least and most, whichever of the calls around this one arrived first.
	least, most := r.Remaining+e.before, r.Remaining+e.before
	if !unmarked {
		least, most = r.Remaining+m.batch.before+m.cost, r.Remaining+m.batch.after
	}
	if first {
		e.sure, e.floor, e.newest, e.reset.gainedAt = least, least, m, m.at
		e.refill.restart(m.at, least)
	}
	e.resize(r)
	if r.Reset != quota.NoReset && !unmarked {
		e.refill.infer(now, e.top-r.Remaining, r.Reset.Seconds(), r.Grain.Seconds(), now-m.at)
	}
	supply := min(max(e.sure, least), most)
	ownFault := e.newest.batch != nil && e.failures.observe(now, e.newest.at, e.reset.horizon, most < e.sure-e.unit/2 || outcome == Refused)
	if ownFault {
		e.sure = supply // its fall shows no other client
	}
	if unmarked {
		supply = min(least, e.floor+e.refill.rate()*(now-e.newest.at))
		least, most = supply, supply
		e.refill.restart(now, supply)
	} else {
		e.crowd.observe(now, e.shortfall(m, least, most), e.top, e.reset.horizon)
		e.refill.observe(m.at, supply, most, e.top-r.Remaining <= most-least+e.unit, e.top, e.unit, e.reset.horizon)
	}
	early := e.reset.observe(now, m, r, supply-e.sure >= e.unit/2 && outcome != Refused, e.top, e.refill.known())
	if outcome == Refused {
		taken := m.leads && e.reset.isSure()
		e.reset.refuse(now, m, r, pause.Seconds(), early)
		// A count that almost had room shows a cost that was guessed too low, and no other client.
		if (m.counted || taken) && !ownFault && r.Remaining < trusted*m.cost || e.crowd.contested(now, 0, e.unit) {
			e.crowd.refuse(now, m.at, e.top, e.unit)
		}
		e.refill.disprove(now)
		e.refill.restart(m.at, supply)
	}
	if m.at > e.newest.at+jitter || unmarked {
		e.floor = least
	}
	e.floor = min(max(e.floor, least), most)
	if m.at >= e.newest.at {
		e.newest = m
		e.log.settle(m.at)
	}
	if !e.reset.checking || outcome == Refused && !e.reset.fresh {
		e.granted = 0
	}
	e.sure, e.remaining = supply, r.Remaining
	e.turnover.expect(r, e.reset.statedPeriod())
	e.crowd.judgeReadings(now, e.top, e.unit, e.reset.statedPeriod(), e.Refills())
	e.setPace(now)
}

// setPace sets the crowd's pace from the newest reading, unless that is of a window which has since ended.
func (e *Estimator) setPace(now seconds) {
	if e.reset.fresh && e.refill.rate() == 0 {
		e.crowd.setPace(now, e.top/2, e.unit, e.reset.period())
		return
	}
	e.crowd.setPace(now, e.remaining, e.unit, e.reset.left(now))
	if e.refill.known() > 0 && e.unit > 1 {
		e.crowd.keepReserve((e.remaining + e.unit) / (e.top + e.unit))
	}
}

// Missed records a success that said nothing of this count. Some servers state a count only while it is low, so
// after a reset no reading may come to wait for.
func (e *Estimator) Missed(m Mark) {
	if e.known && m.batch != nil {
		e.stale.missed(m.probe || e.reset.checking && m.at >= e.reset.gainedAt)
	}
}

// resize follows the stated limit, and the depth that a reading shows, which can be far less.
func (e *Estimator) resize(r *quota.Reading) {
	if r.Limit != e.limit && r.Limit > 0 && e.limit > 0 {
		e.top *= r.Limit / e.limit
		e.refill = refill{}
	}
	e.limit = r.Limit
	depth := r.Remaining + 1
	if r.Shape == quota.Bucket {
		e.refill.stated = r.Rate()
		depth = max(depth, r.Remaining+r.Rate()*(r.Reset-r.Grain).Seconds())
		if r.Reset == quota.NoReset {
			depth = r.Limit
		}
	}
	if r.Limit >= r.Remaining && r.Limit > 0 {
		depth = min(depth, r.Limit)
	}
	e.top = max(e.top, depth)
}

// shortfall is how much others have spent since the newest reading, for certain. It is negative if more has
// come back than a bucket's stated rate explains, so that errors in the costs cancel out.
func (e *Estimator) shortfall(m Mark, least, most float64) float64 {
	expected, gain := e.sure, e.refill.known()*max(0, m.at-e.newest.at)
	if e.refill.known() == 0 && e.newest.batch == nil {
		return 0 // calls that have no marks were still on their way
	} else if e.refill.known() == 0 {
		return max(0, expected-most)
	}
	expected = e.crowd.expected + gain
	e.crowd.expected = min(max(expected, least), most+e.unit)
	if e.remaining+gain+most-least+e.unit >= e.top || expected == gain {
		e.crowd.expected = least // it may have been full, and gained nothing
		return 0
	}
	return expected - e.crowd.expected
}
