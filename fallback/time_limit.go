package fallback

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/conntrace"
	"github.com/steady/steady/internal/deadline"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// share is how long a target has to begin its answer, when left remains of the call's deadline and
// some targets remain after it. Zero is no limit of this layer's.
func share(left, timeout time.Duration, remaining int, lastResort bool) time.Duration {
	most := left - min(left/10, time.Second)
	switch {
	case left <= 0 || remaining == 0 && !lastResort:
		return timeout
	case remaining == 0:
		return min(cmp.Or(timeout, most), most)
	}
	return min(cmp.Or(timeout, left/2), most)
}

// targetLimit is the context of one target's share of the time. Queues and backoffs see its deadline, and
// give up rather than outwait it. The deadline is lifted when an answer begins, so that it never cuts a
// body. A nil targetLimit means no limit.
type targetLimit struct {
	deadline.Context
	timeout    transport.TimeoutError
	handedOver bool
}

// startLimit starts the clock. A write that may not go elsewhere once it may have run gains nothing by
// being cut in mid-request, so unless it is free, a call is cut only while it waits for its first connection.
func startLimit(parent context.Context, limit time.Duration, free bool) (context.Context, *targetLimit) {
	if limit == 0 {
		return parent, nil
	}
	var spare func() bool
	if !free {
		trace := new(conntrace.Trace)
		trace.Start(parent, nil)
		parent, spare = trace, func() bool { return !trace.NeverConnected() }
	}
	t := &targetLimit{timeout: transport.TimeoutError{Limit: "target", After: limit}}
	t.Start(parent, limit, &t.timeout, spare)
	return &t.Context, t
}

// explain replaces the error of a target that was cut, which may say only "context canceled".
func (t *targetLimit) explain(err error) error {
	var refusal *transport.Refusal
	if t == nil || !t.Expired() || errors.As(err, &refusal) {
		return err
	}
	return &t.timeout
}

// handOver lifts the limit and leaves the context to end with the body of resp. It returns an error if
// the limit expired first.
func (t *targetLimit) handOver(resp *http.Response) error {
	if t == nil {
		return nil
	}
	t.Lift()
	t.handedOver = true
	respbody.OnEnd(resp, func(error) { t.End() })
	return t.explain(nil)
}

func (t *targetLimit) endUnlessHandedOver() {
	if t != nil && !t.handedOver {
		t.End()
	}
}
