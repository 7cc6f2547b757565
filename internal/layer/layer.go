// Package layer has what the layers tell one another privately, and the duties that they share.
package layer

import (
	"net/http"

	"github.com/steady/steady/transport"
)

// Inner is embedded in a layer's RoundTripper. It holds the transport beneath, and forwards
// CloseIdleConnections to it.
type Inner struct {
	Next http.RoundTripper
	// Gate is that of the stack which the transport is part of, or nil.
	Gate *Gate
}

// Over returns the Inner for next. Nil means transport.NewBase.
func Over(next http.RoundTripper) Inner {
	if next == nil {
		next = transport.NewBase()
	}
	gate := gateOf(next)
	if !IsOurs(next) {
		next = &edge{Inner{next, gate}}
	}
	return Inner{next, gate}
}

// IsOurs reports whether rt is the RoundTripper of one of steady's layers.
func IsOurs(rt http.RoundTripper) bool {
	_, ours := rt.(interface{ isLayer() })
	return ours
}

func (Inner) isLayer() {}

func (i Inner) gate() *Gate { return i.Gate }

// CloseIdleConnections reaches the transport beneath.
func (i Inner) CloseIdleConnections() { (&http.Client{Transport: i.Next}).CloseIdleConnections() }

// Fail ends a call that will not be sent: it closes the request's body and returns err.
func Fail(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return transport.Outcome{MayHaveRun: FollowsWrite(req)}.Record(nil, err)
}

// IsRead reports whether the method of req changes nothing, so that no proof is ever needed.
func IsRead(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY", "PROPFIND":
		return true
	}
	return false
}

// FollowsWrite reports whether redirects have led to req from a write that may have run. req may be nil.
func FollowsWrite(req *http.Request) bool {
	if req == nil || req.Response == nil {
		return false
	}
	// Nothing else leaves a call in doubt that was answered with a 404.
	hop := &http.Request{Method: req.Method, Response: req.Response}
	return transport.OutcomeOf(&http.Response{StatusCode: http.StatusNotFound, Request: hop}, nil).MayHaveRun
}

// Refuse is Fail for a local refusal, which it also reports to observers. A refused hedge is not
// reported, since its call goes on.
func Refuse(req *http.Request, r *transport.Refusal) (*http.Response, error) {
	resp, err := Fail(req, r)
	if KindOf(req.Context()) == transport.AttemptHedge {
		return resp, err
	}
	transport.Emit(req, transport.Event{Kind: transport.EventRefusal, Layer: r.Layer, Key: r.Key, Err: r, Duration: r.RetryAfter})
	return resp, err
}

// Status is the status of resp for an event: 0 if there is no response.
func Status(resp *http.Response) int {
	if resp == nil {
		return 0
	}
	return resp.StatusCode
}
