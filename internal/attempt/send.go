// Package attempt sends a request and finds out whether the server can have acted on it.
package attempt

import (
	"net/http"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// Send is next.RoundTrip(req), after which transport.OutcomeOf knows all that can be proved: that an
// error came before any connection, that a 408 came before the request's end, or what the answer's
// verdict says of its effect. What an inner layer has recorded about earlier attempts stands.
func Send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	var w *tracedWrite
	if !layer.IsRead(req) {
		w = traceWrite(req)
		req = &w.req
	}
	resp, err := next.RoundTrip(req)
	if err != nil {
		outcome := transport.OutcomeOf(nil, err)
		if w != nil && outcome.Attempts == 1 {
			outcome.MayHaveRun = w.mayHaveRun(outcome.MayHaveRun, err)
		}
		return outcome.Record(nil, err)
	}
	if w == nil && resp.StatusCode < http.StatusBadRequest {
		return resp, nil
	}
	v := signal.Read(resp)
	switch {
	case v == signal.Verdict{} && resp.StatusCode < http.StatusMultipleChoices:
		return resp, nil
	case leavesDoubt(req, resp, v),
		w.wasResent() && transport.RepeatableOf(req) == transport.RepeatAtOrigin && transport.OutcomeOf(resp, nil).Attempts == 1:
		return inDoubt(resp)
	case v.Effect == signal.NotRun, resp.StatusCode == http.StatusRequestTimeout && w.wasCutShort():
		return asRefused(resp).Record(resp, nil)
	}
	return resp, nil
}

// Settle is next.RoundTrip(req) for the top of a chain, which may have no layer that calls Send. It
// gathers no proof, but it sees that a 4xx which leaves doubt is not taken for proof.
func Settle(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	if err != nil || resp == nil || resp.StatusCode < http.StatusBadRequest || layer.IsRead(req) || transport.OutcomeOf(resp, nil).MayHaveRun {
		return resp, err
	}
	if leavesDoubt(req, resp, signal.Read(resp)) {
		return inDoubt(resp)
	}
	return resp, nil
}

// leavesDoubt reports whether an answer, whatever its status, shows that req may have taken effect.
func leavesDoubt(req *http.Request, resp *http.Response, v signal.Verdict) bool {
	if v.Effect != signal.ByStatus {
		return v.Effect == signal.MayHaveRun
	}
	return resp.StatusCode == http.StatusConflict && IsKeyedWrite(req)
}

// inDoubt records that a call may have run.
func inDoubt(resp *http.Response) (*http.Response, error) {
	return transport.Outcome{Attempts: transport.OutcomeOf(resp, nil).Attempts, MayHaveRun: true}.Record(resp, nil)
}

// asRefused is the outcome that resp would have with a status that proves a refusal. It keeps the doubt
// of an inner layer's record, and of the redirects that led here.
func asRefused(resp *http.Response) transport.Outcome {
	return transport.OutcomeOf(&http.Response{StatusCode: http.StatusTooManyRequests, Request: resp.Request}, nil)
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
