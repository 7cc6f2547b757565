package limiter

import (
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// pacedCall is an attempt from its arrival to its answer. It is its own constraint, so that it has its ticket
// from the moment of sending.
type pacedCall struct {
	adaptive *Adaptive
	call     *admit.Call
	account  *keyed.Entry[*account] // nil until its server has signalled a limit
	endpoint endpoint.ID
	queuesAt *track
	track    *track // that admitted it; nil if none did, or once that has been told of its end
	ticket   learn.Ticket
}

var pacedCalls = sync.Pool{New: func() any { return new(pacedCall) }}

func (a *Adaptive) claim(call *admit.Call) (admit.Claim, error) {
	c := pacedCalls.Get().(*pacedCall)
	c.adaptive, c.call = a, call
	return c, nil
}

// findAccount reports whether the call has an account, which it opens if need be.
func (c *pacedCall) findAccount(open bool) bool {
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

func (c *pacedCall) Needs(dst []admit.Need) ([]admit.Need, error) {
	if !c.findAccount(false) {
		return dst, nil
	}
	c.queuesAt = c.account.Value.trackOf(c.endpoint)
	return append(dst, admit.Need{Queue: &c.queuesAt.Queue, Constraint: c, Cost: 1}), nil
}

func (c *pacedCall) Answered() bool {
	a, resp := c.adaptive, c.call.Resp
	if resp == nil || resp.StatusCode < http.StatusBadRequest && len(a.cfg.Dialects) == 0 && !a.signalled.Load() &&
		!quota.Stated(resp.Header) && signal.Read(resp).Kind == signal.Final {
		return false
	}
	var room [quota.MaxReadings]quota.Reading
	heard := a.listen(resp, room[:0])
	for _, e := range c.hear(&heard) {
		transport.Emit(c.call.Req, e)
	}
	return false
}

func (c *pacedCall) hear(heard *answer) []transport.Event {
	c.adaptive.layer.Lock()
	defer c.adaptive.layer.Unlock()
	if !c.findAccount(heard.Refused || heard.Pause > 0 || len(heard.Readings) > 0) {
		return nil
	}
	c.call.Paced = c.call.Paced || heard.Refused && (heard.Pause > 0 || heard.Explained())
	return c.account.Value.hear(c, heard)
}

func (c *pacedCall) End() {
	if c.abandon(); c.account != nil {
		c.account.Release()
	}
	*c = pacedCall{}
	pacedCalls.Put(c)
}

// abandon tells the track of a call whose answer it will not hear.
func (c *pacedCall) abandon() {
	if t := c.track; t != nil {
		t.model.Abandon()
		c.track, c.ticket = nil, learn.Ticket{}
	}
}

func (c *pacedCall) Wait(now time.Time, _ float64, queued bool) (time.Duration, error) {
	return c.queuesAt.model.Wait(now, queued), nil
}

func (c *pacedCall) Charge(now time.Time, _ float64, queued bool) {
	c.track = c.queuesAt
	c.track.model.Take(now, queued)
	c.track.model.Stamp(&c.ticket, now)
}

func (c *pacedCall) Refund(time.Time, float64) { c.abandon() }

func (c *pacedCall) Forecast(now time.Time, ahead, _ float64) admit.Forecast {
	model := &c.queuesAt.model
	return admit.Forecast{Certain: model.Certain(now), Likely: model.Likely(now, ahead)}
}
