package observe

import (
	"context"
	"time"

	"github.com/steady/steady/internal/timeline"
)

// TrackTimeline returns a context, and a function that says where the time has gone since: in which waits,
// attempts and bodies. It covers every call that is made with the context through a steady.Stack or a
// steady.Chain, so it works behind any SDK, and includes the SDK's own retries and redirects.
//
// Take a new context for each operation, and call the function as soon as the operation is over, since the
// timeline runs up to that moment. It may be called more than once, and from any goroutine.
func TrackTimeline(ctx context.Context) (context.Context, func() Timeline) {
	ctx, t := timeline.Track(ctx)
	return ctx, func() Timeline { return newTimeline(t.ID, t.Start, t.Records()) }
}

// Timeline says where the time of a call went, or of the calls that make up one operation. It holds no path,
// query, credential or body, and no text of a transport's error. Print it, or encode it as JSON.
type Timeline struct {
	// ID is the call_id in the log lines of its calls.
	ID    string    `json:"id"`
	Start time.Time `json:"start"`
	// Duration is the whole time, and is exactly the sum of the parts' durations.
	Duration time.Duration `json:"duration_ns"`

	// Method, Host and Tenant are those of the first call.
	Method string `json:"method,omitempty"`
	Host   string `json:"host,omitempty"`
	Tenant string `json:"tenant,omitempty"`
	// Status or Error is the result of the last call, and neither is set while that runs. Error is a word from
	// [Classify].
	Status int    `json:"status,omitempty"`
	Error  string `json:"error,omitempty"`

	// Parts are in the order in which they began.
	Parts []Part `json:"parts"`
	// Omitted counts the parts and calls that there was no room for. Their time is in parts with the
	// reason "omitted".
	Omitted int `json:"omitted,omitempty"`
}

// Part is one stretch of a [Timeline]. Fields that do not apply are zero. Later releases may add kinds and reasons.
type Part struct {
	// Kind is one of these, each with its reasons:
	//
	//	wait     rate, cap, learned quota, learned cap, tokens, pause, breaker, pool, backoff, duplicate, store,
	//	         or custom layer (from transport.RecordWait)
	//	attempt  first, retry, hedge, probe or redirect; it ends at the response headers
	//	body     none; it ends when the body has been read or closed
	//	refusal  why a layer did not send an attempt, such as "the queue is full"
	//	other    layers (in the stack, and none of the above), caller (outside the stack, as in an SDK's own
	//	         backoff), replay, last resort or omitted
	Kind   string `json:"kind"`
	Reason string `json:"reason,omitempty"`
	// Call is the number of the call that the part belongs to, from 1. It is 0 for time outside any call.
	Call int `json:"call,omitempty"`

	// Offset is when the part began, counted from the timeline's Start.
	Offset time.Duration `json:"offset_ns"`
	// Duration is the part's share of the whole. Overlap is further time for which it ran beside another part,
	// and which counts as that part's: a copy that lost a hedge has only Overlap once the other has been sent.
	Duration time.Duration `json:"duration_ns"`
	Overlap  time.Duration `json:"overlap_ns,omitempty"`
	// Running says that an attempt or a body had not ended.
	Running bool `json:"running,omitempty"`

	// Layer and Key say where a call waited or was refused, as in transport.Event.
	Layer string `json:"layer,omitempty"`
	Key   string `json:"key,omitempty"`

	// Host is where an attempt went. Scope has its model and its pool's member, and Target is the name of its
	// fallback target.
	Host   string `json:"host,omitempty"`
	Scope  string `json:"scope,omitempty"`
	Target string `json:"target,omitempty"`
	// Connect is how much of an attempt went on getting a connection: a free one, or a lookup, dial and handshake.
	Connect time.Duration `json:"connect_ns,omitempty"`
	Status  int           `json:"status,omitempty"`
	// Error is how an attempt or a body failed, as a word from [Classify].
	Error string `json:"error,omitempty"`
	// RequestID is the provider's own id for an attempt, from a response header such as X-Request-Id.
	RequestID string `json:"request_id,omitempty"`
}

// The values of Part.Kind.
const (
	partWait    = "wait"
	partAttempt = "attempt"
	partBody    = "body"
	partRefusal = "refusal"
	partOther   = "other"
)
