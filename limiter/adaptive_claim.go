package limiter

import (
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// attemptClaim is an attempt from its arrival to its end. It can need three things of its account: the end of a
// global pause, room in a stated quota, and room in a limit that was learned from refusals.
type attemptClaim struct {
	adaptive *Adaptive
	call     *admit.Call
	account  *keyed.Entry[*account] // nil until its server has signalled a limit
	attemptState
}

// attemptState is zero while an attempt has no account.
type attemptState struct {
	endpoint endpoint.ID
	hashed   endpoint.Traits // see traits
	asked    time.Time       // the last time for its needs, if its family has been refused
	quota    quotaClaim
	throttle throttleClaim
}

func (a *Adaptive) claim(call *admit.Call) (admit.Claim, error) {
	c := admit.NewClaim[attemptClaim](call)
	c.adaptive, c.call = a, call
	return c, nil
}

// findAccount reports whether the call has an account, which it opens if need be.
func (c *attemptClaim) findAccount(open bool) bool {
	a, req := c.adaptive, c.call.Req
	switch {
	case c.account != nil:
		return true
	case open:
		a.signalled.Store(true)
		c.account = a.accounts.Acquire(accountKey(req))
	case a.signalled.Load():
		c.account = a.accounts.Find(accountKey(req))
	}
	if c.account != nil {
		c.endpoint = endpoint.Of(req.Method, req.URL.Path)
	}
	return c.account != nil
}

func (c *attemptClaim) traits() *endpoint.Traits {
	if c.hashed[0] == 0 {
		c.hashed = endpoint.TraitsOf(c.call.Req)
	}
	return &c.hashed
}

func (c *attemptClaim) Needs(dst []admit.Need) ([]admit.Need, error) {
	if !c.adaptive.signalled.Load() || c.adaptive.off.Load() || !c.findAccount(false) {
		return dst, nil
	}
	acct := c.account.Value
	if g := acct.global; g != nil && !g.idle(time.Now()) {
		dst = append(dst, admit.Need{Queue: &g.Queue, Constraint: g, Cost: 1})
	}
	if q := c.statedQuota(); q != nil {
		c.quota.needed = q
		dst = append(dst, admit.Need{Queue: &q.Queue, Constraint: &c.quota, Cost: 1})
	}
	for _, t := range c.throttles() {
		if t == nil {
			continue
		}
		if c.asked = time.Now(); !t.blame.Covers(c.traits()) {
			continue
		}
		if queue := c.queueAt(t); queue != nil {
			c.throttle.needed = t
			return append(dst, admit.Need{Queue: queue, Constraint: &c.throttle, Cost: 1}), nil
		}
	}
	return dst, nil
}

// Answered keeps a call in flight until its body ends, since a server's cap counts it for that long.
func (c *attemptClaim) Answered() (untilBodyEnds bool) {
	a, resp := c.adaptive, c.call.Resp
	if resp == nil || a.off.Load() {
		return false
	}
	v := c.call.Verdict()
	outcome := outcomeOf(resp.StatusCode, v.Kind)
	if outcome == learn.Passed {
		a.passed.add(c.call)
	}
	switch {
	case v.Kind == signal.Spent || v.Kind == signal.Oversized: // no wait would clear it, so it holds nobody back
	case outcome == learn.Refused || outcome == learn.Unavailable || len(a.cfg.Dialects) > 0 || a.signalled.Load() || a.passed.statesQuota(c.call):
		return c.learn(v, outcome)
	}
	return false
}

// answer is what a response says of the server's limits.
type answer struct {
	learn.Answer
	global, local bool // its pause is known to cover every endpoint, or only this one
	temporary     bool // see layer.MarkTemporary
}

func outcomeOf(status int, kind signal.Kind) learn.Outcome {
	switch {
	case kind == signal.Throttled:
		return learn.Refused
	case kind == signal.Overloaded || kind == signal.Failed && status == http.StatusServiceUnavailable:
		return learn.Unavailable
	case status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusProxyAuthRequired:
		return learn.Unknown // it may not have reached the limits
	case status < http.StatusInternalServerError && (kind == signal.Final || kind == signal.Conflict):
		return learn.Passed
	}
	return learn.Unknown
}

func (c *attemptClaim) learn(v signal.Verdict, outcome learn.Outcome) (inFlight bool) {
	var room [quota.MaxReadings]quota.Reading
	a := answer{Answer: learn.Answer{Outcome: outcome}, global: v.Global, local: v.Local}
	a.Readings = slices.DeleteFunc(appendReadings(room[:0], c.call.Resp.Header, c.adaptive.cfg.Dialects),
		func(r quota.Reading) bool { return !learn.Usable(r) })
	if v.Kind == signal.Throttled || v.Kind == signal.Overloaded {
		a.Pause = v.Wait
	}
	for _, e := range c.hear(&a) {
		transport.Emit(c.call.Req, e)
	}
	if a.temporary {
		layer.MarkTemporary(c.call.Req, c.call.Resp)
	}
	if inFlight = outcome == learn.Passed && c.throttle.charged != nil; inFlight {
		c.call = nil // another attempt will have it by the time that the body ends
	}
	return inFlight
}

func (c *attemptClaim) hear(a *answer) (events []transport.Event) {
	c.adaptive.layer.Lock()
	defer c.adaptive.layer.Unlock()
	turnedAway := a.Outcome == learn.Refused || a.Outcome == learn.Unavailable
	if !c.findAccount(turnedAway || len(a.Readings) > 0) {
		return nil
	}
	a.At = time.Now()
	if a.global && a.Pause > 0 {
		events, a.Pause = c.account.Value.holdAll(events, a.At, a.Pause), 0
	}
	events, explains := c.hearQuota(events, a)
	switch {
	case explains != nil:
		c.call.Paced, a.temporary = true, explains.admitted || c.adaptive.passed.has(c.call.Req)
	case turnedAway:
		events = c.hearRefusal(events, a)
	case a.Outcome == learn.Passed:
		for _, t := range c.throttles() {
			if t != nil {
				events = c.hearPass(events, t, a.At)
			}
		}
	}
	return events
}

func (c *attemptClaim) End() {
	if c.account != nil {
		if c.call != nil {
			c.endQuota()
			c.noteShed()
		}
		c.throttle.end()
		c.account.Release()
		c.account, c.attemptState = nil, attemptState{}
	}
	c.adaptive, c.call = nil, nil
}
