// Package signal reads what a server's answer says about trying again.
package signal

import (
	"net/http"
	"strings"
	"time"

	"github.com/steady/steady/internal/quota"
)

// Kind sorts answers by what they mean for the next request.
type Kind int

// The kinds of answer.
const (
	// Final is a success, a redirect or the caller's own mistake.
	Final Kind = iota
	// Throttled is a 429, or a 403 that is a rate limit. It will clear.
	Throttled
	// Spent is a refusal for lack of credit or a daily quota. It will not clear soon, and it pauses nobody.
	Spent
	// Oversized is a 429 for a request larger than the whole quota. It never clears.
	Oversized
	// Declined is a 408 or a 425: this request was not acted on, and the server is well.
	Declined
	// Overloaded is a 529, or a 503 with a wait: the request was not acted on, and the server is unwell.
	Overloaded
	// Failed is any other 5xx that may pass. The request may have run.
	Failed
	// Conflict is a 409, which for a keyed write may mean that its first try is still running.
	Conflict
)

// Advice is a server's own word on retrying.
type Advice int

// The kinds of advice.
const (
	NoAdvice Advice = iota
	DoRetry
	DoNotRetry
)

// Verdict is what one answer says.
type Verdict struct {
	Kind   Kind
	Advice Advice
	// Wait is the least time to wait, from the answer's arrival. It is zero if the server named none,
	// and at most MaxWait.
	Wait time.Duration
	// Global is set if the server says that the wait covers all its endpoints.
	Global bool
}

const statusOverloaded = 529

// Read returns the verdict on resp. For the few statuses whose body can change the verdict, it peeks
// at the body, which all layers do only once between them.
func Read(resp *http.Response) Verdict {
	if resp.StatusCode < 400 {
		return Verdict{}
	}
	v := Verdict{Advice: adviceOf(resp.Header)}
	wait, stated := headerWait(resp.Header)
	v.Wait = wait
	switch status := resp.StatusCode; status {
	case http.StatusTooManyRequests, http.StatusForbidden:
		return readRefusal(resp, v, stated)
	case http.StatusRequestTimeout, http.StatusTooEarly:
		v.Kind = Declined
	case http.StatusConflict:
		v.Kind = Conflict
	case http.StatusPaymentRequired:
		// To a payment API a 402 is a declined card, so only the body can say that credit is spent.
		if readBody(resp).spent {
			v.Kind = Spent
		}
	case statusOverloaded:
		v.Kind = Overloaded
	case http.StatusServiceUnavailable:
		v.Kind = Failed
		if stated {
			v.Kind = Overloaded
		}
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
	default:
		if status >= 500 {
			v.Kind = Failed
		}
	}
	return v
}

// IsSpent reports whether resp says that the account's credit is spent. Unlike Read, it also looks
// into a 400, which is how Anthropic reports a limit that the customer set.
func IsSpent(resp *http.Response) bool {
	if resp.StatusCode == http.StatusBadRequest {
		return readBody(resp).spent
	}
	return Read(resp).Kind == Spent
}

// secondaryWait is what GitHub asks of a client that meets a secondary limit with no stated wait.
const secondaryWait = time.Minute

func readRefusal(resp *http.Response, v Verdict, stated bool) Verdict {
	body := readBody(resp)
	switch {
	case body.spent:
		return Verdict{Kind: Spent, Advice: v.Advice}
	case body.oversized:
		return Verdict{Kind: Oversized, Advice: v.Advice}
	}
	reset, exhausted := quota.Exhausted(resp.Header)
	if resp.StatusCode == http.StatusForbidden && !stated && !exhausted && !body.secondary {
		return v
	}
	v.Kind = Throttled
	v.Global = body.secondary || body.global || isTrue(resp.Header, "X-Ratelimit-Global")
	switch {
	case stated:
	case body.wait > 0:
		v.Wait = body.wait
	case exhausted:
		v.Wait = reset
	case body.secondary:
		v.Wait = secondaryWait
	}
	return v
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
