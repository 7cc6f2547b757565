// Package callctx holds the context values that steady's layers write and that package transport shows
// to users. It exists so that transport need not export their setters.
package callctx

import (
	"context"
	"sync/atomic"
	"time"
)

// The context keys.
type (
	// KindKey holds a transport.AttemptKind.
	KindKey struct{}
	// PriorityKey holds an int8.
	PriorityKey struct{}
	// WaitedKey holds an *atomic.Int64: the nanoseconds that a call has spent of its allowance.
	WaitedKey struct{}
	// AdmissionKey holds an *Admission.
	AdmissionKey struct{}
	// TimelineKey holds a *timeline.Call, which is a WaitRecorder.
	TimelineKey struct{}
	// URLKey holds the *url.URL of a call that has observers. Events leave it out, since it may hold a secret.
	URLKey struct{}
)

// WaitRecorder is told of the waits in layers that are not steady's.
type WaitRecorder interface{ RecordWait(time.Duration) }

// Admission is what an admission point tells the layers beneath it about one attempt, and how they tell
// it that the attempt has waited again.
type Admission struct {
	// At is when the point let the attempt go, after it had Waited.
	At     time.Time
	Waited time.Duration
	// Reserve is the time to leave before the deadline for the answer.
	Reserve time.Duration
	// Probe is set for a half-open breaker's trial.
	Probe bool
	// Outer is the admission of the same attempt at a point further out, or nil.
	Outer *Admission

	// Ended is set once the attempt has returned. Its context can live on in Response.Request.
	Ended atomic.Bool
	held  atomic.Int64
}

// AdmissionOf returns the innermost admission of the attempt that is running with ctx, or nil.
func AdmissionOf(ctx context.Context) *Admission {
	if a, ok := ctx.Value(AdmissionKey{}).(*Admission); ok && !a.Ended.Load() {
		return a
	}
	return nil
}

// HeldUntil records that the attempt had not left the process before now. a may be nil.
func (a *Admission) HeldUntil(now time.Time) {
	for ; a != nil; a = a.Outer {
		a.held.Store(int64(now.Sub(a.At)))
	}
}

// Held is how long the layers beneath kept the attempt from the server.
func (a *Admission) Held() time.Duration { return time.Duration(a.held.Load()) }
