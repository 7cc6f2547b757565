package layer

import (
	"context"
	"net/http"
)

// Previous is the result of a call's first attempt that may have run, or else of its latest. A pool finds in it
// where that attempt went.
type Previous struct {
	Resp *http.Response
	Err  error
}

type previousKey struct{}

// WithPrevious gives a retry the result of an earlier attempt.
func WithPrevious(ctx context.Context, resp *http.Response, err error) context.Context {
	return context.WithValue(ctx, previousKey{}, &Previous{resp, err})
}

// PreviousOf returns the result given to WithPrevious, or nil.
func PreviousOf(ctx context.Context) *Previous {
	previous, _ := ctx.Value(previousKey{}).(*Previous)
	return previous
}
