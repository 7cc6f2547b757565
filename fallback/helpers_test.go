package fallback_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/transport"
)

// server stands for one host. No test here that names a host opens a socket.
type server = transport.RoundTripperFunc

// hosts is a base transport that hands each request to the server of its host.
type hosts map[string]server

func (h hosts) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	return h[req.URL.Host](req)
}

func answers(status int, body string, header ...string) server {
	return func(req *http.Request) (*http.Response, error) {
		connect(req)
		if req.Body != nil {
			_, _ = io.Copy(io.Discard, req.Body)
		}
		resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), Request: req}
		for i := 0; i < len(header); i += 2 {
			resp.Header.Set(header[i], header[i+1])
		}
		return resp, nil
	}
}

func echoes(req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	return answers(200, string(body))(req)
}

func fails(err error) server {
	return func(*http.Request) (*http.Response, error) { return nil, err }
}

func refusesConnections(req *http.Request) (*http.Response, error) {
	dial(req)
	return nil, syscall.ECONNREFUSED
}

func losesReplies(req *http.Request) (*http.Response, error) {
	connect(req)
	return nil, io.ErrUnexpectedEOF
}

func hangs(req *http.Request) (*http.Response, error) {
	connect(req)
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func hangsInDial(req *http.Request) (*http.Response, error) {
	dial(req)
	<-req.Context().Done()
	return nil, req.Context().Err()
}

// dial and connect call the hooks that net/http would.
func dial(req *http.Request) {
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.GetConn != nil {
		trace.GetConn(req.URL.Host)
	}
}

func connect(req *http.Request) {
	dial(req)
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{})
	}
}

func sorry(*http.Request) (*http.Response, error) {
	return fallback.Respond(200, "text/plain", []byte("sorry")), nil
}

// aThenB is the request as it stands, at host a, and then host b.
func aThenB() fallback.Config {
	return fallback.Config{BaseURL: "http://a", Targets: []fallback.Target{{Name: "a"}, {BaseURL: "http://b"}}}
}

// seen is all that a caller can learn of one call.
type seen struct {
	status  int
	body    string
	err     error
	answer  fallback.Answer
	outcome transport.Outcome
	events  string // "target:reason", in order
}

func call(ctx context.Context, t *testing.T, rt http.RoundTripper, method string, body io.Reader, header ...string) seen {
	t.Helper()
	var (
		mu     sync.Mutex
		events []string
	)
	ctx = transport.WithObservers(ctx, transport.ObserverFunc(func(_ context.Context, e transport.Event) {
		mu.Lock()
		defer mu.Unlock()
		if e.Kind == transport.EventFallback {
			events = append(events, e.Key+":"+e.Reason)
		}
	}))
	ctx, tracked := fallback.Track(ctx)
	req, _ := http.NewRequestWithContext(ctx, method, "http://a/x", body)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := rt.RoundTrip(req)
	s := seen{err: err, answer: tracked(), outcome: transport.OutcomeOf(resp, err), events: strings.Join(events, " ")}
	if err != nil {
		return s
	}
	defer resp.Body.Close()
	if got := fallback.AnswerOf(resp.Header); got != s.answer {
		t.Errorf("the headers say %+v, and Track %+v", got, s.answer)
	}
	text, err := io.ReadAll(resp.Body)
	s.status, s.body, s.err = resp.StatusCode, string(text), err
	return s
}
