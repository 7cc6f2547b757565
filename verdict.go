package steady

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/signal"
)

// Verdict is your own reading of an answer. The zero value leaves the reading to steady.
type Verdict struct {
	Kind VerdictKind
	// Wait is the least time before a Throttled or Transient call is sent again. Zero means the wait
	// that the answer states, if it states one.
	Wait time.Duration
	// Reach says which calls a Throttled verdict holds back. Zero means the same as for a 429.
	Reach Reach
}

// VerdictKind says what an answer means for the next request.
type VerdictKind int

// The kinds of verdict.
const (
	// Throttled is treated as a 429 is: calls are paced, this one is retried, and the breaker ignores it.
	// It is your word that the server did not act, so even a write with no key is sent again.
	Throttled VerdictKind = iota + 1
	// Transient is a failure that may pass. It is retried, but a write that may have run still needs a
	// key. It is a breaker failure unless its status is a 4xx.
	Transient
	// Final goes to the caller as it is. It is not retried, not a breaker failure, and no reason to fall back.
	Final
)

// Reach is how widely a throttle applies, among the calls with the same host, credential and scope.
type Reach int

// The reaches, from narrow to wide.
const (
	ReachCall Reach = iota + 1
	ReachEndpoint
	ReachAll
)

// Classifier gives your verdict on each answer, whatever its status. Every layer above it obeys that
// verdict, so in a [Chain] it comes last. It must be safe for concurrent use.
//
// It must not read resp.Body. Calling body returns about the first 64 KiB, waits up to a second for them,
// and leaves them for the caller to read. Look at the status and headers first, so as not to hold up
// healthy answers.
type Classifier func(resp *http.Response, body func() []byte) Verdict

// Wrap implements transport.Middleware. A nil Classifier gives no verdicts.
func (c Classifier) Wrap(next http.RoundTripper) http.RoundTripper {
	inner := layer.Over(next)
	if c == nil {
		return inner.Next
	}
	return &classifying{layer.Over(attempt.Guard(inner.Next)), c}
}

type classifying struct {
	layer.Inner
	classify Classifier
}

func (t *classifying) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.Next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(resp)
	resp.Request = cmp.Or(resp.Request, req)
	verdict := t.classify(resp, func() []byte { return slices.Clone(signal.Body(resp)) })
	if v, given := verdict.internal(resp.StatusCode); given {
		signal.Override(resp, v)
	}
	return guard.Pass(resp, nil)
}

func (v Verdict) internal(status int) (_ signal.Verdict, given bool) {
	switch {
	case v.Kind == Throttled && v.Reach == ReachCall:
		return signal.Verdict{Kind: signal.Declined, Effect: signal.NotRun, Wait: v.Wait}, true
	case v.Kind == Throttled:
		return signal.Verdict{
			Kind: signal.Throttled, Effect: signal.NotRun, Wait: v.Wait, Local: v.Reach == ReachEndpoint, Global: v.Reach == ReachAll,
		}, true
	case v.Kind == Transient && status/100 == 4:
		return signal.Verdict{Kind: signal.Declined, Wait: v.Wait}, true
	case v.Kind == Transient:
		return signal.Verdict{Kind: signal.Failed, Wait: v.Wait}, true
	}
	return signal.Verdict{}, v.Kind == Final
}
