package admit

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
)

// endClaims leaves claims all nil.
func endClaims(lock *Layer, claims []Claim) {
	s := lock.own.lock()
	for i, claim := range claims {
		if claim != nil {
			claim.End()
			claims[i] = nil
		}
	}
	s.unlock()
}

// sample chooses a few of the calls that no limit applies to for timing, so that their length is known when one does.
// It needs the lock.
func (c *Call) sample() {
	const gap = 100 * time.Millisecond
	if _, ok := c.Req.Context().Deadline(); ok {
		if now := time.Now(); now.Sub(c.point.sampledAt) >= gap {
			c.sampled, c.point.sampledAt = now, now
		}
	}
}

// timeToEnd adds the attempt to the estimate of how long calls take, once its body has ended. Only calls with
// a deadline use the estimate, so only they are timed. Failures are left out, since they often come quickly,
// and so are upgrades, which have no end.
func (c *Call) timeToEnd(sent time.Time) {
	ctx := c.Req.Context()
	deadline, ok := ctx.Deadline()
	if !ok || c.neverLeft || c.Resp != nil && (c.Resp.StatusCode >= http.StatusBadRequest || c.Resp.StatusCode == http.StatusSwitchingProtocols) {
		return
	}
	p, key, toHeaders := c.point, c.durationKey(), time.Since(sent)
	budget, timeout, limited := deadline.Sub(sent)+c.Waited, c.timeout(deadline, sent.Add(-c.Waited)), !c.Sent.IsZero()
	ended := func(err error) {
		took, timedOut := time.Since(sent), false
		switch current, _ := ctx.Deadline(); {
		case !current.Equal(deadline): // the deadline was for the headers alone, as a stream's total timeout is
			took = toHeaders
		case err == nil || errors.Is(err, io.EOF):
		case layer.TimedOut(ctx):
			timedOut = true // leaving it out would make a slow endpoint look quick
		default:
			return
		}
		p.layers[0].Lock()
		defer p.layers[0].Unlock()
		if !timedOut {
			p.durations.finish(key, took, timeout)
		}
		if limited && timedOut {
			p.durations.addTimeout(key, took, budget)
		} else if limited {
			p.durations.add(key, took, budget)
		}
	}
	switch {
	case c.Resp != nil:
		respbody.OnEnd(c.Resp, ended)
	case layer.TimedOut(ctx):
		ended(context.DeadlineExceeded)
	}
}
