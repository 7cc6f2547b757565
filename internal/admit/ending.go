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

func endClaims(lock *Layer, claims []Claim) {
	s := lock.own.lock()
	for _, claim := range claims {
		if claim != nil {
			claim.End()
		}
	}
	s.unlock()
}

// HasNoBody also knows the answers that only HTTP/1 marks with NoBody, which callers often leave unclosed.
func HasNoBody(req *http.Request, resp *http.Response) bool {
	return resp.Body == nil || resp.Body == http.NoBody || resp.ProtoMajor >= 2 && (resp.ContentLength == 0 || req.Method == http.MethodHead)
}

// endWithBody also watches the context, since net/http frees the connection of a cancelled call even if its
// body is never closed. An upgraded connection outlives its context.
func endWithBody(req *http.Request, resp *http.Response, lock *Layer, claims []Claim) {
	ctx := req.Context()
	if ctx.Done() == nil || resp.StatusCode == http.StatusSwitchingProtocols {
		respbody.OnEnd(resp, func(error) { endClaims(lock, claims) })
		return
	}
	stop := context.AfterFunc(ctx, func() { endClaims(lock, claims) })
	respbody.OnEnd(resp, func(error) {
		if stop() {
			endClaims(lock, claims)
		}
	})
}

// timeToEnd adds the attempt to the estimate of how long calls take, once its body has ended. Only calls with
// a deadline use the estimate, so only they are timed. Failures are left out, since they often come quickly.
func (c *Call) timeToEnd() {
	ctx := c.Req.Context()
	deadline, ok := ctx.Deadline()
	if !ok || c.neverLeft || c.Resp != nil && c.Resp.StatusCode >= http.StatusBadRequest {
		return
	}
	p, key, sent, toHeaders := c.point, durationKeyOf(c.Req), c.Sent, time.Since(c.Sent)
	ended := func(err error) {
		took := time.Since(sent)
		switch current, _ := ctx.Deadline(); {
		case !current.Equal(deadline): // the deadline was for the headers alone, as a stream's total timeout is
			took = toHeaders
		case err == nil || errors.Is(err, io.EOF):
		case layer.TimedOut(ctx):
			took *= 2 // it needed more than it had; leaving it out would make a slow endpoint look quick
		default:
			return
		}
		p.layers[0].Lock()
		defer p.layers[0].Unlock()
		p.durations.add(key, took)
	}
	switch {
	case c.Resp != nil:
		respbody.OnEnd(c.Resp, ended)
	case layer.TimedOut(ctx):
		ended(context.DeadlineExceeded)
	}
}
