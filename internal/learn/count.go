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

	weight, weightRead float64 // of all that was sent, and as of the newest reading
	used, over         float64 // fading sums of units, and of the weight that used them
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
}

func (c *Count) price(m Mark, r *quota.Reading) {
	const fade, guess = 0.9, 1e-3 // a guess weighs so little that the first measurement replaces it
	gain := c.refill.known() * (m.at - c.newest.at)
	switch used := min(c.top, c.remaining+gain) - r.Remaining; {
	case c.over == 0:
		c.unit = max(1, min(r.Limit-r.Remaining, r.Limit/16))
		c.used, c.over = guess*c.unit, guess*max(1, m.weight)
	case m.weight > c.weightRead && (used > 0 || gain > 0):
		if c.over < 1 {
			c.unit = max(1, used)
		}
		c.used, c.over = c.used*fade+used, c.over*fade+m.weight-c.weightRead
	}
	c.weightRead = max(c.weightRead, m.weight)
}
