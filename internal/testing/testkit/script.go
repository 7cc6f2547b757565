// Package testkit has the parts that the tests of several packages share.
package testkit

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/steady/steady/transport"
)

// Step is what a scripted server does with one request, whose body has been read.
type Step func(*http.Request) (*http.Response, error)

// Answer is a Step that answers with the status, the body, and headers given as name, value.
func Answer(status int, body string, header ...string) Step {
	return func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body)), Request: req}
		for pair := range slices.Chunk(header, 2) {
			resp.Header.Add(pair[0], pair[1])
		}
		return resp, nil
	}
}

// Lost is a Step that takes the request and then fails with err.
func Lost(err error) Step { return failure(err, true) }

// Unsent is a Step that fails with err before it has a connection.
func Unsent(err error) Step { return failure(err, false) }

func failure(err error, connected bool) Step {
	return func(req *http.Request) (*http.Response, error) {
		if trace := httptrace.ContextClientTrace(req.Context()); trace != nil {
			trace.GetConn(req.URL.Host)
			if connected {
				trace.GotConn(httptrace.GotConnInfo{})
			}
		}
		return nil, err
	}
}

// After is step, once d has passed. It ends early with the request's context.
func After(d time.Duration, step Step) Step {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return step(req)
		case <-req.Context().Done():
			return Lost(req.Context().Err())(req)
		}
	}
}

// Arrival is a request that a Script saw.
type Arrival struct {
	At     time.Time
	Header http.Header
	Body   string
}

// Script is a base transport for tests in virtual time. It plays its steps in order, and repeats the last.
type Script struct {
	mu       sync.Mutex
	steps    []Step
	arrivals []Arrival
}

// Play returns a Script of the steps.
func Play(steps ...Step) *Script { return &Script{steps: steps} }

// Then replaces the steps that are left.
func (s *Script) Then(steps ...Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps = steps
}

// RoundTrip reads and closes the request's body, and plays the next step.
func (s *Script) RoundTrip(req *http.Request) (*http.Response, error) {
	arrival := Arrival{At: time.Now(), Header: req.Header}
	if req.Body != nil {
		body, err := io.ReadAll(req.Body)
		_ = req.Body.Close()
		if err != nil {
			return nil, err
		}
		arrival.Body = string(body)
	}
	s.mu.Lock()
	step := s.steps[0]
	if len(s.steps) > 1 {
		s.steps = s.steps[1:]
	}
	s.arrivals = append(s.arrivals, arrival)
	s.mu.Unlock()
	return step(req)
}

// Arrivals lists the requests so far.
func (s *Script) Arrivals() []Arrival {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.arrivals)
}

// Sent counts the requests so far.
func (s *Script) Sent() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.arrivals)
}

// Request returns a request with headers given as name, value. body may be nil.
func Request(ctx context.Context, method, url string, body io.Reader, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	for pair := range slices.Chunk(header, 2) {
		req.Header.Add(pair[0], pair[1])
	}
	return req
}

// Result is a call that has been read to its end.
type Result struct {
	Status int
	Body   string
	Err    error // of the call or of its body
	Took   time.Duration
	transport.Outcome
}

// Do sends req and reads the answer.
func Do(rt http.RoundTripper, req *http.Request) Result {
	began := time.Now()
	resp, err := rt.RoundTrip(req)
	r := Result{Err: err, Outcome: transport.OutcomeOf(resp, err)}
	if err == nil {
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		r.Status, r.Body, r.Err = resp.StatusCode, string(body), err
	}
	r.Took = time.Since(began)
	return r
}

// Get is Do for a GET.
func Get(ctx context.Context, rt http.RoundTripper, url string) Result {
	return Do(rt, Request(ctx, http.MethodGet, url, nil))
}

// Want fails the test unless r is a whole answer with this status and body.
func (r Result) Want(t testing.TB, status int, body string) {
	t.Helper()
	if r.Err != nil || r.Status != status || r.Body != body {
		t.Errorf("got %d %.80q, error %v; want %d %.80q", r.Status, r.Body, r.Err, status, body)
	}
}

// Events is an observer that keeps what it is told.
type Events struct {
	mu  sync.Mutex
	all []transport.Event
}

// Observe implements transport.Observer.
func (e *Events) Observe(_ context.Context, event transport.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.all = append(e.all, event)
}

// Of lists the events of one kind.
func (e *Events) Of(kind transport.EventKind) []transport.Event {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(e.all), func(event transport.Event) bool { return event.Kind != kind })
}

// Reasons lists the reasons of the events of one kind.
func (e *Events) Reasons(kind transport.EventKind) (reasons []string) {
	for _, event := range e.Of(kind) {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}
