package learn

import "math"

// crowd shares a count with competing clients, such as replicas that have the same key. Each of them could
// spend all that it sees, and together they would overdraw it many times over. So as much as the others have
// lately spent is contested, and a call that takes from that part obeys a proportional controller:
//
//	pace = remaining / (half of the time to the reset) / (1 + caution)²
//
// All see the same readings, so all choose the same pace and get the same share, with no estimate of how many
// they are. A window is spent by its end, and a bucket settles where the paces add up to its refill. Refusals
// raise the caution, for a crowd that overdraws the count even so. It fades with time and not with calls, so a
// client that has more than its share has more of it.
type crowd struct {
	expected float64 // the supply that a bucket's stated rate would have led to
	latency  seconds
	outdated bool // readings come too late to share a window by, so that only refusals can set the pace

	contest      float64 // what others have spent, as of since. It shrinks by a factor of e in each span
	since, span  seconds
	caution      float64
	cutAt, lowAt seconds
	pace         float64
	lastAt       seconds // the newest contested call, and its cost
	lastCost     float64
}

// The caution is half of the refusals in a span. It is averaged over this many, since its noise is unfairness.
const cautionSpans = 4

func (c *crowd) others(now seconds) float64 {
	if c.contest == 0 {
		return 0
	}
	return c.contest * math.Exp((c.since-now)/c.span)
}

// observe records what others have spent since the last reading.
func (c *crowd) observe(now seconds, spent, top float64, horizon seconds) {
	span := 2*horizon + 30 // longer than a window, so that its next opening is contested too
	c.caution *= math.Exp((c.since - now) / span / cautionSpans)
	c.contest, c.since, c.span = min(max(0, c.others(now)+spent), 2*top), now, span
}

// refuse records that others took what a call sent at sent had counted on. One round of calls counts once.
func (c *crowd) refuse(now, sent seconds, top, unit float64) {
	const firstContest = 10 // calls
	if sent <= c.cutAt {
		return
	}
	if c.contest >= top {
		c.caution += 1 / (2.0 * cautionSpans)
	}
	// A lone client errs too, by a call or two. So the contested part starts small, and doubles.
	c.cutAt, c.contest = now, min(c.contest+min(top/2, c.contest+firstContest*unit), 2*top)
}

// contested reports whether a call that would leave the given level must keep to the pace.
func (c *crowd) contested(now seconds, level, unit float64) bool {
	return c.others(now) > max(2*unit, level)
}

// judgeReadings decides whether they are outdated, which they are once an answer takes most of a window that others
// drain. It is slow to change its mind, since a pace takes time to learn.
func (c *crowd) judgeReadings(now seconds, top, unit float64, window seconds, refills bool) {
	if c.outdated {
		top, window = top/2, window/2
	}
	c.outdated = !refills && c.contested(now, top, unit) && c.latency > window*3/4
}

// setPace applies the law. While many calls remain the time is shorter, so that a large quota does not hold back
// a burst for which it has room. It stays long enough for answers to come back. A quota that has lately run low has
// no such room, and the client that first saw its window open would take it all.
func (c *crowd) setPace(now seconds, remaining, unit float64, untilReset seconds) {
	const manyCalls, manyAnswers = 16, 32
	drain := untilReset / 2
	if remaining < manyCalls*unit {
		c.lowAt = now
	} else if now > c.lowAt+c.span {
		drain = min(drain, max(drain*manyCalls*unit/(remaining+unit), manyAnswers*c.latency))
	}
	c.pace = (remaining + unit/2) / max(drain, 3*c.latency, jitter) / (1 + c.caution) / (1 + c.caution)
}

// keepReserve scales the pace by how full a bucket is, so that it settles at a higher level. It is for counts such
// as tokens, where one large call can take much of a low level, and clients would each see a different one.
func (c *crowd) keepReserve(fullness float64) {
	c.pace *= math.Sqrt2 * fullness
}

func (c *crowd) wait(now seconds) seconds {
	return c.lastAt + min(c.lastCost/c.pace, 3*longestSpacing) - now
}
