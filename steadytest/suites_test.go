package steadytest_test

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/limitertest"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func layerOf(roundTrip func(next http.RoundTripper, req *http.Request) (*http.Response, error)) func(*testing.T) {
	return func(t *testing.T) {
		steadytest.TestLayer(t, func() transport.Middleware {
			return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
				return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return roundTrip(next, req) })
			})
		})
	}
}

type neverExpires struct{ idem.Store }

func (s neverExpires) Swap(ctx context.Context, key string, old, next []byte, _ time.Duration) (bool, error) {
	return s.Store.Swap(ctx, key, old, next, time.Hour)
}

type neverPauses struct{ limiter.Store }

func (neverPauses) Pause(context.Context, string, time.Duration) error { return nil }

// brokenParts has a run of a suite on a part with one bug, by what the suite must say of it.
var brokenParts = map[string]func(*testing.T){
	"the request was changed": layerOf(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		req.Header.Set("X-Region", "eu")
		return next.RoundTrip(req)
	}),
	"context canceled": layerOf(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithCancel(req.Context())
		defer cancel()
		return next.RoundTrip(req.WithContext(ctx))
	}),
	"bodies were left open": layerOf(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		if req.Body == nil {
			_, _ = next.RoundTrip(req)
		}
		return next.RoundTrip(req)
	}),
	"blocked goroutines remain": layerOf(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
		go func() { select {} }()
		return next.RoundTrip(req)
	}),
	"is left of 3h": func(t *testing.T) {
		steadytest.TestDedupeStore(t, func(*testing.T) idem.Store { return neverExpires{idem.NewMemoryStore(0)} })
	},
	"paused for an hour": func(t *testing.T) {
		steadytest.TestLimiterStore(t, func(*testing.T) limiter.Store { return neverPauses{limitertest.NewMemory()} })
	},
}

// A suite fails the test that calls it, so each broken part runs in a process of its own.
func TestTheSuitesCatchBrokenParts(t *testing.T) {
	const variable = "STEADY_BROKEN_PART"
	if complaint := os.Getenv(variable); complaint != "" {
		brokenParts[complaint](t)
		return
	}
	for complaint := range brokenParts {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+complaint)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), complaint) {
			t.Errorf("want a failure with %q, got %v:\n%.2000s", complaint, err, out)
		}
	}
}
