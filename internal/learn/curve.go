package learn

import "math"

const (
	// With no estimate, a queue is let out at firstRate, and each send adds rampStep to that.
	firstRate, rampStep = 20, 4
	// No estimate is below leastRate, since it takes sends to climb from it.
	leastRate = 1.0 / 60
	// A cycle starts this far below the estimate, and would end as far above it.
	margin = 0.02
	// An estimate this many times the last shows that the quota has risen.
	risen = 1.3
	// A cycle's sends, which are the price of one refusal, are at least shortestCycle. Once the
	// estimate has settled they are cycleAtOne at one call a second, and last at least cycleTime.
	shortestCycle, cycleAtOne         = 6, 25
	cycleTime                 seconds = 2.5
)

// curve is the rate from one refusal to the next. It starts just below the estimate, stays near it
// for one cycle of sends, and then climbs ever faster, in case the quota has been raised.
type curve struct {
	estimate float64 // calls a second; 0 if there is none yet
	measured float64 // the rate of admitted calls from which it was made
	cycle    float64
	climbed  float64 // sends along it
}

// rampFrom returns the curve with no estimate, at the point where it has reached rate.
func rampFrom(rate float64) curve { return curve{climbed: max(0, rate-firstRate) / rampStep} }

func (c *curve) rate() float64 {
	if c.estimate == 0 {
		return firstRate + rampStep*c.climbed
	}
	x := 2*c.climbed/c.cycle - 1
	steep := max(0, x) / 2
	overdue := max(0, x-0.8) // by then an unchanged quota would have refused a call
	return c.estimate * (1 + margin*x + steep*steep*steep + overdue*overdue)
}

// climb moves on by one send. Far up the curve a send counts for less, or the rate would run away
// before a refusal could come back.
func (c *curve) climb() {
	if c.estimate == 0 {
		c.climbed++
	} else {
		c.climbed += min(1, max(1, 2*c.estimate)/c.rate())
	}
}

// next returns the curve that follows c, when the server has admitted calls at the rate of estimate and
// then refused one. That answer took took, and asked for pause.
func (c curve) next(estimate, admitted float64, took, pause seconds) curve {
	estimate = max(estimate, leastRate)
	// A slow client has the shorter cycle, and so gains on a fast one that shares its quota. A pause
	// makes a refusal dearer.
	settled := max(cycleAtOne*math.Pow(estimate, 0.45), estimate*cycleTime*min(max(1, pause), 60))
	// After a rise the estimate is a mean over the climb, and so likely to be too low.
	if c.estimate > 0 && estimate > risen*c.estimate {
		settled /= 4
	}
	// An estimate that rests on few calls is soon tested again.
	evidence := max(5*admitted, 0.9*c.cycle)
	return curve{estimate: estimate, cycle: max(min(settled, evidence), shortestCycle, 3*estimate*took)}
}
