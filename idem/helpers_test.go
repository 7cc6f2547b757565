package idem_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

const ordersURL = "https://api.example.com/orders"

var errLost = errors.New("connection lost")

// request builds a request, with header names and values in pairs.
func request(ctx context.Context, method, url, body string, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(header); i += 2 {
		req.Header[header[i]] = []string{header[i+1]}
	}
	return req
}

func order(ctx context.Context, id string, header ...string) *http.Request {
	return request(idem.WithOperation(ctx, id), http.MethodPost, ordersURL, `{"amount":100}`, header...)
}

func respond(status int, body io.Reader) *http.Response {
	closer, ok := body.(io.ReadCloser)
	if !ok {
		closer = io.NopCloser(body)
	}
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: closer, ContentLength: -1}
}

// upstream counts what it is sent. Its first calls get what first gives, and the rest "answer N".
type upstream struct {
	latency time.Duration
	first   []func() (*http.Response, error)
	sent    atomic.Int64
}

func firstGets(resp *http.Response, err error) *upstream {
	return &upstream{first: []func() (*http.Response, error){func() (*http.Response, error) { return resp, err }}}
}

func (u *upstream) RoundTrip(req *http.Request) (*http.Response, error) {
	n := int(u.sent.Add(1))
	defer req.Body.Close()
	select {
	case <-time.After(u.latency):
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
	if n <= len(u.first) {
		return u.first[n-1]()
	}
	return respond(http.StatusOK, strings.NewReader(fmt.Sprint("answer ", n))), nil
}

func (u *upstream) wantSent(t *testing.T, want int64) {
	t.Helper()
	if got := u.sent.Load(); got != want {
		t.Errorf("%d calls were sent, want %d", got, want)
	}
}

type result struct {
	resp    *http.Response
	body    string
	err     error
	outcome transport.Outcome
	took    time.Duration
}

func do(rt http.RoundTripper, req *http.Request) (r result) {
	start := time.Now()
	r.resp, r.err = rt.RoundTrip(req)
	r.outcome = transport.OutcomeOf(r.resp, r.err)
	if r.err == nil {
		var body []byte
		body, r.err = io.ReadAll(r.resp.Body)
		r.body = string(body)
		r.resp.Body.Close()
	}
	r.took = time.Since(start)
	return r
}

// begin is do in the background.
func begin(rt http.RoundTripper, req *http.Request) func() result {
	done := make(chan result, 1)
	go func() { done <- do(rt, req) }()
	return func() result { return <-done }
}

func (r result) want(t *testing.T, body string) result {
	t.Helper()
	if r.err != nil || r.body != body {
		t.Fatalf("got %.80q, %v; want %.80q", r.body, r.err, body)
	}
	return r
}

func (r result) wantErr(t *testing.T, err error, mayHaveRun bool) result {
	t.Helper()
	if !errors.Is(r.err, err) || r.outcome.MayHaveRun != mayHaveRun {
		t.Fatalf("got %.80q, %v, %+v; want %v with MayHaveRun %v", r.body, r.err, r.outcome, err, mayHaveRun)
	}
	return r
}

// link is one process's connection to a shared store.
type link struct {
	idem.Store
	down      atomic.Bool
	loseReply atomic.Int64 // so many swaps take effect and then fail
	loads     atomic.Int64
	lastKey   atomic.Value
}

var errDown = errors.New("no route to the store")

func (l *link) Load(ctx context.Context, key string) ([]byte, time.Duration, error) {
	l.loads.Add(1)
	l.lastKey.Store(key)
	if l.down.Load() {
		return nil, 0, errDown
	}
	return l.Store.Load(ctx, key)
}

func (l *link) Swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	if l.down.Load() {
		return false, errDown
	}
	swapped, err := l.Store.Swap(ctx, key, old, next, ttl)
	if l.loseReply.Add(-1) >= 0 {
		return false, errDown
	}
	return swapped, err
}

// replica is a layer of its own over a shared store, as another process would have.
type replica struct {
	http.RoundTripper
	*link
}

func newReplica(store idem.Store, cfg idem.DedupeConfig, next http.RoundTripper) replica {
	l := &link{Store: store}
	cfg.Store = l
	return replica{idem.NewDedupe(cfg).Wrap(next), l}
}

func twoReplicas(cfg idem.DedupeConfig, next http.RoundTripper) (a, b replica) {
	store := idem.NewMemoryStore(0)
	return newReplica(store, cfg, next), newReplica(store, cfg, next)
}

// watch returns a context, and a function that lists the events of its calls.
func watch(ctx context.Context) (context.Context, func() string) {
	var (
		mu   sync.Mutex
		seen []string
	)
	ctx = transport.WithObservers(ctx, transport.ObserverFunc(func(_ context.Context, e transport.Event) {
		mu.Lock()
		defer mu.Unlock()
		seen = append(seen, strings.TrimSuffix(string(e.Kind)+":"+e.Reason, ":"))
	}))
	return ctx, func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(seen, " ")
	}
}

type trackedBody struct {
	io.Reader
	closed atomic.Bool
}

func (b *trackedBody) Close() error {
	b.closed.Store(true)
	return nil
}
