package learn

import (
	"time"

	"github.com/steady/steady/internal/quota"
)

// Count is an Estimator for a caller who knows only the weight of a call: one, or its tokens.
type Count struct {
	Estimator
	// Weighted says that the server counts in some other unit. The price of a weight in that unit is learned from
	// how fast the count falls.
	Weighted bool

	weight     float64 // of all that was sent
	used, over float64 // fading sums of units, and of the weight that used them

	// The next measurement of the price begins at this call and its reading. Calls that are sent together arrive
	// in any order, so a reading may lack an earlier call's units. They then fall into the next measurement.
	from          Mark
	fromRemaining float64
}

// Cost is what a call of the given weight is expected to take from the count.
func (c *Count) Cost(weight float64) float64 {
	if !c.Weighted {
		return weight
	}
	if c.over == 0 {
		return 1
	}
	return max(1, weight*c.used/c.over)
}

// Spend records a call that is being sent.
func (c *Count) Spend(at time.Time, weight float64, queued bool) Mark {
	m := c.Estimator.Spend(at, c.Cost(weight), queued)
	c.weight += weight
	m.weight = c.weight
	return m
}

// Observe is [Estimator.Observe].
func (c *Count) Observe(at time.Time, m Mark, r *quota.Reading, outcome Outcome, pause time.Duration) {
	if c.Weighted && outcome == Passed {
		c.price(m, r)
	}
	c.Estimator.Observe(at, m, r, outcome, pause)
	switch {
	case m.weight > c.from.weight: // after a refusal too, whose weight used nothing
		c.from, c.fromRemaining = m, r.Remaining
	case c.from.weight == 0: // only calls that have no marks have been answered
		c.from, c.fromRemaining = c.newest, c.remaining
	}
}

func (c *Count) price(m Mark, r *quota.Reading) {
	const fade, guess = 0.9, 1e-3 // a guess weighs so little that the first measurement replaces it
	gain := c.refill.known() * (m.at - c.from.at)
	switch used := min(c.top, c.fromRemaining+gain) - r.Remaining; {
	case c.over == 0:
		c.unit = max(1, min(r.Limit-r.Remaining, r.Limit/16))
		c.used, c.over = guess*c.unit, guess*max(1, m.weight)
	case m.weight > c.from.weight && (used > 0 || gain > 0):
		if c.over < 1 {
			c.unit = max(1, used)
		}
		c.used, c.over = c.used*fade+used, c.over*fade+m.weight-c.from.weight
	}
}
