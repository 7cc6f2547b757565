package tokenlimit

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

var errKeysBusy = fmt.Errorf("%w: MaxKeys other quotas are busy", admit.ErrQueueFull)

// Claim is one attempt's tokens, under each limit of its model. A layer beneath the Limiter must call
// [Claim.Observe] with the attempt's answer, and [Claim.Settle] at its end. A nil Claim has no limits.
type Claim struct {
	limiter  *Limiter
	call     *Call
	key      keyed.Key
	limits   *keyed.Entry[[]*limit] // nil if there was no room for them
	charges  []*charge              // in the order of the limits
	answered bool
}

// claimKey has the call in it, so that a claim in an inherited context is never found.
type claimKey struct{ call *Call }

// ClaimOf returns the claim of the attempt at call that has this context, or nil.
func ClaimOf(ctx context.Context, call *Call) *Claim {
	c, _ := ctx.Value(claimKey{call}).(*Claim)
	return c
}

// Needs implements [admit.Claim].
func (c *Claim) Needs(dst []admit.Need) ([]admit.Need, error) {
	if c.limits == nil {
		if c.limits = c.limiter.limits.Acquire(c.key); c.limits == nil {
			if c.limiter.cfg.QuotaOf(c.call.Model) == (Quota{}) {
				return dst, nil // a limit that was only learned is not worth a refusal
			}
			return dst, &transport.Refusal{Layer: layerName, Key: c.key.String(), RetryAfter: time.Second, Err: errKeysBusy}
		}
	}
	c.addCharges()
	now := time.Now()
	for _, ch := range c.charges {
		if size := ch.counter.size(now); ch.estimate.upFront && c.fewestTokens(ch) > size {
			err := fmt.Errorf("%w: about %.0f tokens, against %.0f a minute", admit.ErrTooLarge, ch.estimate.tokens, size)
			return dst, &transport.Refusal{Layer: layerName, Key: ch.Key, Err: err}
		}
		cost := ch.costOf(now, ch.estimate, float64(c.call.tooFew.Load()))
		dst = append(dst, admit.Need{Queue: &ch.Queue, Constraint: ch, Cost: cost, Priced: true})
	}
	return dst, nil
}

// addCharges gives the claim a charge for each limit that has been learned since it last looked.
func (c *Claim) addCharges() {
	added := c.limits.Value[len(c.charges):]
	block := make([]charge, len(added)) // one allocation for all of them
	c.charges = slices.Grow(c.charges, len(added))
	for i, l := range added {
		block[i] = charge{limit: l, estimate: estimateOf(c.call.Request, c.call.Input, l.unit)}
		c.charges = append(c.charges, &block[i])
	}
}

// fewestTokens is the least that the call can need. A limit that the user did not set must not refuse a call
// that fits, so it allows for estimates that have been running high, as they do for some languages.
func (c *Claim) fewestTokens(ch *charge) float64 {
	if _, learned := ch.counter.(*stated); !learned {
		return ch.estimate.tokens
	}
	return estimateOf(c.call.Request, int64(float64(c.call.Input)*min(1, ch.upFront.ratio())), ch.unit).tokens
}

// Answered implements [admit.Claim].
func (c *Claim) Answered() bool {
	c.answered = true
	return false
}

// End implements [admit.Claim]. It leaves the tokens of a call that was sent to Settle.
func (c *Claim) End() {
	for _, ch := range c.charges {
		if !c.answered && ch.cost > 0 { // an observer panicked before it could leave
			ch.Refund(time.Now(), ch.cost)
			ch.Wake()
		}
	}
	if c.limits != nil {
		c.limits.Release()
	}
}
