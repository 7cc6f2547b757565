package queue

import (
	"context"
	"math"

	"github.com/steady/steady/internal/layer"
)

// A rank is twice the priority, and one more for a retry.
const (
	minRank   = math.MinInt
	probeRank = math.MaxInt
)

type priorityKey struct{}

// WithPriority sets the priority of calls in every queue. Higher goes first, and the default is 0.
func WithPriority(ctx context.Context, priority int8) context.Context {
	return context.WithValue(ctx, priorityKey{}, priority)
}

func rankOf(ctx context.Context) int {
	priority, _ := ctx.Value(priorityKey{}).(int8)
	switch rank := 2 * int(priority); layer.StandingOf(ctx) {
	case layer.Probe:
		return probeRank
	case layer.Again:
		return rank + 1
	default:
		return rank
	}
}

func priorityOf(rank int) int { return rank >> 1 }
