package learn

import (
	"cmp"
	"math"

	"github.com/steady/steady/internal/quota"
)

// crowdMemory is how long a client goes on expecting strangers after the last sign of one.
const crowdMemory seconds = 120

// gauge follows one quota that the headers state.
type gauge struct {
	name     string
	weighted bool  // a call spends an unknown number of units
	born     int64 // the sends made before it began
	shape    quota.Shape
	limit    float64
	fullest  float64 // the most seen to remain under this limit
	newest   point
	informed int64 // the sends made before it had a reading of a call that it saw leave

	tank   tank
	bucket bucket
	window window
	judge  shapeJudge
	charge charge
	trust  trust

	latency      seconds
	crowdedUntil seconds
}

// point is the count at one send.
type point struct {
	seq                 int64
	sent                seconds
	remaining, refilled float64
}

func (g *gauge) perCall() float64 {
	if g.weighted {
		return max(1, g.charge.mean())
	}
	return min(max(1, g.charge.proven()), maxCharge)
}

// advance brings the tank up to now, when sends calls have been sent.
func (g *gauge) advance(now seconds, sends int64) {
	if g.shape == quota.Bucket {
		g.bucket.advance(&g.tank, now)
	} else if g.window.advance(&g.tank, now) {
		g.newest = point{seq: sends, sent: now, remaining: g.tank.size, refilled: g.tank.refilled}
	}
}

// spare is how far the tank is above the least from which a call may go.
func (g *gauge) spare(now seconds) float64 {
	charge := g.perCall()
	level := g.tank.level() - 1
	switch {
	case g.shape == quota.Window:
		return level
	case g.weighted:
		return level - weightedReserve(g.tank.size)
	case now < g.crowdedUntil:
		return level - g.bucket.sharedReserve(g.tank.size, charge, g.latency)
	}
	return level - g.bucket.loneReserve(g.tank.size)
}

// wait is the time until a call may go behind ahead others.
func (g *gauge) wait(now seconds, ahead float64) seconds {
	short := ahead*g.perCall() - g.spare(now)
	switch {
	case g.trust.muted:
		return 0
	case short <= 1e-9 && g.shape == quota.Window:
		return g.window.pacedWait(now)
	case short <= 1e-9:
		return g.bucket.nextPaced - now
	case g.shape == quota.Window:
		return g.window.end.to - now + math.Floor(short/(g.tank.size+1))*g.window.period
	}
	return short / g.bucket.rate
}

func (g *gauge) spend(now seconds, queued bool) {
	charge := g.perCall()
	switch {
	case g.weighted || now >= g.crowdedUntil:
	case g.shape == quota.Window:
		g.window.pace(now, g.tank.level(), charge)
	case queued:
		g.bucket.pace(now, g.spare(now), charge, g.latency)
	}
	g.tank.spend(charge)
}

// callRate is the calls a second that this client can keep up.
func (g *gauge) callRate() float64 {
	if g.shape == quota.Window {
		return cmp.Or(g.limit, g.tank.size) / g.window.period / g.perCall()
	}
	return g.bucket.rate / g.perCall()
}

// begin starts the gauge from its first reading.
func (g *gauge) begin(s *sample, shape quota.Shape) {
	g.shape, g.limit, g.fullest, g.charge, g.newest = shape, s.Limit, max(g.fullest, s.Remaining), charge{}, point{}
	g.tank.size = g.fullest + 1
	g.tank.set(s.Remaining - s.later)
	if shape == quota.Bucket {
		g.bucket.at = s.arrived
		g.bucket.learn(&g.tank, s, g.fullest)
	} else {
		g.bucket, g.window = bucket{}, window{}
		g.window.restart(s, g.window.endOf(s))
		g.window.opened = math.Inf(-1) // calls still in flight belong to it too
	}
}

func (g *gauge) observe(s *sample) {
	newest := s.seq > g.newest.seq
	latest := newest || g.newest.seq == 0 // readings of unknown age serve until there is a better
	if latest {
		if shape := g.judge.judge(s, g.shape, g.tank.size); shape != g.shape {
			g.begin(s, shape)
		}
	}
	if s.Limit != g.limit {
		if !latest {
			return
		}
		g.limit, g.fullest, g.tank.size, g.newest = s.Limit, s.Remaining, s.Remaining+1, point{}
		g.bucket.shown = 0
	}
	if g.shape == quota.Window && !g.inWindow(s, newest) {
		return
	}
	g.fullest = max(g.fullest, s.Remaining)
	if grown := g.fullest + 1 - g.tank.size; grown > 0 {
		g.tank.size += grown
		g.tank.counted += grown
	}
	g.tank.limitTo(s)
	if latest && g.shape == quota.Bucket {
		g.bucket.learn(&g.tank, s, g.fullest)
	}
	if newest {
		g.measureCharge(s)
	}
	if s.refused && s.seq > 0 {
		g.charge.refused()
	}
	if newest {
		g.tank.anchor(s, g.perCall())
	} else if latest {
		g.tank.told = min(g.tank.told, s.Remaining-s.later+g.bucket.rate*(s.arrived-s.sent))
	}
}

// inWindow places s in the current window, or moves on to the window of s, or returns false.
func (g *gauge) inWindow(s *sample, newest bool) bool {
	w := &g.window
	if s.Reset == quota.NoReset || s.sent < w.opened || s.seq == 0 && w.opened > 0 {
		return false
	}
	end, guessed := w.endOf(s), w.end.from == 0
	rose := newest && g.newest.seq > 0 && s.roseFrom(g.newest.remaining, g.tank.size)
	switch {
	case !rose && w.place(end):
	case guessed:
		w.end = end
	case !newest && g.newest.seq > 0:
		return false
	default:
		w.restart(s, end)
		g.newest = point{}
		g.tank.set(s.Remaining - s.later)
	}
	return true
}

// measureCharge compares s with the newest reading before it, and takes that one's place.
func (g *gauge) measureCharge(s *sample) {
	last := g.newest
	g.informed = cmp.Or(g.informed, s.seq+int64(s.later))
	g.newest = point{s.seq, s.sent, s.Remaining, s.refilled}
	if last.seq == 0 {
		return
	}
	drained, sends := last.remaining-s.Remaining+s.refilled-last.refilled, float64(s.seq-last.seq)
	brim := g.tank.size
	if g.shape == quota.Bucket { // so near the top, some of the refill may have overflowed
		brim *= 0.99
	}
	if full := s.Remaining+1 >= brim; full && !g.weighted {
		drained = min(drained, sends) // whoever else is there, they take nothing from us
	}
	g.charge.add(drained, sends, s.near, s.sent-last.sent, g.latency)
	switch proven := g.charge.proven(); {
	case g.weighted:
	case g.shape == quota.Bucket && g.bucket.correct(proven):
		g.charge = charge{}
	case proven > 1:
		g.crowdedUntil = s.arrived + crowdMemory
	}
}

// differs reports whether s shows much more left than this quota can have.
func (g *gauge) differs(s *sample) bool {
	if s.seq <= g.newest.seq || g.newest.seq == 0 || g.weighted || g.shape == quota.Window && s.arrived > g.window.end.from-1 {
		return false
	}
	most := g.newest.remaining + s.near
	if g.shape == quota.Bucket {
		most += g.bucket.rate * (s.arrived - g.newest.sent)
	}
	return s.Remaining > most+max(3, g.tank.size/10)
}
