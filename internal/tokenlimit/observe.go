package tokenlimit

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// Observe learns from the limits that the headers of resp state.
func (c *Claim) Observe(req *http.Request, resp *http.Response) {
	if c == nil || c.limits == nil || !c.call.Learn {
		return
	}
	events := c.observe(tokenReadings(c.limiter.cfg.Read(resp.Header)), resp.StatusCode)
	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(resp)
	for _, e := range events {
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
	unread := slices.Clone(c.charges)
	for i := range readings {
		r := &readings[i]
		if status == http.StatusOK && c.disproves(r) {
			continue
		}
		ch := c.chargeFor(now, r, &unread)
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

// chargeFor takes the charge that r is about out of unread, so that readings of one name are told apart by their
// order. For a limit that is new it makes one, or returns nil if there is no room.
func (c *Claim) chargeFor(now time.Time, r *quota.Reading, unread *[]*charge) *charge {
	learned := 0
	for _, ch := range c.charges {
		if s, ok := ch.counter.(*stated); ok {
			if i := slices.Index(*unread, ch); i >= 0 && s.name == r.Name && s.resource == r.Resource {
				*unread = slices.Delete(*unread, i, i+1)
				return ch
			}
			learned++
		}
	}
	if learned >= quota.MaxReadings {
		return nil
	}
	s := &stated{name: strings.Clone(r.Name), resource: strings.Clone(r.Resource), Count: learn.Count{Weighted: r.Unit == quota.Other}}
	c.limits.Value = append(c.limits.Value, c.limiter.newLimit(c.key, "learned "+cmp.Or(s.name, s.resource, "quota"), r.Unit, s))
	c.addCharges()
	ch := c.charges[len(c.charges)-1]
	if s.Weighted { // the first guess at a token's price comes from this call
		ch.mark = s.Spend(now, ch.estimate.tokens, false)
	}
	return ch
}

// read gives r to its limit, and reports whether that limit is new or has changed.
func (c *Claim) read(now time.Time, ch *charge, r *quota.Reading, status int) (changed bool) {
	s := ch.counter.(*stated)
	changed = !s.Known(now) || s.Limit() != r.Limit
	outcome := learn.Unknown
	switch {
	case status == http.StatusOK:
		outcome = learn.Passed
	case status == http.StatusTooManyRequests:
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
