package layer

import (
	"context"
	"net/http"
)

// Previous is the result of the attempt that a retry follows. A pool finds in it where that attempt went.
type Previous struct {
	Resp *http.Response
	Err  error
}

type previousKey struct{}

// WithPrevious gives a retry the result of the attempt before it.
func WithPrevious(ctx context.Context, resp *http.Response, err error) context.Context {
	return context.WithValue(ctx, previousKey{}, &Previous{resp, err})
}

// PreviousOf returns the result given to WithPrevious, or nil.
func PreviousOf(ctx context.Context) *Previous {
	previous, _ := ctx.Value(previousKey{}).(*Previous)
	return previous
}
