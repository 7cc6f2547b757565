package retry

import (
	"context"
	"net/http"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/signal"
)

// DefaultCheckRetry is the [CheckRetry] of a zero Config, for one of your own to fall back on. It
// finds transient a lost connection, a timeout, 408, 425, a passing rate limit of any status,
// a 409 to a keyed write, and any 5xx but 501 and 505. A server's should-retry header outranks that.
func DefaultCheckRetry(ctx context.Context, resp *http.Response, err error) (bool, error) {
	if err != nil {
		return ctx.Err() == nil && !attempt.IsPermanent(err), nil
	}
	return isTransient(resp.Request, resp), nil
}

// OnlyThrottling is a [CheckRetry] for a stack under an SDK that retries failures by itself. It finds
// transient only a rate limit that will pass. Any other failure goes back at once, so the SDK can move
// to its next server, and its attempts are not multiplied by the stack's.
func OnlyThrottling(_ context.Context, resp *http.Response, err error) (bool, error) {
	return err == nil && signal.Read(resp).Kind == signal.Throttled && isTransient(resp.Request, resp), nil
}

func isTransient(req *http.Request, resp *http.Response) bool {
	switch v := signal.Read(resp); {
	case v.Advice != signal.NoAdvice:
		return v.Advice == signal.DoRetry
	case v.Kind == signal.Conflict:
		return req != nil && attempt.IsKeyedWrite(req)
	default:
		return v.Kind == signal.Throttled || v.Kind == signal.Declined || v.Kind == signal.Overloaded || v.Kind == signal.Failed
	}
}

// check reports whether r is transient. An error is a CheckRetry's, with which the call must end.
func (c *Config) check(req *http.Request, r result) (bool, error) {
	if r.isLocal() || r.endedWith(req.Context()) || isCancelled(req) {
		return false, nil
	}
	if c.CheckRetry == nil {
		return r.isTransient(req), nil
	}
	var shown error
	if r.err != nil {
		shown = attempt.AsClientError(r.err)
	}
	transient, err := c.CheckRetry(req.Context(), r.resp, shown)
	if transient || err == shown { //nolint:errorlint // only the very error that it was shown is no news
		return transient, nil
	}
	return false, err
}

func (r result) endedWith(ctx context.Context) bool { return r.err != nil && ctx.Err() != nil }

// isCancelled reports whether the caller has closed Request.Cancel, which the context does not show.
func isCancelled(req *http.Request) bool {
	select {
	case <-req.Cancel: //nolint:staticcheck // net/http still obeys it
		return true
	default:
		return false
	}
}

func (r result) isTransient(req *http.Request) bool {
	if r.err != nil {
		return !attempt.IsPermanent(r.err)
	}
	return isTransient(req, r.resp)
}

// wait returns how long to sleep before the next attempt, and whether that fits in room.
func (c *Config) wait(retries int, resp *http.Response, room time.Duration) (time.Duration, bool) {
	wait := max(0, c.Backoff(c.MinBackoff, c.MaxBackoff, retries, resp))
	if resp != nil {
		wait = max(wait, spread(signal.Read(resp).Wait, room))
	}
	return wait, wait <= room
}
