package layer

import (
	"context"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/transport"
)

// WithKind marks the attempts made with the context as retries or hedges.
func WithKind(ctx context.Context, kind transport.AttemptKind) context.Context {
	return context.WithValue(ctx, callctx.KindKey{}, kind)
}

// KindOf returns the mark of WithKind, or transport.AttemptFirst.
func KindOf(ctx context.Context) transport.AttemptKind {
	kind, _ := ctx.Value(callctx.KindKey{}).(transport.AttemptKind)
	return kind
}
