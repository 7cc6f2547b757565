package layer

import "context"

// Standing is the reason, apart from its priority, for an attempt's place in a queue.
type Standing int

// The standings.
const (
	// First is a call's first attempt, which joins the back of its priority.
	First Standing = iota
	// Again is a retry. Its call has queued once, so it goes ahead of first attempts of its priority.
	Again
	// Probe is a half-open breaker's trial, which goes ahead of everything.
	Probe
	// Spare is a hedge. It is worth sending only now, so it is refused rather than queued.
	Spare
)

type standingKey struct{}

// WithStanding marks the attempts made with the context.
func WithStanding(ctx context.Context, s Standing) context.Context {
	return context.WithValue(ctx, standingKey{}, s)
}

// StandingOf returns the mark of WithStanding, or First.
func StandingOf(ctx context.Context) Standing {
	s, _ := ctx.Value(standingKey{}).(Standing)
	return s
}
