package layer

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/transport"
)

// DefaultMaxWait is the default of every MaxWait field.
const DefaultMaxWait = 2 * time.Minute

// TrackWaits returns req with a tally of the time that its call waits, if transport.WithMaxWait gave
// it an allowance and no outer layer has begun one. The tally cannot be in the caller's context,
// which other calls share. Every layer that waits, or sends more than once, calls this first.
func TrackWaits(req *http.Request) *http.Request {
	ctx := req.Context()
	if _, ok := transport.MaxWait(ctx); !ok || ctx.Value(callctx.WaitedKey{}) != nil {
		return req
	}
	return req.WithContext(context.WithValue(ctx, callctx.WaitedKey{}, new(atomic.Int64)))
}

// MayWait is how long a call may wait now: what is left of its allowance, or else the layer's
// MaxWait field, in which zero means the default.
func MayWait(ctx context.Context, configured time.Duration) time.Duration {
	allowance, ok := transport.MaxWait(ctx)
	if !ok {
		return max(0, cmp.Or(configured, DefaultMaxWait))
	}
	if waited, ok := ctx.Value(callctx.WaitedKey{}).(*atomic.Int64); ok {
		allowance -= time.Duration(waited.Load())
	}
	return max(0, allowance)
}

// Waited charges d to the call's allowance.
func Waited(ctx context.Context, d time.Duration) {
	if waited, ok := ctx.Value(callctx.WaitedKey{}).(*atomic.Int64); ok {
		waited.Add(int64(d))
	}
}
