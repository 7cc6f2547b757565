package layer

import "context"

type unknownOutcomeKey struct{}

// WithUnknownOutcome marks a call as the repeat of an earlier one that may have run. A layer that cannot
// send it to wherever that one went returns err instead.
func WithUnknownOutcome(ctx context.Context, err error) context.Context {
	return context.WithValue(ctx, unknownOutcomeKey{}, err)
}

// UnknownOutcome returns the error given to WithUnknownOutcome, or nil.
func UnknownOutcome(ctx context.Context) error {
	err, _ := ctx.Value(unknownOutcomeKey{}).(error)
	return err
}
