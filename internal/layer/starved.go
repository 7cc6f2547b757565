package layer

import (
	"context"
	"errors"
	"time"
)

// Starved marks the error of an attempt that ran out its deadline after queueing for longer than the
// server was given, so that a breaker does not blame the server. Other errors pass unchanged.
func Starved(ctx context.Context, err error, queued time.Duration, sent time.Time) error {
	if err == nil || queued == 0 || !TimedOut(ctx) || time.Since(sent) > queued {
		return err
	}
	return &starvedError{err}
}

// IsStarved reports whether err has the mark of Starved.
func IsStarved(err error) bool {
	var starved *starvedError
	return errors.As(err, &starved)
}

// starvedError is a net.Error, as the deadline error inside it is.
type starvedError struct{ error }

func (e *starvedError) Unwrap() error   { return e.error }
func (e *starvedError) Timeout() bool   { return true }
func (e *starvedError) Temporary() bool { return true }
