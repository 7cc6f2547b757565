package layer

import "context"

type keyHeaderKey struct{}

// WithKeyHeader names the header that holds a write's idempotency key, where that is not one of the usual ones.
// A pool needs the key, to keep it with one member.
func WithKeyHeader(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, keyHeaderKey{}, name)
}

// KeyHeader returns the name given to WithKeyHeader, or "".
func KeyHeader(ctx context.Context) string {
	name, _ := ctx.Value(keyHeaderKey{}).(string)
	return name
}
