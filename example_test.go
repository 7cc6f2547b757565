package steady_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// shop starts a local API that takes orders, and whose first requests meet the faults.
func shop(faults ...steadytest.Fault) (*steadytest.Provider, *httptest.Server) {
	p := steadytest.NewProvider(steadytest.Config{})
	p.Script(faults...)
	return p, httptest.NewServer(p)
}

func order(ctx context.Context, client *http.Client, url string) (*http.Response, error) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+"/orders", strings.NewReader(`{"order":"A-17"}`))
	resp, err := client.Do(req)
	if err == nil {
		_ = resp.Body.Close()
	}
	return resp, err
}

func Example() {
	_, server := shop(steadytest.Throttle)
	defer server.Close()

	client := &http.Client{Transport: steady.New(steady.Config{})}

	resp, err := order(context.Background(), client, server.URL)
	fmt.Println(resp.Status, "after", transport.OutcomeOf(resp, err).Attempts, "attempts")
	// Output: 200 OK after 2 attempts
}

// The reply to a payment is lost. With a key it is sent again, and the customer pays once.
func Example_payment() {
	ledger, server := shop(steadytest.LostReply)
	defer server.Close()
	ctx := context.Background()

	client := &http.Client{Transport: steady.New(steady.Config{Idem: &idem.Config{}})}
	ctx = idem.WithOperation(ctx, "order-A-17/try-1")

	resp, _ := order(ctx, client, server.URL)
	fmt.Println(resp.Status, "and", ledger.Ledger().Effects["A-17"], "charge")
	// Output: 200 OK and 1 charge
}

// With no key, a lost reply is not retried, and the caller can ask what is known.
func Example_errors() {
	_, server := shop(steadytest.LostReply)
	defer server.Close()
	resp, err := order(context.Background(), &http.Client{Transport: steady.New(steady.Config{})}, server.URL)

	var refusal *transport.Refusal
	switch {
	case err == nil && resp.StatusCode < 300:
		fmt.Println("done")
	case transport.OutcomeOf(resp, err).MayHaveRun:
		fmt.Println("it may have run: look it up before you send it again")
	case errors.As(err, &refusal):
		fmt.Println("not sent; come back in", refusal.RetryAfter)
	default:
		fmt.Println("it had no effect")
	}
	// Output: it may have run: look it up before you send it again
}

func Example_router() {
	ledger, server := shop(steadytest.LostReply)
	defer server.Close()

	base := transport.NewBase() // one pool of connections for all three
	payments := steady.New(steady.Config{Base: base, Idem: &idem.Config{}})
	search := steady.New(steady.Config{
		Base:    base,
		Hedge:   &retry.HedgeConfig{},
		Timeout: transport.TimeoutConfig{Total: 2 * time.Second},
	})
	client := &http.Client{Transport: transport.NewRouter(transport.RouterConfig{
		Routes: map[string]http.RoundTripper{
			"POST /orders":               payments,
			"POST api.stripe.com/v1/":    payments,
			"GET api.github.com/search/": search,
		},
		Default: steady.New(steady.Config{Base: base}),
	})}

	resp, _ := order(context.Background(), client, server.URL)
	fmt.Println(resp.Status, "and", ledger.Ledger().Effects["A-17"], "charge")
	// Output: 200 OK and 1 charge
}

func ExampleChain() {
	_, server := shop(steadytest.ServerError)
	defer server.Close()
	client, logger := new(http.Client), zap.NewNop()

	client.Transport = steady.Chain(nil, // outermost first; nil is transport.NewBase()
		observe.New(observe.Zap(logger)),
		idem.New(idem.Config{}),
		retry.New(retry.Config{MaxAttempts: 5}),
		breaker.New(breaker.Config{}),
		limiter.New(limiter.Config{Rate: 50, Burst: 100}),
		transport.NewTimeout(transport.TimeoutConfig{Attempt: 30 * time.Second}),
	)

	resp, _ := order(context.Background(), client, server.URL)
	fmt.Println(resp.Status)
	// Output: 200 OK
}

var errMaintenance = errors.New("the provider is in maintenance")

// maintenance is a layer that refuses calls while it is switched on, and marks the rest.
func maintenance(on *atomic.Bool) transport.Middleware {
	return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if on.Load() {
				if req.Body != nil {
					_ = req.Body.Close()
				}
				refusal := &transport.Refusal{Layer: "maintenance", RetryAfter: time.Minute, Err: errMaintenance}
				transport.Emit(req, transport.Event{Kind: transport.EventRefusal, Layer: refusal.Layer, Err: refusal})
				return nil, refusal
			}
			req = req.Clone(req.Context())
			req.Header.Set("X-Shop-Region", "eu")
			return next.RoundTrip(req)
		})
	})
}

func Example_ownLayer() {
	var on atomic.Bool
	on.Store(true)
	stack := steady.New(steady.Config{PerCall: []transport.Middleware{maintenance(&on)}})

	_, err := order(context.Background(), &http.Client{Transport: stack}, "http://127.0.0.1")
	fmt.Println(errors.Unwrap(err))
	// Output: steady: maintenance refused the call: the provider is in maintenance; try again in 1m0s
}

func ExampleStack_Snapshot() {
	_, server := shop()
	defer server.Close()
	stack := steady.New(steady.Config{Limiter: &limiter.Config{Rate: 50}})
	_, _ = order(context.Background(), &http.Client{Transport: stack}, server.URL)

	_ = stack.Limiter().SetRate(80, 0)
	for _, state := range stack.Snapshot() {
		if state.Layer == "limiter" {
			fmt.Println(state.Rate, "a second,", state.Queued, "queued")
		}
	}
	// Output: 80 a second, 0 queued
}
