package layer

import "context"

// FallbackKey is the context key under which the fallback layer says, as a bool, whether a call has
// somewhere else to go.
type FallbackKey struct{}

// HasFallback reports whether a call that fails here goes on to another target, so that it should not
// wait for this one to recover.
func HasFallback(ctx context.Context) bool {
	has, _ := ctx.Value(FallbackKey{}).(bool)
	return has
}
