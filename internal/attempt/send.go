// Package attempt sends a request and finds out whether the server can have acted on it.
package attempt

import (
	"errors"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// Send is next.RoundTrip(req), after which transport.OutcomeOf knows all that can be proved: that an
// error came before any connection, or that a 503 turned the request away. What an inner layer has
// recorded about earlier attempts stands.
func Send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	var w *witness
	if !IsRead(req) {
		w = new(witness)
		req = w.watch(req)
	}
	resp, err := next.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusServiceUnavailable {
		return resp, nil
	}
	outcome := transport.OutcomeOf(resp, err)
	switch {
	case outcome.Attempts != 1:
	case err == nil:
		outcome.MayHaveRun = outcome.MayHaveRun && signal.Read(resp).Kind != signal.Overloaded
	case w != nil && w.connections.Load() == 0:
		// A transport that calls neither hook has proved nothing.
		outcome.MayHaveRun = outcome.MayHaveRun && !w.sought.Load()
	case w != nil:
		// net/http resends some requests by itself, and the error tells of the last connection only.
		outcome.MayHaveRun = w.connections.Load() > 1 || w.resought.Load() || outcome.MayHaveRun && !unprocessed(err)
	}
	return outcome.Record(resp, err)
}

// IsRead reports whether the method of req changes nothing, so that no proof is ever needed.
func IsRead(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}

// witness notes whether a request was ever given a connection. A dial error alone is no proof: it may
// come from net/http's own second try, after the first was received.
type witness struct {
	trace            httptrace.ClientTrace
	req              http.Request
	sought, resought atomic.Bool
	connections      atomic.Int32
}

func (w *witness) watch(req *http.Request) *http.Request {
	w.trace.GetConn = func(string) {
		w.sought.Store(true)
		w.resought.Store(w.connections.Load() > 0)
	}
	w.trace.GotConn = func(httptrace.GotConnInfo) { w.connections.Add(1) }
	w.req = *req.WithContext(httptrace.WithClientTrace(req.Context(), &w.trace))
	return &w.req
}

// unprocessed reports whether an HTTP/2 server said that it had not begun on the request.
func unprocessed(err error) bool {
	const refusedStream = 7
	var reset streamError
	if errors.As(err, &reset) {
		return reset.Code == refusedStream
	}
	// net/http gives these as text alone.
	text := err.Error()
	return strings.Contains(text, "received Server's graceful shutdown GOAWAY") ||
		strings.Contains(text, "cannot retry err [stream error") && strings.Contains(text, "REFUSED_STREAM")
}

// streamError has the shape that net/http's unexported HTTP/2 error converts itself to.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (streamError) Error() string { return "HTTP/2 stream error" }
