package tokenlimit

import (
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// maxLimits bounds the limits of one model, whose names a server chooses.
const maxLimits = 16

// Observe learns from the limits that the headers of resp state.
func (c *Claim) Observe(req *http.Request, resp *http.Response) {
	if c == nil || c.limits == nil || !c.limiter.cfg.Learns(c.call.Model) {
		return
	}
	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(resp)
	for _, e := range c.observe(tokenReadings(c.limiter.cfg.Read(resp.Header)), resp.StatusCode) {
		transport.Emit(req, e)
	}
	guard.Hold(nil)
}

// tokenReadings leaves out the counts of requests, which the adaptive limiter follows. It also leaves out
// Anthropic's "tokens" where that only repeats whichever of its other limits is the tightest.
func tokenReadings(all []quota.Reading) (kept []quota.Reading) {
	for _, r := range all {
		repeats := r.Unit == quota.Tokens && slices.ContainsFunc(all, func(other quota.Reading) bool {
			return (other.Unit == quota.InputTokens || other.Unit == quota.OutputTokens) && other.Limit == r.Limit
		})
		if r.Unit != quota.Requests && learn.Usable(r) && !repeats {
			kept = append(kept, r)
		}
	}
	return kept
}

func (c *Claim) observe(readings []quota.Reading, status int) (events []transport.Event) {
	c.limiter.layer.Lock()
	defer c.limiter.layer.Unlock()
	now := time.Now()
	c.addCharges()
	var room [maxLimits]*charge
	unread := append(room[:0], c.charges...)
	for i := range readings {
		r := &readings[i]
		if status == http.StatusOK && c.disproves(r) {
			continue
		}
		var ch *charge
		if j := slices.IndexFunc(unread, func(ch *charge) bool { return ch.isStatedBy(r) }); j >= 0 {
			ch = unread[j]
			unread = slices.Delete(unread, j, j+1) // readings of one name are told apart by their order
		} else {
			ch = c.addLimit(now, r)
		}
		if ch != nil && c.read(now, ch, r, status) {
			state := ch.state(now, "")
			events = append(events, transport.Event{
				Kind: transport.EventQuota, Layer: layerName, Key: ch.Key, Reason: state.Source,
				Rate: state.Rate, Remaining: state.Remaining, Queued: state.Queued,
			})
		}
	}
	for _, ch := range unread {
		if s, ok := ch.counter.(*stated); ok && status == http.StatusOK {
			s.Missed(ch.mark)
		}
	}
	return events
}

// disproves reports whether r cannot be true, given that the call was served.
func (c *Claim) disproves(r *quota.Reading) bool {
	e := estimateOf(c.call.Request, c.call.Input, r.Unit)
	return r.Unit != quota.Other && r.Limit > 0 && e.upFront && e.tokens > 2*r.Limit
}

func (l *limit) isStatedBy(r *quota.Reading) bool {
	s, ok := l.counter.(*stated)
	return ok && s.name == r.Name && s.resource == r.Resource && l.unit == r.Unit
}

// addLimit begins to follow the limit that r states, and returns the claim's charge for it, or nil if there is no room.
func (c *Claim) addLimit(now time.Time, r *quota.Reading) *charge {
	if len(c.limits.Value) >= maxLimits {
		return nil
	}
	c.limits.Value = append(c.limits.Value, c.limiter.newStated(c.key, r))
	c.addCharges()
	ch := c.charges[len(c.charges)-1]
	if s := ch.counter.(*stated); s.Weighted { // the first guess at a token's price comes from this call
		ch.mark = s.Spend(now, ch.estimate.tokens, false)
	}
	return ch
}

// read gives r to its limit, and reports whether that limit is new or has changed.
func (c *Claim) read(now time.Time, ch *charge, r *quota.Reading, status int) (changed bool) {
	s := ch.counter.(*stated)
	changed = !s.Known(now) || s.Limit() != r.Limit
	outcome := learn.Unknown
	switch status {
	case http.StatusOK:
		outcome = learn.Passed
	case http.StatusTooManyRequests:
		if r.Remaining < max(s.Cost(max(ch.cost, ch.estimate.tokens)), margin*r.Limit) {
			outcome = learn.Refused
		}
		if !s.Weighted && ch.estimate.upFront && r.Remaining < worstCount*ch.estimate.tokens {
			c.call.tooFew.Store(int64(r.Remaining)) // or a retry would go at the same level, and be refused again
		}
	}
	s.Observe(now, ch.mark, r, outcome, 0)
	s.readAt = now
	ch.Wake()
	return changed
}
