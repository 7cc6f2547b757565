package layer

import "context"

type doubtKey struct{}

// WithDoubt marks a call as the repeat of an earlier one that may have run. A layer that cannot send
// it to wherever that one went returns err instead.
func WithDoubt(ctx context.Context, err error) context.Context {
	return context.WithValue(ctx, doubtKey{}, err)
}

// DoubtOf returns the error given to WithDoubt, or nil.
func DoubtOf(ctx context.Context) error {
	err, _ := ctx.Value(doubtKey{}).(error)
	return err
}
