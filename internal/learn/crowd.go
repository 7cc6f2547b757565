package learn

import "math"

// crowd shares a count with competing clients, such as replicas that have the same key. Each of them could
// spend all that it sees, and together they would overdraw it many times over. So as much as the others have
// lately spent is contested, and a call that takes from that part goes at
//
//	pace = remaining / drain time,  drain time = about half of the time to the reset
//
// All see the same readings, so all choose the same pace and get the same share, with no estimate of how many
// they are. A window is spent by its end, and a bucket settles where the paces add up to its refill.
type crowd struct {
	expected float64 // the supply that a bucket's stated rate would have led to
	latency  seconds

	contest fading // what others have spent
	caution fading // the logarithm of a factor on the drain time, which refusals raise
	cutAt   seconds

	pace, burst float64
	debt        float64 // spent ahead of the pace
	debtAt      seconds
}

// fading is an amount that shrinks by a factor of e in each span.
type fading struct {
	amount      float64
	since, span seconds
}

func (f fading) at(now seconds) float64 {
	if f.amount == 0 {
		return 0
	}
	return f.amount * math.Exp((f.since-now)/f.span)
}

func (c *crowd) observe(now seconds, shortfall, top float64, horizon seconds) {
	span := 2*horizon + 30 // longer than a window, so that its next opening is contested too
	c.contest = fading{min(max(0, c.contest.at(now)+shortfall), 2*top), now, span}
}

// refuse records that others took what a call sent at sent had counted on. One round of calls counts once.
func (c *crowd) refuse(now, sent seconds, top float64) {
	if sent <= c.cutAt {
		return
	}
	contest := c.contest.at(now)
	if contest >= top {
		c.caution = fading{min(c.caution.at(now)+0.3, 4), now, c.contest.span * 0.7}
	}
	c.cutAt, c.contest.amount, c.contest.since = now, min(contest+top/2, 2*top), now
}

// contested reports whether a call that would leave the given level must keep to the pace.
func (c *crowd) contested(now seconds, level, unit float64) bool {
	contest := c.contest.at(now)
	return contest > 2*unit && level < contest
}

// setPace applies the law. While many calls remain the drain time is shorter, so that a large quota does not
// hold back a burst for which it has room. It stays long enough for many answers to come back.
func (c *crowd) setPace(now seconds, remaining, unit float64, untilReset seconds) {
	const manyCalls, manyAnswers = 16, 32
	c.spend(now, 0)
	drain := untilReset / 2
	drain = min(drain, max(drain*manyCalls*unit/(remaining+unit), manyAnswers*c.latency))
	drain = max(drain, 3*c.latency)
	c.pace = (remaining + unit/2) / max(drain, jitter) / math.Exp(c.caution.at(now))
	c.burst = remaining / manyAnswers
}

// keepReserve scales the pace by how full a bucket is, so that it settles at a higher level. It is for counts such
// as tokens, where one large call can take much of a low level, and clients would each see a different one.
func (c *crowd) keepReserve(fullness float64) { c.pace *= math.Sqrt2 * fullness }

func (c *crowd) spend(now seconds, cost float64) {
	c.debt, c.debtAt = max(0, c.debt-c.pace*(now-c.debtAt))+cost, now
}

func (c *crowd) wait(now seconds) seconds {
	return min((c.debt-c.burst)/c.pace, 3*longestSpacing) - (now - c.debtAt)
}
