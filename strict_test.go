package steady_test

import (
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// The duties of a strict RoundTripper, checked for each layer and for random orders of them.

const (
	chatURL  = "http://provider.test/v1/chat/completions"
	chatBody = `{"model":"small","messages":[]}`
)

var (
	healthy = kit.Answer(200, "answer")
	errBoom = kit.ErrBoom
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

func TestMaintenanceKeepsTheRules(t *testing.T) {
	steadytest.TestLayer(t, func() transport.Middleware { return maintenance(new(atomic.Bool)) })
}

func TestRandomOrdersAreStrict(t *testing.T) {
	for seed := range uint64(40) {
		random, names := rand.New(rand.NewPCG(seed, 0)), slices.Sorted(maps.Keys(layers))
		random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
		names = names[:2+random.IntN(len(names)-1)]
		t.Run(strings.Join(names, ","), func(t *testing.T) { checkStrict(t, names) })
	}
}

func checkStrict(t *testing.T, names []string) {
	steadytest.TestLayer(t, func() transport.Middleware {
		var chain []transport.Middleware
		for _, name := range names {
			chain = append(chain, layers[name]())
		}
		return wrapper(func(base http.RoundTripper) http.RoundTripper { return steady.Chain(base, chain...) })
	})
}
