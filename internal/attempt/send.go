// Package attempt sends a request and finds out whether the server can have acted on it.
package attempt

import (
	"net/http"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// Send is next.RoundTrip(req), after which transport.OutcomeOf knows all that can be proved: that an
// error came before any connection, that a 503 turned the request away, or that a 409 may stand for
// an earlier try. What an inner layer has recorded about earlier attempts stands.
func Send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	var w *witness
	if !layer.IsRead(req) {
		w = newWitness(req)
		req = &w.req
	}
	resp, err := next.RoundTrip(req)
	if err == nil && w != nil && w.connections.Load() > 1 && IsKeyedWrite(req) {
		// net/http resends a keyed write by itself, and a refusal speaks only for the last copy.
		if transport.OutcomeOf(resp, nil).Attempts == 1 {
			return transport.Outcome{Attempts: 1, MayHaveRun: true}.Record(resp, nil)
		}
	}
	if err == nil && resp.StatusCode != http.StatusServiceUnavailable && resp.StatusCode != http.StatusConflict {
		return resp, nil
	}
	outcome := transport.OutcomeOf(resp, err)
	switch {
	case err == nil && resp.StatusCode == http.StatusConflict:
		outcome.MayHaveRun = outcome.MayHaveRun || IsKeyedWrite(req)
	case outcome.Attempts != 1:
	case err == nil:
		outcome.MayHaveRun = outcome.MayHaveRun && signal.Read(resp).Kind != signal.Overloaded
	case w != nil:
		outcome.MayHaveRun = w.mayHaveRun(outcome.MayHaveRun, err)
	}
	return outcome.Record(resp, err)
}

// IsKeyedWrite reports whether req is a write with an idempotency key: in a known header, or in
// another that a layer vouched for by making the request repeatable at its origin.
func IsKeyedWrite(req *http.Request) bool {
	if layer.IsRead(req) {
		return false
	}
	post := &http.Request{Method: http.MethodPost, Header: req.Header}
	return transport.RepeatableOf(post) == transport.RepeatAtOrigin ||
		transport.RepeatableOf(post.WithContext(req.Context())) == transport.RepeatAtOrigin
}
