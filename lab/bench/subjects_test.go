package bench

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/go-resty/resty/v2"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const (
	neverBinds = 1e9 // calls a second
	credential = "Bearer 0123456789abcdef0123456789abcdef"
)

// caller makes one call and reads its answer. A nil body makes it a GET, and any other a POST.
type caller func(url string, body []byte) error

type subject struct {
	name string
	new  func(base http.RoundTripper) caller
}

func methodFor(body []byte) string {
	if body == nil {
		return http.MethodGet
	}
	return http.MethodPost
}

// wrapped is a subject that is called through an http.Client.
func wrapped(name string, wrap func(http.RoundTripper) http.RoundTripper) subject {
	return subject{name, func(base http.RoundTripper) caller {
		client := &http.Client{Transport: wrap(base)}
		return func(url string, body []byte) error {
			var content io.Reader
			if body != nil {
				content = bytes.NewReader(body)
			}
			req, err := http.NewRequest(methodFor(body), url, content)
			if err != nil {
				return err
			}
			req.Header.Set("Authorization", credential)
			resp, err := client.Do(req)
			if err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, resp.Body)
			return errors.Join(err, resp.Body.Close())
		}
	}}
}

func stack(name string, cfg steady.Config) subject {
	return wrapped(name, func(base http.RoundTripper) http.RoundTripper {
		cfg.Base = base
		return steady.New(cfg)
	})
}

var bare = wrapped("bare", func(base http.RoundTripper) http.RoundTripper { return base })

// Each peer has retries, a breaker where it offers one, and a rate limiter that never binds.
var stacks = []subject{
	stack("steady", steady.Config{}),
	stack("steady with a fixed rate", steady.Config{Limiter: &limiter.Config{Rate: neverBinds}}),
	stack("steady with an observer", steady.Config{Observers: []transport.Observer{new(observe.Counters)}}),
	wrapped("go-retryablehttp + gobreaker + x/time/rate", glued),
	wrapped("failsafe-go", failsafe),
	{"resty + x/time/rate", restyClient},
}

func layers() []subject {
	return []subject{
		wrapped("observe, with counters", observe.New(new(observe.Counters)).Wrap),
		wrapped("timeout, all three", transport.NewTimeout(transport.TimeoutConfig{Attempt: time.Hour, Idle: time.Hour, Total: time.Hour}).Wrap),
		wrapped("fallback, and a header map for it", func(base http.RoundTripper) http.RoundTripper {
			return fallback.New(fallback.Config{Targets: []fallback.Target{{}, {Scope: "second"}}}).Wrap(withOwnHeader(base))
		}),
		wrapped("idem, random keys", idem.New(idem.Config{}).Wrap),
		wrapped("retry", retry.New(retry.Config{}).Wrap),
		wrapped("hedge", retry.NewHedge(retry.HedgeConfig{Delay: time.Hour}).Wrap),
		wrapped("breaker", breaker.New(breaker.Config{}).Wrap),
		wrapped("limiter", limiter.New(limiter.Config{Rate: neverBinds}).Wrap),
		wrapped("concurrency", limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1 << 20}).Wrap),
		wrapped("adaptive", limiter.NewAdaptive(limiter.AdaptiveConfig{}).Wrap),
	}
}

func glued(base http.RoundTripper) http.RoundTripper {
	bucket, circuit := rate.NewLimiter(neverBinds, neverBinds), gobreaker.NewCircuitBreaker[*http.Response](gobreaker.Settings{})
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.HTTPClient.Transport = transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if err := bucket.Wait(req.Context()); err != nil {
			return nil, err
		}
		return circuit.Execute(func() (*http.Response, error) { return base.RoundTrip(req) })
	})
	return &retryablehttp.RoundTripper{Client: client}
}

func failsafe(base http.RoundTripper) http.RoundTripper {
	return failsafehttp.NewRoundTripper(base,
		failsafehttp.NewRetryPolicyBuilder().Build(),
		circuitbreaker.NewBuilder[*http.Response]().WithFailureRateThreshold(0.5, 20, 10*time.Second).Build(),
		ratelimiter.NewBursty[*http.Response](neverBinds, time.Second))
}

func restyClient(base http.RoundTripper) caller {
	client := resty.NewWithClient(&http.Client{Transport: base}).SetRetryCount(3).SetRateLimiter(rate.NewLimiter(neverBinds, neverBinds))
	return func(url string, body []byte) error {
		req := client.R().SetHeader("Authorization", credential)
		if body != nil {
			req.SetHeader("Content-Type", "application/json").SetBody(body)
		}
		_, err := req.Execute(methodFor(body), url)
		return err
	}
}

// withOwnHeader is for a layer that adds to an answer's header, which the instant base shares between calls.
func withOwnHeader(base http.RoundTripper) http.RoundTripper {
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(req)
		if err == nil {
			resp.Header = http.Header{}
		}
		return resp, err
	})
}
