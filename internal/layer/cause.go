package layer

import (
	"context"
	"errors"
	"time"

	"github.com/steady/steady/transport"
)

// Cause is context.Cause for use as a call's error. An errgroup cancels its calls with the error of
// the first to fail, and what that error says of its own call, such as that nothing was sent, is not
// true of the rest. For such a cause it returns ctx.Err().
func Cause(ctx context.Context) error {
	cause := context.Cause(ctx)
	if cause != nil && isAnotherCalls(cause) {
		return ctx.Err()
	}
	return cause
}

// EndedBy reports whether err is the cause with which ctx ended. That can be any error, and says
// nothing of the call that returned it.
func EndedBy(ctx context.Context, err error) bool {
	cause := context.Cause(ctx)
	return cause != nil && errors.Is(err, cause)
}

// PastDeadline goes by the clock, since a store that sets the deadline on a socket can fail just
// before ctx ends.
func PastDeadline(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// TimedOut reports whether ctx ended because its own time ran out, and not another call's.
func TimedOut(ctx context.Context) bool {
	return errors.Is(ctx.Err(), context.DeadlineExceeded) || isCut(context.Cause(ctx))
}

// isCut reports whether cause is how a timeout layer ends a context. Any other call's comes wrapped.
func isCut(cause error) bool {
	_, cut := cause.(*transport.TimeoutError) //nolint:errorlint // see above
	return cut
}

func isAnotherCalls(cause error) bool {
	var (
		refusal *transport.Refusal
		limit   *transport.TimeoutError
	)
	return errors.As(cause, &refusal) || errors.As(cause, &limit) && !isCut(cause) ||
		transport.OutcomeOf(nil, cause) != transport.Outcome{Attempts: 1, MayHaveRun: true}
}
