package transport

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"
)

// EventKind says what an [Event] reports. Its values are fit for a metric label.
type EventKind string

// The kinds of event, each with the fields that it sets. Later releases may add kinds.
const (
	// EventCall ends a call, at its response headers: Status or Err, Attempt, Duration.
	EventCall EventKind = "call"
	// EventRetry begins a backoff: the Attempt that failed, its Status or Err, and the Duration.
	EventRetry EventKind = "retry"
	// EventGiveUp is a transient failure that is not retried: Attempt, Status or Err, Reason.
	EventGiveUp EventKind = "give_up"
	// EventHedge is a second copy that was sent after Duration. Reason is "won" or "lost".
	EventHedge EventKind = "hedge"
	// EventQueued ends a wait in a queue, however it ended: Key, Duration, Queued.
	EventQueued EventKind = "queued"
	// EventRefusal is a local refusal: Key, the [Refusal] as Err, its RetryAfter as Duration.
	EventRefusal EventKind = "refusal"
	// EventBreaker is a breaker changing state: Key, and the new state as Reason.
	EventBreaker EventKind = "breaker"
	// EventQuota is a change in what is known of a quota: Key, Rate or MaxInFlight, Remaining, Queued,
	// and the source of the limit as Reason.
	EventQuota EventKind = "quota"
	// EventPause begins a pause that a server asked for: Key, Duration.
	EventPause EventKind = "pause"
	// EventFallback is the result at one target: its name as Key, Status or Err, and Reason.
	EventFallback EventKind = "fallback"
	// EventMember is a pool setting a member aside for Duration, or restoring it: its name as Key, and Reason.
	EventMember EventKind = "member"
	// EventReplay is a call answered with another call's response: Status, and the Duration waited.
	EventReplay EventKind = "replay"
	// EventSlow is a call that took longer than a threshold, to the end of its body: Status or Err, Duration,
	// and what took longest as Reason. Only the Log of an observe.SlowConfig gets it.
	EventSlow EventKind = "slow"
	// EventStoreDown is a shared store failing: Err, and what is done instead as Reason.
	EventStoreDown EventKind = "store_down"
	// EventStoreUp is a shared store working again.
	EventStoreUp EventKind = "store_up"
	// EventStoreEvicts warns, once, that a shared store drops records when it is full, so that duplicates
	// may be sent. Reason is the server's policy, such as "allkeys-lru".
	EventStoreEvicts EventKind = "store_evicts"
)

// Event is one thing that a layer did. It holds no path, query, credential or body. Err is the
// exception: it is the error as the base transport made it, so classify it before you log it.
type Event struct {
	Kind  EventKind
	Layer string // such as "retry", "breaker" or "limiter"

	// [Emit] fills these from the request.
	Method, Host, Scope, Tenant string

	Key       string // the bucket, breaker, scope or target
	Reason    string // one of a few fixed words for each kind, fit for a label
	Attempt   int    // counted from 1
	Status    int    // 0 if there was no response
	Err       error
	Duration  time.Duration
	Rate      float64 // units a second
	Remaining float64 // units left; negative if unknown
	Queued    int     // calls still waiting
	// MaxInFlight is a cap on calls in flight that has been learned. It is zero if there is none, or no longer.
	MaxInFlight int
}

// Observer receives events. It is called on the call's own path, outside any lock, and from many
// goroutines at once, so it should return quickly.
type Observer interface {
	Observe(ctx context.Context, e Event)
}

// ObserverFunc adapts a function to [Observer].
type ObserverFunc func(ctx context.Context, e Event)

// Observe calls f.
func (f ObserverFunc) Observe(ctx context.Context, e Event) { f(ctx, e) }

type observersKey struct{}

// WithObservers adds observers for the calls made with the context, after any that it already has.
func WithObservers(ctx context.Context, observers ...Observer) context.Context {
	return context.WithValue(ctx, observersKey{}, slices.Concat(Observers(ctx), observers))
}

// Observers returns the observers set by [WithObservers], in order. The slice must not be changed.
func Observers(ctx context.Context) []Observer {
	observers, _ := ctx.Value(observersKey{}).([]Observer)
	return slices.Clip(observers)
}

// Emit sends e to the observers of req. With none, it allocates nothing.
func Emit(req *http.Request, e Event) {
	ctx := req.Context()
	observers := Observers(ctx)
	if len(observers) == 0 {
		return
	}
	e.Method, e.Host = cmp.Or(req.Method, http.MethodGet), req.URL.Host
	e.Scope, e.Tenant = Scope(ctx), Tenant(ctx)
	for _, o := range observers {
		o.Observe(ctx, e)
	}
}
