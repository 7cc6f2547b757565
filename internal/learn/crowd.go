package learn

import "math"

// crowd shares a count with competing clients, such as replicas that have the same key. Each of them could
// spend all that it sees, and together they would overdraw it many times over. So as much as the others have
// lately spent is contested, and a call that takes from that part obeys a proportional controller:
//
//	pace = remaining / (half of the time to the reset) × e^−caution
//
// All see the same readings, so all choose the same pace and get the same share, with no estimate of how many
// they are. A window is spent by its end, and a bucket settles where the paces add up to its refill. Refusals
// raise the caution, for a crowd that overdraws the count even so.
type crowd struct {
	expected float64 // the supply that a bucket's stated rate would have led to
	latency  seconds

	contest     float64 // what others have spent, as of since. It shrinks by a factor of e in each span
	since, span seconds
	caution     float64
	cutAt       seconds
	pace        float64
	lastAt      seconds // the newest contested call, and its cost
	lastCost    float64
}

func (c *crowd) others(now seconds) float64 {
	if c.contest == 0 {
		return 0
	}
	return c.contest * math.Exp((c.since-now)/c.span)
}

// observe records what others have spent since the last reading.
func (c *crowd) observe(now seconds, spent, top float64, horizon seconds) {
	const calls = 100      // that it takes a caution to fade, however slow the client is
	span := 2*horizon + 30 // longer than a window, so that its next opening is contested too
	c.caution *= 1 - min(1.0/calls, (now-c.since)/span)
	c.contest, c.since, c.span = min(max(0, c.others(now)+spent), 2*top), now, span
}

// refuse records that others took what a call sent at sent had counted on. One round of calls counts once.
func (c *crowd) refuse(now, sent seconds, top, unit float64) {
	const most = 4 // a fiftieth of the pace
	if sent <= c.cutAt {
		return
	}
	if c.contest >= top {
		c.caution = min(c.caution-math.Log(sunk), most)
	}
	// A lone client errs too, by a call or two. So the contested part starts small, and doubles.
	c.cutAt, c.contest = now, min(c.contest+min(top/2, c.contest+enough*unit), 2*top)
}

// contested reports whether a call that would leave the given level must keep to the pace.
func (c *crowd) contested(now seconds, level, unit float64) bool {
	return c.others(now) > max(2*unit, level)
}

// setPace applies the law. While many calls remain the time is shorter, so that a large quota does not hold back
// a burst for which it has room. It stays long enough for answers to come back.
func (c *crowd) setPace(remaining, unit float64, untilReset seconds) {
	const manyCalls, manyAnswers = 16, 32
	drain := untilReset / 2
	drain = min(drain, max(drain*manyCalls*unit/(remaining+unit), manyAnswers*c.latency))
	c.pace = (remaining + unit/2) / max(drain, 3*c.latency, jitter) / math.Exp(c.caution)
}

// keepReserve scales the pace by how full a bucket is, so that it settles at a higher level. It is for counts such
// as tokens, where one large call can take much of a low level, and clients would each see a different one.
func (c *crowd) keepReserve(fullness float64) {
	c.pace *= math.Sqrt2 * fullness
}

func (c *crowd) wait(now seconds) seconds {
	return c.lastAt + min(c.lastCost/c.pace, 3*longestSpacing) - now
}
