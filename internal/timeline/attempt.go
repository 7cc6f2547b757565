package timeline

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// Send is base.RoundTrip(req), recorded as an attempt and its body.
func (c *Call) Send(base http.RoundTripper, req *http.Request) (resp *http.Response, err error) {
	ctx := req.Context()
	a := &sending{call: c, req: req}
	a.span = c.add(Span{Kind: Attempt, Start: time.Now(), Reason: reasonFor(req), Host: hostOf(req), Scope: own(transport.Scope(ctx))})
	if outer, ok := ctx.Value(sendingKey{}).(*sending); ok {
		outer.yieldTo(req)
	}
	traced := req.WithContext(httptrace.WithClientTrace(context.WithValue(ctx, sendingKey{}, a), a.hooks()))
	err = ErrPanicked
	defer func() { a.end(resp, err) }()
	resp, err = base.RoundTrip(traced)
	if resp != nil && resp.Request == traced {
		resp.Request = req
	}
	return resp, err
}

var attemptReasons = map[transport.AttemptKind]string{
	transport.AttemptFirst: "first", transport.AttemptRetry: "retry", transport.AttemptHedge: "hedge", transport.AttemptProbe: "probe",
}

func reasonFor(req *http.Request) string {
	kind := transport.AttemptOf(req.Context()).Kind
	if kind == transport.AttemptFirst && req.Response != nil {
		return "redirect"
	}
	return attemptReasons[kind]
}

// sending is an attempt in flight. The call's lock guards its span and seeking.
type sending struct {
	call    *Call
	req     *http.Request
	span    *Span
	seeking time.Time // since when it has wanted a connection; zero if it does not
}

type sendingKey struct{}

// yieldTo hides the attempt if its base turns out to be another stack, which records what is really sent.
// A different request with the same context, such as one for a token, leaves it as it is.
func (a *sending) yieldTo(inner *http.Request) {
	a.call.mu.Lock()
	defer a.call.mu.Unlock()
	if a.span.End.IsZero() && inner.Method == a.req.Method && inner.URL != nil && a.req.URL != nil && inner.URL.Path == a.req.URL.Path {
		a.span.hidden = true
	}
}

func (a *sending) hooks() *httptrace.ClientTrace {
	return &httptrace.ClientTrace{
		GetConn: func(string) { a.seek(true) },
		GotConn: func(httptrace.GotConnInfo) { a.seek(false) },
	}
}

// seek adds any time spent in getting a connection to the span, and notes whether the attempt now wants one.
func (a *sending) seek(wanted bool) {
	a.call.mu.Lock()
	defer a.call.mu.Unlock()
	now := time.Now()
	if !a.seeking.IsZero() {
		a.span.Connect += now.Sub(a.seeking)
	}
	if a.seeking = (time.Time{}); wanted {
		a.seeking = now
	}
}

func (a *sending) end(resp *http.Response, err error) {
	a.seek(false)
	var id string
	var refusal *transport.Refusal
	if err != nil {
		err = endingOf(a.req.Context(), err)
	} else if resp != nil {
		id = requestID(a.req, resp)
	}
	a.call.mu.Lock()
	now, s := time.Now(), a.span
	s.End, s.Status, s.Err, s.RequestID = now, layer.Status(resp), err, id
	s.hidden = s.hidden || errors.As(err, &refusal) // a stack beneath sent nothing, and has reported why
	hidden := s.hidden
	a.call.mu.Unlock()
	if !hidden && err == nil && respbody.IsPending(a.req, resp) {
		a.watchBody(resp, now)
	}
}

func (a *sending) watchBody(resp *http.Response, start time.Time) {
	c, ctx := a.call, a.req.Context()
	body := c.add(Span{Kind: Body, Start: start})
	respbody.OnEnd(resp, func(err error) {
		if errors.Is(err, io.EOF) {
			err = nil
		} else if err != nil {
			err = endingOf(ctx, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		body.End, body.Err = time.Now(), err
	})
}

// requestIDHeaders are where providers put the id that their support asks for. A CDN's comes last.
var requestIDHeaders = [...]string{
	"X-Request-Id", "Request-Id", "X-Amzn-Requestid", "X-Amz-Request-Id", "X-Github-Request-Id", "X-Ms-Request-Id",
	"Apim-Request-Id", "Twilio-Request-Id", "Paypal-Debug-Id", "X-Slack-Req-Id", "Audit-Id", "Cf-Ray",
}

// requestID returns the provider's id for an answer. It leaves out one that echoes a secret of the request.
func requestID(req *http.Request, resp *http.Response) string {
	for _, name := range requestIDHeaders {
		if id := resp.Header.Get(name); id != "" && !echoes(id, req) {
			return own(id)
		}
	}
	return ""
}

// echoes reports whether text holds the path, the query or a credential of req.
func echoes(text string, req *http.Request) bool {
	if req.URL == nil {
		return true
	}
	const tooShort = 3 // a shorter string would match by chance
	holds := func(secret string) bool { return len(secret) > tooShort && strings.Contains(text, secret) }
	for _, value := range transport.Credentials(req) {
		if holds(value[strings.LastIndexAny(value, " :")+1:]) { // without "Bearer " or a user's name
			return true
		}
	}
	return holds(req.URL.Path) || holds(req.URL.EscapedPath()) || holds(req.URL.RawQuery)
}
