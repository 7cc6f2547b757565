// Package attempt sends a request and finds out whether the server can have acted on it.
package attempt

import (
	"net/http"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// Send calls next.RoundTrip(req), and records for transport.OutcomeOf whether a write may have run. It did
// not run if an error came before any connection, if a 408 came before the request was sent whole, or if
// the answer's verdict says so. What an inner layer has recorded about earlier attempts is kept.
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
	if w == nil && resp.StatusCode < http.StatusBadRequest || signal.IsPlainSuccess(resp) {
		return resp, nil
	}
	v := signal.Read(resp)
	switch {
	case v == signal.Verdict{} && resp.StatusCode < http.StatusMultipleChoices:
		return resp, nil
	case showsMayHaveRun(req, resp, v),
		w.wasResent() && transport.RepeatableOf(req) == transport.RepeatAtOrigin && transport.OutcomeOf(resp, nil).Attempts == 1:
		return recordMayHaveRun(resp)
	case v.Effect == signal.NotRun, resp.StatusCode == http.StatusRequestTimeout && w.wasCutShort():
		return asRefused(resp).Record(resp, nil)
	}
	return resp, nil
}

// SendUntraced is next.RoundTrip(req) for the top of a chain, which may have no layer that calls Send. It
// never proves that a write did not run. It only keeps a 4xx from being taken for such proof when the
// answer, or a redirect that led here, shows that the write may have run.
func SendUntraced(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := next.RoundTrip(req)
	if err != nil || resp == nil || resp.StatusCode < http.StatusBadRequest || transport.OutcomeOf(resp, nil).MayHaveRun {
		return resp, err
	}
	// A layer that makes up an answer may leave out its Request, and with it the redirects.
	if layer.FollowsWrite(req) || !layer.IsRead(req) && showsMayHaveRun(req, resp, signal.Read(resp)) {
		return recordMayHaveRun(resp)
	}
	return resp, nil
}

// showsMayHaveRun reports whether an answer, whatever its status, shows that req may have taken effect.
func showsMayHaveRun(req *http.Request, resp *http.Response, v signal.Verdict) bool {
	if v.Effect != signal.ByStatus {
		return v.Effect == signal.MayHaveRun
	}
	return resp.StatusCode == http.StatusConflict && IsKeyedWrite(req)
}

func recordMayHaveRun(resp *http.Response) (*http.Response, error) {
	return transport.Outcome{Attempts: transport.OutcomeOf(resp, nil).Attempts, MayHaveRun: true}.Record(resp, nil)
}

// asRefused is the outcome that resp would have if it were a 429. It is still "may have run" if an inner
// layer recorded that of an earlier attempt, or if a write that may have run was redirected here.
func asRefused(resp *http.Response) transport.Outcome {
	return transport.OutcomeOf(&http.Response{StatusCode: http.StatusTooManyRequests, Request: resp.Request}, nil)
}

// IsKeyedWrite reports whether req is a write with an idempotency key: in a well-known header, or in
// a custom one, for which the key layer marks the request as repeatable at its origin.
func IsKeyedWrite(req *http.Request) bool {
	if layer.IsRead(req) {
		return false
	}
	post := &http.Request{Method: http.MethodPost, Header: req.Header}
	return transport.RepeatableOf(post) == transport.RepeatAtOrigin ||
		transport.RepeatableOf(post.WithContext(req.Context())) == transport.RepeatAtOrigin
}
