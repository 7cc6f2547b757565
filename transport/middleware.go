// Package transport holds what every layer of a steady stack shares: the [Middleware] interface,
// the per-call settings that travel in a context, [Event], [Refusal] and [Outcome]. It also has
// the parts that sit at the edges of a stack: the base transport, timeouts and a router.
//
// It needs only the standard library, so a layer of your own can depend on it freely.
package transport

import "net/http"

// Middleware is one layer of a stack. Its state belongs to the value, so transports wrapped by
// the same Middleware share that state.
type Middleware interface {
	Wrap(next http.RoundTripper) http.RoundTripper
}

// MiddlewareFunc adapts another library's wrapper, or a function of your own, to [Middleware].
type MiddlewareFunc func(next http.RoundTripper) http.RoundTripper

// Wrap returns f(next). Few wrappers forward CloseIdleConnections, so Wrap does that for them.
func (f MiddlewareFunc) Wrap(next http.RoundTripper) http.RoundTripper {
	next = baseIfNil(next)
	return &adapted{RoundTripper: f(next), next: next}
}

type adapted struct {
	http.RoundTripper
	next http.RoundTripper
}

func (a *adapted) CloseIdleConnections() {
	closeIdle(a.RoundTripper)
	closeIdle(a.next)
}

// RoundTripperFunc adapts a function to [http.RoundTripper].
type RoundTripperFunc func(*http.Request) (*http.Response, error)

// RoundTrip returns f(req).
func (f RoundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func closeIdle(rt http.RoundTripper) {
	(&http.Client{Transport: rt}).CloseIdleConnections()
}

func baseIfNil(rt http.RoundTripper) http.RoundTripper {
	if rt == nil {
		return NewBase()
	}
	return rt
}
