package fallback

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/rewrite"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// reason is the result at one target, in the words of an event.
type reason string

// The reasons that end a call.
const (
	answered reason = "answered"
	rejected reason = "rejected" // the caller's own mistake
	canceled reason = "canceled"
	inDoubt  reason = "in_doubt" // a failure after which a write may have run
)

// The reasons to move on.
const (
	failed       reason = "failed"
	throttled    reason = "throttled"
	spent        reason = "spent"
	unauthorized reason = "unauthorized"
	refused      reason = "refused"
	timedOut     reason = "timeout"
	skipped      reason = "skipped"
)

func (r reason) isFailure() bool {
	return r != answered && r != rejected && r != canceled && r != inDoubt
}

// judgeAnswer reads a target's answer. A 401 is the target's failure only where the credential that
// it rejects is not the caller's. A 402 to a payment is a declined card, but a call that is free to run
// twice is no payment.
func (c *call) judgeAnswer(resp *http.Response, ownCredential bool) reason {
	switch kind := signal.Read(resp).Kind; {
	case kind == signal.Final && resp.StatusCode < http.StatusBadRequest:
		return answered
	case kind == signal.Throttled, kind == signal.Oversized:
		return throttled
	case kind == signal.Failed, kind == signal.Overloaded, kind == signal.Declined:
		return failed
	case kind == signal.Conflict:
		return rejected // whatever alsoFailed says: a keyed write's first try may still be running
	case kind == signal.Spent, resp.StatusCode == http.StatusPaymentRequired && c.free:
		return spent
	case resp.StatusCode == http.StatusUnauthorized && ownCredential, rewrite.IsRejected(resp):
		return unauthorized
	}
	if c.alsoFailed != nil {
		if body, _ := respbody.Peek(resp); c.alsoFailed(resp, slices.Clone(body)) {
			return failed
		}
	}
	return rejected
}

// judgeError reads the error at a target. The context is the caller's.
func judgeError(ctx context.Context, err error) reason {
	var refusal *transport.Refusal
	switch {
	case ctx.Err() != nil && !errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		return canceled
	case errors.As(err, &refusal):
		return refused
	case errors.Is(err, context.DeadlineExceeded):
		return timedOut
	case attempt.IsMalformed(err):
		return rejected
	}
	return failed
}
