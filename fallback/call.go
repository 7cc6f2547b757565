package fallback

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// call is one request's way down the list.
type call struct {
	*roundTripper
	req     *http.Request
	replay  reqbody.Replay
	free    bool              // it may go elsewhere even after it may have run
	outcome transport.Outcome // summed over the targets
	kept    result            // what the caller gets if nothing better comes
}

// result is what happened at one target.
type result struct {
	attempt.Result
	answer Answer
	reason reason
}

// newCall also returns the request for the first target.
func (t *roundTripper) newCall(req *http.Request) (*call, *http.Request) {
	var replay reqbody.Replay
	first := replay.Start(req, t.maxBody)
	return &call{roundTripper: t, req: req, replay: replay, free: transport.RepeatableOf(req) == transport.RepeatAnywhere}, first
}

// try sends req to a target, after which some remain, and reports whether the call moves on.
func (c *call) try(req *http.Request, to *target, remaining int) bool {
	if c.kept.Resp != nil {
		respbody.Detach(c.kept.Resp) // its slot in a limiter may be the one that this target needs
	}
	began := time.Now()
	v := &visit{Context: req.Context(), layer: c.Layer, target: to, home: req.URL}
	v.hasNext = remaining > 0 || c.lastResort != nil
	sent, r := c.send(req, v, c.shareFor(to, remaining))

	c.outcome.Attempts += r.Attempts
	c.outcome.MayHaveRun = c.outcome.MayHaveRun || r.MayHaveRun
	if r.reason.isFailure() && r.MayHaveRun && !c.free {
		r.reason = inDoubt
	}
	c.keep(r)
	r.report(sent, began)
	return r.reason.isFailure() && (remaining > 0 || c.lastResort != nil)
}

func (c *call) shareFor(to *target, remaining int) time.Duration {
	deadline, ok := c.req.Context().Deadline()
	if !ok || !c.replay.Possible() {
		return to.timeout
	}
	return share(time.Until(deadline), to.timeout, remaining, c.lastResort != nil)
}

// send tries one target, and returns the request as the target got it.
func (c *call) send(req *http.Request, v *visit, limit time.Duration) (*http.Request, result) {
	ctx, clock := startLimit(v, limit, c.free)
	defer clock.endUnlessHandedOver()
	r := result{answer: v.target.answer}

	sent, err := v.route().Prepare(ctx, req)
	if err != nil {
		r.Err, r.reason = fmt.Errorf("steady: fallback skipped %q: %w", r.answer.Target, err), skipped
		return req, r
	}
	r.Resp, r.Err = attempt.Send(c.Next, sent)
	r.Outcome = transport.OutcomeOf(r.Resp, r.Err)
	if r.Err != nil {
		r.Err = clock.explain(r.Err)
		r.reason = judgeError(c.req.Context(), r.Err)
		return sent, r
	}
	defer func() {
		if r.reason == "" { // AlsoFailed has panicked
			_ = r.Resp.Body.Close()
		}
	}()
	v.sign(sent, r.Resp)
	v.route().Receive(sent, r.Resp)
	r.reason = c.judgeAnswer(r.Resp, v.route().HasOwnCredential())
	if clock != nil && r.reason.isFailure() {
		respbody.Peek(r.Resp) // now, so that a slow error body spends this target's time and not the next one's
	}
	if cut := clock.handOver(r.Resp); cut != nil && !r.reason.isFailure() {
		_ = r.Resp.Body.Close() // the answer came with the cut, so its body is dead
		r.Resp, r.Err, r.reason = nil, cut, timedOut
	}
	return sent, r
}

// keep makes r the caller's result, unless it is a failure that says less than an earlier one.
func (c *call) keep(r result) {
	if r.reason.isFailure() && r.Worth() < c.kept.Worth() {
		return
	}
	c.drop()
	c.kept = r
}

func (c *call) drop() {
	if c.kept.Resp != nil {
		_ = c.kept.Resp.Body.Close()
	}
	c.kept = result{}
}

// again returns the caller's request with a fresh body, or nil if the call can go no further.
func (c *call) again() *http.Request {
	ctx := c.req.Context()
	if ctx.Err() != nil {
		if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
			c.keep(result{Result: attempt.Result{Err: cause}, answer: c.kept.answer, reason: canceled})
		}
		return nil
	}
	req, _ := c.replay.Next(ctx) // a body that cannot be resent is no news beside the failure that is kept
	return req
}

func (c *call) askLastResort(req *http.Request) {
	if req.Body == nil {
		req.Body = http.NoBody
	}
	defer req.Body.Close()
	began := time.Now()
	r := result{answer: Answer{Target: LastResort, Degraded: true}, reason: skipped}
	resp, err := c.lastResort(req.Clone(req.Context()))
	if resp != nil {
		own := *resp // the function may give every call the same header
		own.Header = resp.Header.Clone()
		resp = &own
		complete(resp, c.req)
	}
	switch {
	case resp != nil && err == nil:
		r.Resp, r.reason = resp, answered
		c.keep(r)
	case resp != nil:
		_ = resp.Body.Close()
	}
	r.Err = err
	r.report(req, began)
}

func (r result) report(req *http.Request, began time.Time) {
	transport.Emit(req, transport.Event{
		Kind: transport.EventFallback, Layer: layerName, Key: r.answer.Target, Reason: string(r.reason),
		Status: layer.Status(r.Resp), Err: r.Err, Attempt: r.Attempts, Duration: time.Since(began),
	})
}

// finish hands the kept result to the caller.
func (c *call) finish() (*http.Response, error) {
	r := c.kept
	c.kept = result{}
	r.answer.publish(c.req.Context(), r.Resp)
	return c.outcome.Record(r.Resp, r.Err)
}

// end releases what the call still holds, which after a panic includes a response.
func (c *call) end() {
	c.drop()
	c.replay.Finish()
}
