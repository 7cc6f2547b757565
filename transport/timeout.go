package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/deadline"
)

// TimeoutConfig sets the limits of a [Timeout]. Zero turns a limit off, because a model may think
// for minutes and no one figure suits every API.
type TimeoutConfig struct {
	// Attempt runs from sending a request to its response headers.
	Attempt time.Duration
	// Idle runs only while a Read of the response body is waiting for the server.
	Idle time.Duration
	// Total covers the whole call: queues, retries and the response body. It spares a stream
	// (server-sent events, JSON lines, gRPC, an AWS event stream), which after its headers is cut
	// only if one Read waits this long, and an upgraded connection, which no limit cuts.
	Total time.Duration
}

// Validate names every bad field.
func (c TimeoutConfig) Validate() error {
	return errors.Join(notNegative("Attempt", c.Attempt), notNegative("Idle", c.Idle), notNegative("Total", c.Total))
}

func notNegative(field string, d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("transport.TimeoutConfig.%s is %v: must not be negative", field, d)
	}
	return nil
}

// TimeoutError is the error of a call, or of a Read, that a [Timeout] ended. It is a [net.Error], and
// it matches [context.DeadlineExceeded].
type TimeoutError struct {
	// Limit is "attempt", "idle", "total", or "target" for the time that a fallback target was given.
	Limit string
	// After is that limit's length.
	After time.Duration
}

// Error names the limit and its length.
func (e *TimeoutError) Error() string {
	return fmt.Sprintf("steady: %s timeout of %v exceeded", e.Limit, e.After)
}

// Timeout reports true.
func (e *TimeoutError) Timeout() bool { return true }

// Temporary reports true. It completes [net.Error].
func (e *TimeoutError) Temporary() bool { return true }

// Unwrap returns [context.DeadlineExceeded].
func (e *TimeoutError) Unwrap() error { return context.DeadlineExceeded }

// Timeout is a layer that bounds whatever lies beneath it. Put one with Total outside the retries,
// and one with Attempt and Idle inside the limiters, so that time in a queue is not an attempt's time.
type Timeout struct {
	attempt, idle, total TimeoutError
}

// NewTimeout returns a timeout layer. It panics if cfg is not valid.
func NewTimeout(cfg TimeoutConfig) *Timeout {
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	return &Timeout{
		attempt: TimeoutError{"attempt", cfg.Attempt},
		idle:    TimeoutError{"idle", cfg.Idle},
		total:   TimeoutError{"total", cfg.Total},
	}
}

// Wrap implements [Middleware].
func (t *Timeout) Wrap(next http.RoundTripper) http.RoundTripper {
	return &timeoutTransport{Timeout: t, next: baseIfNil(next)}
}

type timeoutTransport struct {
	*Timeout
	next http.RoundTripper
}

func (t *timeoutTransport) CloseIdleConnections() { closeIdle(t.next) }

func (t *timeoutTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	call := newTimedCall(req.Context(), &t.total)
	handedOver := false
	defer func() {
		if !handedOver {
			call.End()
		}
	}()

	attempt := call.cancelAfter(&t.attempt)
	defer attempt.stop()
	resp, err := t.next.RoundTrip(req.WithContext(call))
	if err != nil {
		return OutcomeOf(nil, err).Record(nil, call.explain(err))
	}
	if !attempt.stop() {
		// The limit expired as the answer arrived, so its body can no longer be read.
		if resp.Body != nil {
			_ = resp.Body.Close()
		}
		outcome := OutcomeOf(resp, nil)
		return outcome.Record(nil, &t.attempt)
	}
	if resp.Body == nil || resp.Body == http.NoBody {
		return resp, nil
	}
	resp.Body, handedOver = t.watch(call, resp), true
	return resp, nil
}

// timedCall is the context of a call beneath a Timeout. Its deadline is the total limit, which is lifted if
// the response turns out to be a stream.
type timedCall struct{ deadline.Context }

func newTimedCall(parent context.Context, total *TimeoutError) *timedCall {
	c := new(timedCall)
	c.Start(parent, total.After, total, nil)
	return c
}

// cancelAfter starts a timer that cancels the call with limit as its cause.
func (c *timedCall) cancelAfter(limit *TimeoutError) limitTimer {
	if limit.After == 0 {
		return limitTimer{}
	}
	return limitTimer{time.AfterFunc(limit.After, func() { c.Cancel(limit) })}
}

// explain replaces the error of a call that timed out with the limit, since HTTP/2 reports only "context canceled".
func (c *timedCall) explain(err error) error {
	var refusal *Refusal
	limit, timedOut := context.Cause(c).(*TimeoutError) //nolint:errorlint // a wrapped one is another call's error
	if timedOut && !errors.As(err, &refusal) {
		return limit
	}
	return err
}

// limitTimer is the timer of one limit. It is zero if that limit is off.
type limitTimer struct{ timer *time.Timer }

// stop stops the timer, and reports false if it had already fired.
func (l limitTimer) stop() bool { return l.timer == nil || l.timer.Stop() }
