package steady

import (
	"context"
	"net/http"
	"sync"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/timeline"
	"github.com/steady/steady/transport"
)

// TrackOutcome returns a context, and a function that gives the outcome of all the calls made with it
// so far through a [Stack] or a [Chain]. It works behind any SDK, whatever that does with errors, and
// it covers the SDK's own retries. Take a new context for each operation.
//
// MayHaveRun is true while a call is in flight. It is also true if no call has been seen, since an SDK
// that does not use the stack would look the same.
func TrackOutcome(ctx context.Context) (context.Context, func() transport.Outcome) {
	t := &tracker{outer: trackerOf(ctx)}
	return context.WithValue(ctx, trackerKey{}, t), t.outcome
}

type trackerKey struct{}

func trackerOf(ctx context.Context) *tracker {
	t, _ := ctx.Value(trackerKey{}).(*tracker)
	return t
}

type tracker struct {
	outer *tracker // of an enclosing TrackOutcome, which is told as well

	mu       sync.Mutex
	seen     bool
	attempts int
	unknown  int // calls that are in flight, or may have run
	// redirect is the latest answer that is counted in unknown and may be followed. If it is, the outcome
	// of the next hop replaces it, since that outcome covers the whole chain of redirects.
	redirect *http.Response
}

func (t *tracker) outcome() transport.Outcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	return transport.Outcome{Attempts: t.attempts, MayHaveRun: !t.seen || t.unknown > 0}
}

func (t *tracker) begin(req *http.Request) {
	for ; t != nil; t = t.outer {
		t.mu.Lock()
		if req.Response == nil || req.Response != t.redirect {
			t.unknown++
		}
		t.seen, t.redirect = true, nil
		t.mu.Unlock()
	}
}

func (t *tracker) end(resp *http.Response, err error) {
	outcome := transport.OutcomeOf(resp, err)
	for ; t != nil; t = t.outer {
		t.mu.Lock()
		t.attempts += outcome.Attempts
		if !outcome.MayHaveRun {
			t.unknown--
		} else if layer.Status(resp)/100 == 3 {
			t.redirect = resp
		}
		t.mu.Unlock()
	}
}

// outermost is the top of every chain. It makes the outcome true whichever layers the chain has, and
// reports it to the call's tracker. It also begins the call's timeline.
type outermost struct{ layer.Inner }

func (o *outermost) RoundTrip(req *http.Request) (*http.Response, error) {
	if t := timeline.TrackerOf(req.Context()); t != nil {
		return t.RoundTrip(req, o.RoundTrip) // which comes back here with no tracker
	}
	t := trackerOf(req.Context())
	if t == nil {
		return attempt.SendUntraced(o.Next, req)
	}
	t.begin(req)
	// A chain beneath this one must not count the call again.
	resp, err := attempt.SendUntraced(o.Next, req.WithContext(context.WithValue(req.Context(), trackerKey{}, nil)))
	t.end(resp, err)
	return resp, err
}
