package learn

import "time"

// inFlightCap tests the hypothesis that a server limits the calls in flight, and not their rate. A cap refuses
// at the same number in flight whatever the rate, and admits below it. Each round of refusals at that number
// is a vote for the hypothesis. A call that passes at it, or is refused below it, is a vote against.
type inFlightCap struct {
	size   int // the fewest others in flight at a refusal
	votes  int
	on     bool
	passes int // since the last refusal

	// One more is also tried after a rest, which doubles with each refusal. A young cap may be a passing trouble, or a
	// window that long calls spend all at once, and passes would take too long to show that.
	rest, probeAt seconds
}

const (
	votesToAdopt, mostVotes = 3, 6
	// probeEvery is how many calls pass before one more is tried in flight, so that such tries are 1% of calls.
	probeEvery = 100

	firstRest, longestRest seconds = 1, 60
)

// isYoung reports whether the cap has refused at most one try since it was adopted.
func (c *inFlightCap) isYoung() bool { return c.rest <= 2*firstRest }

// room is how many calls may be in flight.
func (c *inFlightCap) room() int {
	if !c.on {
		return c.size
	}
	return c.size + c.passes/probeEvery
}

// untilProbe is the wait of a call for which there is just no room.
func (c *inFlightCap) untilProbe(now seconds) time.Duration {
	if c.room() > c.size {
		return UntilDone
	}
	return duration(c.probeAt - now)
}

// refuse records a refusal with others in flight. It is a vote only if a call has been admitted since the last.
func (c *inFlightCap) refuse(others int, admitted bool, now seconds) {
	if !c.on {
		c.rest = 0
	}
	c.rest = min(max(2*c.rest, firstRest), longestRest)
	c.probeAt = now + c.rest

	// A call that is sent together with the extra one can be overtaken by it.
	switch below := c.size - others - (c.room() - c.size); {
	case c.votes == 0 || below > max(1, c.size/8):
		c.size, c.votes = others, min(others, 1)
	case below > 0:
		if c.votes--; c.votes == 0 || c.size > 8 {
			c.size = others
		}
	case admitted && c.passes > 0:
		c.votes = min(c.votes+1, mostVotes)
	}
	if c.size == 0 {
		c.votes = 0
	}
	c.passes, c.on = 0, c.votes >= votesToAdopt || c.on && c.votes > 0
}

// pass records a call that was admitted with at least others in flight.
func (c *inFlightCap) pass(others int) {
	if c.passes++; others >= c.size && c.votes > 0 {
		c.votes--
		// The cap may only be higher than it seemed, as when the server still counted a call that was abandoned.
		if c.on = c.on && c.votes > 0; c.on {
			c.size, c.passes = others+1, probeEvery
		}
	}
}
