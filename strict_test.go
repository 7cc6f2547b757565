package steady_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// The duties of a strict RoundTripper, checked for each layer and for random orders of them. Each case
// runs in a synctest bubble, which fails if a goroutine is left over.

const (
	chatURL  = "http://provider.test/v1/chat/completions"
	chatBody = `{"model":"small","messages":[]}`
)

// wrapper makes a layer of something that takes its base as a setting.
type wrapper func(http.RoundTripper) http.RoundTripper

func (w wrapper) Wrap(next http.RoundTripper) http.RoundTripper { return w(next) }

var layers = map[string]func() transport.Middleware{
	"observe": func() transport.Middleware { return observe.New(new(observe.Counters)) },
	"timeout": func() transport.Middleware {
		return transport.NewTimeout(transport.TimeoutConfig{Attempt: time.Minute, Idle: time.Minute, Total: time.Hour})
	},
	"dedupe": func() transport.Middleware { return idem.NewDedupe(idem.DedupeConfig{FromContent: true}) },
	"fallback": func() transport.Middleware {
		same := func(_ context.Context, body []byte) ([]byte, error) { return body, nil }
		return fallback.New(fallback.Config{Targets: []fallback.Target{{}, {Scope: "second", RewriteBody: same}}})
	},
	"idem":        func() transport.Middleware { return idem.New(idem.Config{FromContent: true}) },
	"retry":       func() transport.Middleware { return retry.New(retry.Config{}) },
	"hedge":       func() transport.Middleware { return retry.NewHedge(retry.HedgeConfig{Delay: time.Second}) },
	"breaker":     func() transport.Middleware { return breaker.New(breaker.Config{ConsecutiveFailures: 2, Probes: 1}) },
	"limiter":     func() transport.Middleware { return limiter.New(limiter.Config{Rate: 5, Burst: 1}) },
	"concurrency": func() transport.Middleware { return limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1}) },
	"adaptive":    func() transport.Middleware { return limiter.NewAdaptive(limiter.AdaptiveConfig{}) },
	"classifier": func() transport.Middleware {
		return steady.Classifier(func(resp *http.Response, _ func() []byte) steady.Verdict {
			if resp.StatusCode == http.StatusBadRequest {
				return steady.Verdict{Kind: steady.Final}
			}
			return steady.Verdict{}
		})
	},
	"authorize": func() transport.Middleware {
		return steady.Authorize("http://provider.test", func(req *http.Request) error {
			req.Header.Set("X-Signature", "signed")
			return nil
		})
	},
	"pool": func() transport.Middleware {
		same := func(_ context.Context, body []byte) ([]byte, error) { return body, nil }
		return pool.New(pool.Config{BaseURL: "http://provider.test", Members: []pool.Member{
			{Name: "first", Header: http.Header{"Authorization": {"Bearer first"}}}, {Name: "second", RewriteBody: same},
		}})
	},
	"foreign": func() transport.Middleware {
		return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper { return transport.RoundTripperFunc(next.RoundTrip) })
	},
	"reads": func() transport.Middleware { return reads.Patterns("/") },
	"router": func() transport.Middleware {
		return wrapper(func(next http.RoundTripper) http.RoundTripper {
			return transport.NewRouter(transport.RouterConfig{Default: next})
		})
	},
	"llm": func() transport.Middleware {
		return wrapper(func(next http.RoundTripper) http.RoundTripper {
			return llm.New(llm.Config{
				// A third layer of retries would outlast the timeouts.
				Stack:  steady.Config{Base: next, Retry: retry.Config{Disabled: true}},
				Models: []string{"small"}, Quotas: map[string]llm.Quota{llm.AnyModel: {Output: 60_000}},
			})
		})
	},
	"stack": func() transport.Middleware {
		return wrapper(func(next http.RoundTripper) http.RoundTripper { return steady.New(steady.Config{Base: next}) })
	},
}

func TestEveryLayerIsStrict(t *testing.T) {
	for name := range layers {
		t.Run(name, func(t *testing.T) { checkStrict(t, []string{name}) })
	}
}

func TestRandomOrdersAreStrict(t *testing.T) {
	for seed := range uint64(40) {
		random, names := rand.New(rand.NewPCG(seed, 0)), slices.Sorted(maps.Keys(layers))
		random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		names = names[:2+random.IntN(len(names)-1)]
		t.Run(strings.Join(names, ","), func(t *testing.T) { checkStrict(t, names) })
	}
}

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
	"panic":         {steps: []kit.Step{kit.After(2*time.Second, func(*http.Request) (*http.Response, error) { panic(errBoom) })}},
}

var (
	healthy = kit.Answer(200, "answer")
	errBoom = errors.New("boom")
)

func checkStrict(t *testing.T, names []string) {
	for name, s := range situations {
		for _, shape := range []string{"GET", "POST", "one-shot POST", "one-shot PUT, closed unread"} {
			t.Run(name+"/"+shape, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					base, chain := &auditor{Script: kit.Play(s.steps...)}, []transport.Middleware{}
					for _, name := range names {
						chain = append(chain, layers[name]())
					}
					rt := steady.Chain(base, chain...)
					checkCall(t, rt, base, s, shape)

					// Whatever happened, nothing is still held: the next calls go through.
					time.Sleep(time.Minute)
					base.Then(healthy)
					for range 2 {
						kit.Get(t.Context(), rt, chatURL).Want(t, 200, "answer")
					}
					if (&http.Client{Transport: rt}).CloseIdleConnections(); !base.idleClosed.Load() {
						t.Error("CloseIdleConnections did not reach the base")
					}
				})
			})
		}
	}
}

func checkCall(t *testing.T, rt http.RoundTripper, base *auditor, s situation, shape string) {
	ctx := t.Context()
	if s.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
		defer cancel()
	}
	req, sent := request(ctx, shape)
	before, began := req.Clone(ctx), time.Now()

	resp, err := roundTrip(rt, req)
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
	if sent != nil && sent.closes.Load() != 1 {
		t.Errorf("the request's body was closed %d times", sent.closes.Load())
	}
	for i, a := range base.Arrivals() {
		if sent != nil && a.Body != chatBody {
			t.Errorf("request %d had the body %q", i+1, a.Body)
		}
	}
	if open := base.openBodies(); open > 0 {
		t.Errorf("%d response bodies were left open", open)
	}
}

func request(ctx context.Context, shape string) (*http.Request, *trackedBody) {
	header := []string{"Authorization", "Bearer secret", "Content-Type", "application/json"}
	if shape == "GET" {
		return kit.Request(ctx, "GET", chatURL, nil, header...), nil
	}
	req := kit.Request(ctx, "POST", chatURL, strings.NewReader(chatBody), header...)
	body := &trackedBody{Reader: strings.NewReader(chatBody), ctx: context.Background()}
	req.Body = body
	if strings.HasPrefix(shape, "one-shot") {
		req.GetBody, req.ContentLength = nil, 0
	}
	if strings.Contains(shape, "PUT") {
		req.Method = "PUT"
	}
	return req, body
}

func roundTrip(rt http.RoundTripper, req *http.Request) (resp *http.Response, err error) {
	defer func() {
		if reason := recover(); reason != nil {
			if reason != errBoom { //nolint:errorlint // any other panic is the layers' own
				panic(reason)
			}
			err = errBoom
		}
	}()
	return rt.RoundTrip(req)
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

// auditor is a base whose response bodies behave like net/http's, and which keeps track of them.
type auditor struct {
	*kit.Script
	idleClosed atomic.Bool
	mu         sync.Mutex
	bodies     []*trackedBody
}

func (a *auditor) CloseIdleConnections() { a.idleClosed.Store(true) }

func (a *auditor) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := a.Script.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	body := &trackedBody{Reader: resp.Body, ctx: req.Context()}
	resp.Body, resp.ContentLength = body, -1
	if resp.StatusCode == http.StatusSwitchingProtocols {
		resp.Body = trackedConn{body}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.bodies = append(a.bodies, body)
	return resp, nil
}

func (a *auditor) openBodies() (open int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, body := range a.bodies {
		if body.closes.Load() == 0 {
			open++
		}
	}
	return open
}

type trackedBody struct {
	io.Reader
	ctx    context.Context
	closes atomic.Int32
}

func (b *trackedBody) usable() error {
	if b.closes.Load() > 0 {
		return fmt.Errorf("used after Close: %w", io.ErrClosedPipe)
	}
	return b.ctx.Err()
}

func (b *trackedBody) Read(p []byte) (int, error) {
	if err := b.usable(); err != nil {
		return 0, err
	}
	return b.Reader.Read(p)
}

func (b *trackedBody) Close() error { b.closes.Add(1); return nil }

type trackedConn struct{ *trackedBody }

func (c trackedConn) Write(p []byte) (int, error) { return len(p), c.usable() }
