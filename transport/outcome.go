package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
)

// Outcome is what the layers know about a call beyond its last response or error.
type Outcome struct {
	// Attempts counts the times that the call was tried. Local refusals are not counted.
	Attempts int
	// MayHaveRun is false only if there is proof that no attempt took effect. It covers every attempt: if
	// one lost its reply and the next was answered with a 429, the call may have run.
	MayHaveRun bool
}

// OutcomeOf returns the outcome of a call from what RoundTrip or [http.Client.Do] returned. Behind
// an SDK, pass a nil response and the SDK's error. Where no layer left a record, it goes by the
// status or error alone, and reports MayHaveRun unless that proves otherwise.
func OutcomeOf(resp *http.Response, err error) Outcome {
	if err != nil || resp == nil {
		return outcomeOfError(err)
	}
	if req := resp.Request; req != nil {
		// A later call may reuse this request's context, so a record counts only for the request that owns it.
		if r, ok := req.Context().Value(outcomeKey{}).(*outcomeRecord); ok && r.owner == req {
			return r.Outcome
		}
	}
	return Outcome{Attempts: 1, MayHaveRun: !provesNoEffect(resp.StatusCode) || followsWrite(resp.Request)}
}

// Record attaches o to a result for [OutcomeOf] to find. A layer that sends a call more than once
// returns through it. An error stays visible to [errors.Is] and [errors.As].
func (o Outcome) Record(resp *http.Response, err error) (*http.Response, error) {
	if o == OutcomeOf(resp, err) {
		return resp, err
	}
	if err != nil {
		return nil, &outcomeError{err: err, outcome: o}
	}
	req := resp.Request
	if req == nil {
		req = new(http.Request)
	}
	r := &outcomeRecord{Outcome: o}
	r.owner = req.WithContext(context.WithValue(req.Context(), outcomeKey{}, r))
	resp.Request = r.owner
	return resp, nil
}

func provesNoEffect(status int) bool {
	const overloaded, balancerGaveUp, callerGaveUp = 529, 460, 499
	switch status {
	case http.StatusRequestTimeout, balancerGaveUp, callerGaveUp:
		return false // a proxy may send these after it has passed the whole request on
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported, overloaded:
		return true
	}
	return status >= 400 && status < 500
}

// followsWrite reports whether redirects have led to req from a write that may have run. A write is
// redirected to a GET once it is done, and a repeatable one may have been retried after a lost reply.
func followsWrite(req *http.Request) bool {
	if req == nil {
		return false
	}
	for hop := req.Response; hop != nil && hop.Request != nil; hop = hop.Request.Response {
		if isRead(hop.Request) {
			continue
		}
		if isRead(req) || OutcomeOf(hop, nil).Attempts > 1 && RepeatableOf(hop.Request) != RepeatNever {
			return true
		}
	}
	return false
}

func outcomeOfError(err error) Outcome {
	var (
		recorded *outcomeError
		refusal  *Refusal
		notTLS   tls.RecordHeaderError
	)
	switch {
	case errors.As(err, &recorded):
		return recorded.outcome
	case errors.As(err, &refusal):
		return Outcome{}
	case errors.As(err, &notTLS) && notTLS.Conn != nil:
		// Nothing was sent. This needs no record, so the error stays unwrapped, as http.Client needs it to be
		// in order to say that the server answered in plain HTTP.
		return Outcome{Attempts: 1}
	}
	return Outcome{Attempts: 1, MayHaveRun: true}
}

type outcomeKey struct{}

type outcomeRecord struct {
	Outcome
	owner *http.Request
}

type outcomeError struct {
	err     error
	outcome Outcome
}

func (e *outcomeError) Error() string { return e.err.Error() }
func (e *outcomeError) Unwrap() error { return e.err }

// Timeout is here because url.Error asks only the error directly beneath it.
func (e *outcomeError) Timeout() bool {
	var cause net.Error
	return errors.As(e.err, &cause) && cause.Timeout()
}

// Temporary completes [net.Error].
func (e *outcomeError) Temporary() bool { return e.Timeout() }
