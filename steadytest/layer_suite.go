package steadytest

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

const (
	chatURL  = "http://provider.test/v1/chat/completions"
	chatBody = `{"model":"small","messages":[]}`
)

// A situation is how the server behaves, and the status that the caller must then get, if one is certain.
type situation struct {
	steps   []kit.Step
	status  int
	timeout time.Duration // the caller's
}

var situations = map[string]situation{
	"success":       {steps: []kit.Step{healthy}, status: 200},
	"slow success":  {steps: []kit.Step{kit.After(3*time.Second, healthy)}, status: 200},
	"bad request":   {steps: []kit.Step{kit.Answer(400, "answer")}, status: 400},
	"redirect":      {steps: []kit.Step{kit.Answer(307, "answer", "Location", "/next"), healthy}, status: 307},
	"upgrade":       {steps: []kit.Step{kit.Answer(101, "answer")}, status: 101},
	"throttled":     {steps: []kit.Step{kit.Answer(429, "answer", "Retry-After", "2"), healthy}},
	"outage":        {steps: []kit.Step{kit.Answer(503, "answer")}, status: 503},
	"long errors":   {steps: []kit.Step{kit.Answer(429, strings.Repeat("x", 100<<10)), kit.Answer(529, strings.Repeat("x", 100<<10)), healthy}},
	"lost reply":    {steps: []kit.Step{kit.Lost(io.EOF)}},
	"no connection": {steps: []kit.Step{kit.Unsent(io.EOF)}},
	"deadline":      {steps: []kit.Step{kit.After(time.Hour, healthy)}, timeout: 5 * time.Second},
	"too late":      {steps: []kit.Step{kit.After(time.Hour, healthy)}, timeout: -1},
	"panic":         {steps: []kit.Step{kit.After(2*time.Second, func(*http.Request) (*http.Response, error) { panic(kit.ErrBoom) })}},
}

var healthy = kit.Answer(200, "answer")

// TestLayer checks that a layer keeps the rules of an [http.RoundTripper], as steady's own layers do:
//
//   - It leaves the caller's request unchanged, sends its whole body, and closes that body once.
//   - It returns a response or an error, never both, by the caller's deadline, and follows no redirect.
//   - The response's body stays readable until it is closed, and that of a 101 stays writable.
//   - It closes the responses that it does not return.
//   - After any failure, or a panic beneath it, it holds nothing that blocks later calls.
//   - It forwards CloseIdleConnections, and leaves no goroutine running.
//
// Each case runs in a synctest bubble of its own, so do not call TestLayer from one. newLayer is called
// inside the bubble, and must return a new layer that lets calls to
// http://provider.test/v1/chat/completions through with their bodies and answers as they are.
func TestLayer(t *testing.T, newLayer func() transport.Middleware) {
	for name, s := range situations {
		for _, shape := range []string{"GET", "POST", "one-shot POST", "one-shot PUT, closed unread"} {
			t.Run(name+"/"+shape, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					base := &kit.Auditor{Script: kit.Play(s.steps...)}
					rt := newLayer().Wrap(base)
					checkCall(t, rt, base, s, shape)
					checkRecovery(t, rt, base)
				})
			})
		}
	}
}

// checkRecovery shows that nothing is still held, whatever happened: the next calls go through.
func checkRecovery(t *testing.T, rt http.RoundTripper, base *kit.Auditor) {
	time.Sleep(time.Minute)
	base.Then(healthy)
	for range 2 {
		if r := kit.Get(t.Context(), rt, chatURL); r.Err != nil || r.Status != http.StatusOK || r.Body != "answer" {
			t.Errorf("a later call to a healthy server got %d %.80q, error %v", r.Status, r.Body, r.Err)
		}
	}
	if (&http.Client{Transport: rt}).CloseIdleConnections(); !base.IdleClosed.Load() {
		t.Error("CloseIdleConnections did not reach the base")
	}
}

func checkCall(t *testing.T, rt http.RoundTripper, base *kit.Auditor, s situation, shape string) {
	ctx := t.Context()
	if s.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
		defer cancel()
	}
	req, sent := request(ctx, shape)
	before, began := req.Clone(ctx), time.Now()

	resp, err := kit.RoundTripOrBoom(rt, req)
	switch {
	case (resp == nil) == (err == nil):
		t.Fatalf("response %v and error %v", resp, err)
	case s.timeout != 0 && time.Since(began) > max(0, s.timeout):
		t.Errorf("the call took %v, past its deadline", time.Since(began))
	case s.status != 0 && (resp == nil || resp.StatusCode != s.status):
		t.Errorf("response %v, error %v; want status %d", resp, err, s.status)
	}
	if resp != nil {
		checkBody(t, resp, !strings.HasSuffix(shape, "unread"))
	}
	synctest.Wait()

	if req.Body != before.Body || req.Context() != ctx || req.ContentLength != before.ContentLength ||
		*req.URL != *before.URL || !reflect.DeepEqual(req.Header, before.Header) {
		t.Errorf("the request was changed to %+v", req)
	}
	if sent != nil && sent.Closes.Load() != 1 {
		t.Errorf("the request's body was closed %d times", sent.Closes.Load())
	}
	for i, a := range base.Arrivals() {
		if sent != nil && a.Body != chatBody {
			t.Errorf("request %d had the body %q", i+1, a.Body)
		}
	}
	if open := base.OpenBodies(); open > 0 {
		t.Errorf("%d response bodies were left open", open)
	}
}

func request(ctx context.Context, shape string) (*http.Request, *kit.TrackedBody) {
	header := []string{"Authorization", "Bearer secret", "Content-Type", "application/json"}
	if shape == "GET" {
		return kit.Request(ctx, "GET", chatURL, nil, header...), nil
	}
	req := kit.Request(ctx, "POST", chatURL, strings.NewReader(chatBody), header...)
	body := kit.Track(req)
	if strings.HasPrefix(shape, "one-shot") {
		req.GetBody, req.ContentLength = nil, 0
	}
	if strings.Contains(shape, "PUT") {
		req.Method = "PUT"
	}
	return req, body
}

func checkBody(t *testing.T, resp *http.Response, read bool) {
	defer func() { _ = resp.Body.Close() }()
	time.Sleep(10 * time.Second) // a context that was let go at the headers would be dead by now
	if resp.StatusCode == http.StatusSwitchingProtocols {
		if conn, ok := resp.Body.(io.Writer); !ok {
			t.Error("the body of a 101 cannot be written to")
		} else if _, err := io.WriteString(conn, "ping"); err != nil {
			t.Errorf("writing to a 101: %v", err)
		}
	}
	if !read {
		return
	}
	body, err := io.ReadAll(resp.Body)
	closedForARetry := len(body) > 64<<10 && errors.Is(err, io.ErrUnexpectedEOF)
	if !closedForARetry && (err != nil || string(body) != "answer" && len(body) != 100<<10) {
		t.Errorf("status %d: body %.20q, error %v", resp.StatusCode, body, err)
	}
}
