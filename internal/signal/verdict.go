// Package signal reads what a server's answer says about trying again. Read gives the one verdict that
// every layer obeys. What is known of single services is data, in vendors.go.
package signal

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/internal/quota"
)

// Kind sorts answers by what they mean for the next request.
type Kind uint8

// The kinds of answer. Any of them can come with any status, a 200 included.
const (
	// Final is a success, a redirect or the caller's own mistake.
	Final Kind = iota
	// Throttled is a refusal by a rate limit, such as a 429. It will clear.
	Throttled
	// Spent is a refusal for lack of credit or a daily quota. It will not clear soon, and it pauses nobody.
	Spent
	// Oversized is a refusal of a request larger than the whole quota. It never clears.
	Oversized
	// Declined is a passing failure of this call alone, such as a 408 or a refusal from a cache. The
	// server is well, and nobody else has to wait.
	Declined
	// Overloaded is a 529, or a 503 with a wait: the request was not acted on, and the server is unwell.
	Overloaded
	// Failed is any other failure of the server that may pass. The request may have run.
	Failed
	// Conflict is a 409 or its like, which for a keyed write may mean that its first try is still running.
	Conflict
)

// Advice is what a header such as X-Should-Retry says.
type Advice uint8

// The kinds of advice.
const (
	NoAdvice Advice = iota
	DoRetry
	DoNotRetry
)

// Effect is what an answer says of whether its request was acted on, where its status would mislead.
type Effect uint8

// The effects.
const (
	ByStatus Effect = iota
	NotRun
	MayHaveRun
)

// Verdict is what one answer says.
type Verdict struct {
	// Wait is the least time to wait, from the answer's arrival. It is zero if the server named none,
	// and at most MaxWait.
	Wait   time.Duration
	Kind   Kind
	Advice Advice
	Effect Effect
	// Global is set if the wait is known to cover all the server's endpoints, and Local if it is known to
	// cover only the endpoint that drew it.
	Global, Local bool
}

// IsFailure reports whether the answer shows that the server is unwell.
func (v Verdict) IsFailure() bool { return v.Kind == Failed || v.Kind == Overloaded }

// IsRefusal reports whether a quota turned the request away, which says nothing of the server's health.
func (v Verdict) IsRefusal() bool {
	return v.Kind == Throttled || v.Kind == Spent || v.Kind == Oversized
}

// Read returns the verdict on resp: the one given to Override, or else what its status, headers and body
// say. For the few answers whose body can change the verdict, it peeks at the body, which all layers do
// only once between them. A healthy answer costs a look at its path, and no allocation.
func Read(resp *http.Response) Verdict {
	if anyOverride.Load() {
		if v, ok := overrideOf(resp); ok {
			return v
		}
	}
	switch {
	case resp.StatusCode >= http.StatusBadRequest:
		return readFailure(resp)
	case mayHideFailure(resp):
		return readSuccess(resp)
	}
	return Verdict{}
}

// IsPlainSuccess reports whether Read is sure to find nothing in resp. It never touches the body.
func IsPlainSuccess(resp *http.Response) bool {
	return resp.StatusCode < http.StatusMultipleChoices && !anyOverride.Load() && !mayHideFailure(resp)
}

func readFailure(resp *http.Response) Verdict {
	a := answer{status: resp.StatusCode, header: resp.Header}
	if bodyMatters(a.status) {
		a.fields = parseFields(Body(resp))
	}
	return a.verdict()
}

// answer is a failure as the rules see it.
type answer struct {
	status int
	header http.Header
	fields fields
}

func (a *answer) verdict() Verdict {
	wait, stated := headerWait(a.header)
	v := Verdict{Kind: a.kindByStatus(stated), Advice: adviceOf(a.header), Wait: wait}
	known := a.match()
	if known != nil {
		v.Kind, v.Effect, v.Global, v.Local = known.kind, known.effect, known.global, known.local
	}
	if v.Kind == Throttled {
		v.Global = v.Global || a.fields.get("global") == "true" || isTrue(a.header, "X-Ratelimit-Global")
		v.Local = !v.Global && (v.Local || quota.IsLocal(a.header))
		if !stated {
			v.Wait = a.impliedWait()
		}
		if !stated && v.Wait == 0 && known != nil {
			v.Wait = known.wait
		}
		if a.fields.namesLongQuota() || v.Wait == 0 && a.fields.mentionsLongQuota() {
			v.Kind = Spent
		}
	} else if !stated && v.Kind != Final {
		v.Wait = a.fields.wait(a.header)
	}
	return a.complete(v)
}

// complete applies the rules that hold for every verdict, whether it came from the table or from the user.
func (a *answer) complete(v Verdict) Verdict {
	switch {
	case a.fields.reportsWork(), v.IsRefusal() && a.fields.executionBegan():
		v.Effect = MayHaveRun
	case v.Effect == ByStatus && a.status/100 != 4 && (v.IsRefusal() || v.Kind == Overloaded):
		v.Effect = NotRun
	}
	switch {
	case v.Kind == Spent || v.Kind == Oversized:
		v.Wait, v.Global, v.Local = 0, false, false
	case (v.Kind == Throttled || v.Kind == Overloaded) && quota.IsCached(a.header):
		// A cached refusal was meant for an earlier call, perhaps another client's, so it pauses nobody.
		v.Kind, v.Global, v.Local, v.Wait = Declined, false, false, max(0, v.Wait-quota.Age(a.header))
	}
	return v
}

// Statuses that net/http has no name for.
const (
	statusCalmDown      = 420
	statusNoCapacity    = 498
	statusOverBandwidth = 509
	statusOverloaded    = 529
)

func (a *answer) kindByStatus(waitStated bool) Kind {
	switch a.status {
	case http.StatusTooManyRequests:
		return Throttled
	case http.StatusForbidden:
		if _, exhausted := quota.Exhausted(a.header); waitStated || exhausted {
			return Throttled
		}
	case http.StatusRequestTimeout, http.StatusTooEarly:
		return Declined
	case http.StatusConflict:
		return Conflict
	case statusOverloaded:
		return Overloaded
	case http.StatusServiceUnavailable:
		if waitStated {
			return Overloaded
		}
		return Failed
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
	default:
		if a.status >= http.StatusInternalServerError {
			return Failed
		}
	}
	return Final
}

// impliedWait is the wait of a throttle with no retry header, from the most exact source that has one.
func (a *answer) impliedWait() time.Duration {
	reset, _ := quota.Exhausted(a.header)
	if wait := cmp.Or(prefixedWait(a.header), a.fields.wait(a.header), reset, quota.LoneReset(a.header)); wait > 0 {
		return wait
	}
	return a.fields.waitInProse()
}

func adviceOf(h http.Header) Advice {
	if isTrue(h, "Idempotent-Replayed") {
		return DoNotRetry // the same key would only fetch the same stored failure
	}
	for _, name := range [...]string{"X-Should-Retry", "Stripe-Should-Retry"} {
		switch h.Get(name) {
		case "true":
			return DoRetry
		case "false":
			return DoNotRetry
		}
	}
	return NoAdvice
}

func isTrue(h http.Header, name string) bool { return strings.EqualFold(h.Get(name), "true") }
