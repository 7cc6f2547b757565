package steady_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const ordersURL = "http://api.test/orders"

func newOrder(ctx context.Context, method string, header ...string) *http.Request {
	return kit.Request(ctx, method, ordersURL, strings.NewReader("order"), header...)
}

// overBothProtocols runs test against handler on loopback, with a stack that retries at once.
func overBothProtocols(t *testing.T, handler func() http.HandlerFunc, test func(t *testing.T, stack http.RoundTripper, url string)) {
	for name, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewUnstartedServer(handler())
			server.EnableHTTP2 = http2
			server.StartTLS()
			defer server.Close()
			test(t, steady.New(steady.Config{Base: server.Client().Transport, Retry: retry.Config{MinBackoff: time.Millisecond}}), server.URL)
		})
	}
}

func TestA408AfterAWholeRequestIsNoProof(t *testing.T) {
	overBothProtocols(t, func() http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(http.StatusRequestTimeout)
		}
	}, func(t *testing.T, stack http.RoundTripper, url string) {
		for _, size := range []int{0, 5, 1 << 20} {
			var wrote atomic.Bool
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaders: func() { wrote.Store(true) }})
			r := kit.Do(stack, kit.Request(ctx, "POST", url, strings.NewReader(strings.Repeat("x", size))))
			if r.Status != 408 || r.Outcome != (transport.Outcome{Attempts: 1, MayHaveRun: true}) || !wrote.Load() {
				t.Errorf("%d bytes: got %+v; the caller's own trace ran: %v", size, r, wrote.Load())
			}
		}
	})
}

func TestA408BeforeTheRequestsEndIsProof(t *testing.T) {
	overBothProtocols(t, func() http.HandlerFunc {
		var arrivals atomic.Int32
		return func(w http.ResponseWriter, r *http.Request) {
			if arrivals.Add(1) == 1 {
				w.Header().Set("Connection", "close")
				w.WriteHeader(http.StatusRequestTimeout)
				return
			}
			_, _ = io.Copy(w, r.Body)
		}
	}, func(t *testing.T, stack http.RoundTripper, url string) {
		stalled, source := io.Pipe()
		defer func() { _ = source.Close() }()
		go func() { _, _ = io.WriteString(source, "or") }()
		req := kit.Request(t.Context(), "POST", url, stalled)
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("order")), nil }
		kit.Do(stack, req).Want(t, 200, "order")
	})
}

func TestAThrottledMutationIsHeldAndRetried(t *testing.T) {
	overBothProtocols(t, func() http.HandlerFunc {
		var arrivals atomic.Int32
		return func(w http.ResponseWriter, _ *http.Request) {
			body := `{"data":{"ok":true}}`
			if arrivals.Add(1) == 1 {
				body = `{"errors":[{"type":"RATE_LIMITED"}]}`
			}
			w.Header().Set("Content-Encoding", "gzip") // as GitHub sends it, so the client is told no length
			packed := gzip.NewWriter(w)
			_, _ = io.WriteString(packed, body)
			_ = packed.Close()
		}
	}, func(t *testing.T, stack http.RoundTripper, url string) {
		kit.Do(stack, kit.Request(t.Context(), "POST", url+"/graphql", strings.NewReader(`{"query":"mutation{a}"}`))).Want(t, 200, `{"data":{"ok":true}}`)
	})
}

func TestA4xxThatIsNoProof(t *testing.T) {
	key := []string{"Idempotency-Key", "k"}
	adyen := kit.Answer(422, `{"errorCode":"704"}`, "Transient-Error", "true")
	for name, c := range map[string]struct {
		answer   kit.Step
		header   []string
		attempts int
	}{
		"Elasticsearch's 429":          {kit.Answer(429, `{"updated":3000,"failures":[{}]}`), nil, 1},
		"Elasticsearch's 409":          {kit.Answer(409, `{"deleted":7,"failures":[{}]}`), nil, 1},
		"Adyen's 422":                  {adyen, key, 4},
		"Adyen's, no key":              {adyen, nil, 1},
		"a keyed 409":                  {kit.Answer(409, ""), key, 4},
		"a key that Stripe has seen":   {kit.Answer(400, `{"error":{"type":"idempotency_error"}}`), key, 1},
		"a 429 from a second mutation": {kit.Answer(429, `{"data":{"first":1},"errors":[{"path":["second"]}]}`), nil, 1},
		"a proxy's 499":                {kit.Answer(499, ""), nil, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			for attempts, cfg := range []retry.Config{{Disabled: true}, {}} {
				want := transport.Outcome{Attempts: max(1, attempts*c.attempts), MayHaveRun: true}
				r := kit.Do(steady.New(steady.Config{Base: kit.Play(c.answer), Retry: cfg}), newOrder(t.Context(), "POST", c.header...))
				if r.Err != nil || r.Outcome != want {
					t.Errorf("%s, retry disabled %v: got %+v, want %+v", name, cfg.Disabled, r, want)
				}
			}
		})
	}
}

func TestAnOutermostLayerThatRefusesTheHopAfterAWrite(t *testing.T) {
	for name, refuse := range map[string]transport.RoundTripperFunc{
		"with an error": func(*http.Request) (*http.Response, error) {
			return nil, &transport.Refusal{Layer: "mine", Err: errors.New("closed")}
		},
		"with an answer of its own": func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody}, nil
		},
	} {
		noReads := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
			return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodGet {
					return refuse(req)
				}
				return next.RoundTrip(req)
			})
		})
		client := &http.Client{Transport: steady.Chain(kit.Play(kit.Answer(303, "", "Location", "/done")), noReads, retry.New(retry.Config{}))}
		ctx, outcome := steady.TrackOutcome(t.Context())
		if r := kit.Do(transport.RoundTripperFunc(client.Do), newOrder(ctx, "POST")); !r.MayHaveRun || !outcome().MayHaveRun {
			t.Errorf("%s: got %+v, and tracked %+v", name, r, outcome())
		}
	}
}

func TestTrackOutcome(t *testing.T) {
	busy, declined := kit.Answer(429, ""), kit.Answer(402, "")
	for name, c := range map[string]struct {
		calls int
		steps []kit.Step
		want  transport.Outcome
	}{
		"no call seen":               {0, []kit.Step{healthy}, transport.Outcome{MayHaveRun: true}},
		"four 429s":                  {1, []kit.Step{busy}, transport.Outcome{Attempts: 4}},
		"a lost reply, then 429s":    {1, []kit.Step{kit.Lost(io.EOF), busy}, transport.Outcome{Attempts: 4, MayHaveRun: true}},
		"an SDK's retry":             {2, []kit.Step{declined}, transport.Outcome{Attempts: 2}},
		"an SDK's retry after a 500": {2, []kit.Step{kit.Answer(500, "", "X-Should-Retry", "false"), declined}, transport.Outcome{Attempts: 2, MayHaveRun: true}},
		"moved, then declined":       {1, []kit.Step{kit.Answer(307, "", "Location", "/v2"), declined}, transport.Outcome{Attempts: 2}},
		"done, then a failed read":   {1, []kit.Step{kit.Answer(303, "", "Location", "/done"), declined}, transport.Outcome{Attempts: 2, MayHaveRun: true}},
		"a redirect not followed":    {1, []kit.Step{kit.Answer(303, "")}, transport.Outcome{Attempts: 1, MayHaveRun: true}},
	} {
		synctest.Test(t, func(t *testing.T) {
			// One chain over another must count each attempt once.
			client := &http.Client{Transport: steady.Chain(steady.New(steady.Config{Base: kit.Play(c.steps...)}), byBody)}
			ctx, outer := steady.TrackOutcome(t.Context())
			ctx, inner := steady.TrackOutcome(ctx)
			for range c.calls {
				if resp, err := client.Do(newOrder(ctx, "POST", "Idempotency-Key", "k")); err == nil {
					_ = resp.Body.Close()
				}
			}
			if inner() != c.want || outer() != c.want {
				t.Errorf("%s: got %+v, and %+v around it; want %+v", name, inner(), outer(), c.want)
			}
		})
	}
}

func TestACallInFlightMayHaveRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, outcome := steady.TrackOutcome(t.Context())
		go kit.Do(steady.New(steady.Config{Base: kit.Play(kit.After(time.Second, kit.Answer(402, "")))}), newOrder(ctx, "POST"))
		synctest.Wait()
		during := outcome()
		time.Sleep(2 * time.Second)
		if !during.MayHaveRun || outcome().MayHaveRun {
			t.Errorf("%+v in flight, and %+v after a decline", during, outcome())
		}
	})
}

func ExampleTrackOutcome() {
	client := &http.Client{Transport: steady.New(steady.Config{Base: kit.Play(kit.Answer(402, "declined"))})}
	charge := func(ctx context.Context) error { // an SDK whose errors say nothing of the outcome
		resp, err := client.Do(newOrder(ctx, "POST"))
		if err == nil {
			_ = resp.Body.Close()
		}
		return errors.New("the payment failed")
	}

	ctx := context.Background()
	ctx, outcome := steady.TrackOutcome(ctx)
	if err := charge(ctx); err != nil && !outcome().MayHaveRun {
		fmt.Println("nothing was charged")
	}
	// Output: nothing was charged
}
