package transport

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/callctx"
)

// AttemptKind says why an attempt is made. Later releases may add kinds.
type AttemptKind int

// The kinds of attempt.
const (
	// AttemptFirst is a call's first try.
	AttemptFirst AttemptKind = iota
	// AttemptRetry follows a failure. Its call has already waited its turn, so it goes ahead of first tries.
	AttemptRetry
	// AttemptHedge is a second copy of a slow attempt. It is worth sending only if it need not wait.
	AttemptHedge
	// AttemptProbe tests whether a server has recovered. Other calls depend on its result.
	AttemptProbe
)

// Attempt is what a limiter of your own needs to know about one attempt, beside its [Tenant].
type Attempt struct {
	Kind AttemptKind
	// Priority is from limiter.WithPriority. Higher goes first.
	Priority int8
	// Waited is how long this attempt has been held by the limiters above.
	Waited time.Duration
	// WaitLeft is how much longer it can wait. That allows for [WithMaxWait], for the deadline, and for
	// the time that such a call takes to finish. It is [Forever] if none of those bounds it.
	WaitLeft time.Duration
}

// AttemptOf describes the attempt whose request has this context.
func AttemptOf(ctx context.Context) Attempt {
	a := Attempt{WaitLeft: Forever}
	a.Kind, _ = ctx.Value(callctx.KindKey{}).(AttemptKind)
	a.Priority, _ = ctx.Value(callctx.PriorityKey{}).(int8)
	var reserve time.Duration
	for above := callctx.AdmissionOf(ctx); above != nil; above = above.Outer {
		a.Waited = max(a.Waited, above.Waited+above.Held())
		reserve = max(reserve, above.Reserve)
		if above.Probe {
			a.Kind = AttemptProbe
		}
	}
	if allowance, ok := MaxWait(ctx); ok {
		a.WaitLeft = allowance
		if spent, ok := ctx.Value(callctx.WaitedKey{}).(*atomic.Int64); ok {
			a.WaitLeft -= time.Duration(spent.Load())
		}
	}
	if deadline, ok := ctx.Deadline(); ok {
		a.WaitLeft = min(a.WaitLeft, time.Until(deadline)-reserve)
	}
	if a.WaitLeft < 0 || a.Kind == AttemptHedge {
		a.WaitLeft = 0
	}
	return a
}

// RecordWait tells the stack that a layer of yours has just held an attempt for d. The time is taken from
// the call's [WithMaxWait] allowance, and a deadline that it used up is not blamed on the server. A
// timeline shows it as a wait.
func RecordWait(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	if spent, ok := ctx.Value(callctx.WaitedKey{}).(*atomic.Int64); ok {
		spent.Add(int64(d))
	}
	callctx.AdmissionOf(ctx).HeldUntil(time.Now())
	if timeline, ok := ctx.Value(callctx.TimelineKey{}).(callctx.WaitRecorder); ok {
		timeline.RecordWait(d)
	}
}
