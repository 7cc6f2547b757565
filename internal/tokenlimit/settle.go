package tokenlimit

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/internal/quota"
)

// Ending is how an attempt ended. The zero value is one that was never sent.
type Ending struct {
	Usage llmwire.Usage
	// Complete is set if Usage is the provider's final count.
	Complete bool
	// MayHaveRun is set unless there is proof that no model ran.
	MayHaveRun bool
	// Status is that of an answer that was not a success, and otherwise 0.
	Status int
}

// Settle replaces the attempt's estimates with what it used. Call it once.
func (c *Claim) Settle(end Ending) {
	if c == nil || len(c.charges) == 0 {
		return
	}
	// OpenAI charges for the calls that it rejects. Elsewhere a 429 shows that the bucket is ahead of
	// the provider's, and keeping the charge brings it back.
	mayBeCharged := end.MayHaveRun || end.Status != 0 && c.call.Request.API.IsOpenAI() || end.Status == http.StatusTooManyRequests
	c.limiter.layer.Lock()
	defer c.limiter.layer.Unlock()
	now := time.Now()
	for _, ch := range c.charges {
		used := c.used(ch, end.Usage)
		switch {
		case end.Complete && ch.estimate.upFront:
			ch.upFront.add(ch.estimate.tokens, used)
		case end.Complete:
			ch.afterwards.add(ch.estimate.tokens, used)
		case mayBeCharged:
			used = max(used, ch.cost)
		}
		ch.counter.settle(now, ch.cost, used)
		ch.release()
		ch.Wake()
	}
}

// used is what the call turned out to take from one limit.
func (c *Claim) used(ch *charge, u llmwire.Usage) float64 {
	req := c.call.Request
	if req.API == llmwire.Anthropic {
		u.Input -= u.Cached
	}
	switch _, learned := ch.counter.(*stated); {
	case ch.unit == quota.InputTokens:
		return float64(u.Input)
	case ch.unit == quota.OutputTokens:
		return float64(u.Output)
	case ch.unit == quota.Tokens && learned && req.API.IsOpenAI():
		return float64(max(u.Input, req.MaxOutput)) // what OpenAI's own count took
	}
	return float64(u.Input + u.Output)
}
