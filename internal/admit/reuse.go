package admit

import (
	"math/rand/v2"
	"sync"
)

// reusable is what a Call keeps from one attempt to the next, so that a healthy call allocates nothing.
type reusable struct {
	claims  []Claim
	holding []Claim // until the body ends
	needs   []Need

	made   []Claim // by NewClaim
	used   int     // how many of those the attempt has taken
	random uint64
}

var calls = sync.Pool{New: func() any { return &Call{reusable: reusable{random: rand.Uint64()}} }}

// NewClaim returns a claim for c. It may be one that an earlier attempt has ended, so End must zero it.
func NewClaim[T any, P interface {
	*T
	Claim
}](c *Call) P {
	for i := c.used; i < len(c.made); i++ {
		if claim, ok := c.made[i].(P); ok {
			c.take(i)
			return claim
		}
	}
	claim := P(new(T))
	c.made = append(c.made, claim)
	c.take(len(c.made) - 1)
	return claim
}

func (r *reusable) take(i int) {
	if i != r.used {
		r.made[i], r.made[r.used] = r.made[r.used], r.made[i]
	}
	r.used++
}

// OneIn reports true once in n times, at random. It is Knuth's linear congruential generator, which costs
// a healthy call less than package rand does.
func (c *Call) OneIn(n uint64) bool {
	c.random = c.random*6364136223846793005 + 1442695040888963407
	return c.random>>32%n == 0
}

// recycle follows endClaims.
func (c *Call) recycle() {
	clear(c.holding)
	clear(c.needs)
	c.claims = c.claims[:0]
	c.holding = c.holding[:0]
	c.needs = c.needs[:0]
	c.attempt, c.used = attempt{}, 0
	calls.Put(c)
}
