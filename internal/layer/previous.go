package layer

import (
	"context"
	"net/http"
	"time"
)

// Previous is the result of a call's first attempt that may have run, or else of its latest. A pool finds in it
// where that attempt went.
type Previous struct {
	Resp *http.Response
	Err  error
	// Began is when the call did, if it has a deadline.
	Began time.Time
}

type previousKey struct{}

// WithPrevious gives a retry the result of an earlier attempt.
func WithPrevious(ctx context.Context, previous Previous) context.Context {
	return context.WithValue(ctx, previousKey{}, &previous)
}

// PreviousOf returns the result given to WithPrevious, or nil.
func PreviousOf(ctx context.Context) *Previous {
	previous, _ := ctx.Value(previousKey{}).(*Previous)
	return previous
}
