package learn

import "math"

const (
	// The mean is taken over at least this many sends and this long.
	chargeSends         = 12
	chargeSpan  seconds = 2
	// maxCharge on a request lets a light user of a busy quota still send a burst.
	maxCharge = 128
)

// charge estimates how far the quota falls for each call that this client sends. Among eight equal
// replicas that is eight requests, and a client that charges itself so keeps to its share. On a quota
// of tokens it is also multiplied by the mean cost of a call.
type charge struct {
	drained, sends float64 // both fade with age
	doubt          float64 // how much of drained may be owed to rounding and reordering
}

// add records that the quota fell by drained, refill aside, while sends calls were sent in elapsed.
func (c *charge) add(drained, sends, near float64, elapsed, latency seconds) {
	keep := math.Exp(-min(sends/chargeSends, elapsed/max(chargeSpan, 4*latency)))
	c.drained = c.drained*keep + drained
	c.sends = c.sends*keep + sends
	c.doubt = max(c.doubt*keep, 2+near)
}

// refused takes back a send that was given nothing.
func (c *charge) refused() { c.sends = max(c.sends-1, min(c.sends, 1)) }

func (c *charge) mean() float64 {
	if c.sends == 0 {
		return 1
	}
	return c.drained / c.sends
}

// proven is the mean, or 1 if the difference is within doubt.
func (c *charge) proven() float64 {
	if math.Abs(c.drained-c.sends) <= c.doubt {
		return 1
	}
	return c.mean()
}
