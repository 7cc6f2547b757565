package steady_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/limitertest"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// Every hook of a full stack is counted, and for each n the nth to run panics.
func TestAHookThatPanicsLeaksNothing(t *testing.T) {
	quota := []string{"X-Ratelimit-Limit-Tokens", "1000", "X-Ratelimit-Remaining-Tokens", "900", "X-Ratelimit-Reset-Tokens", "6s"}
	ok := kit.Answer(200, "answer", quota...)
	for name, steps := range map[string][]kit.Step{
		"success":   {ok},
		"slow":      {kit.After(2*sec, ok), ok},
		"throttled": {kit.Answer(429, "answer", "Retry-After", "2"), ok},
		"outage":    {kit.Answer(503, strings.Repeat("x", 100<<10))},
		"lost":      {kit.Lost(io.EOF), ok},
	} {
		for n, panicked := int32(1), true; panicked; n++ {
			panicked = false // in case -run skips it
			t.Run(fmt.Sprint(name, "/", n), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { panicked = checkPanickingHook(t, steps, n) })
			})
		}
	}
}

func checkPanickingHook(t *testing.T, steps []kit.Step, n int32) (panicked bool) {
	var left atomic.Int32
	left.Store(n)
	hook := func() {
		if left.Add(-1) == 0 {
			panic(errBoom)
		}
	}
	key := func(*http.Request) string { hook(); return "" }
	base := &kit.Auditor{Script: kit.Play(steps...)}
	stack := llm.New(llm.Config{Quotas: map[string]llm.Quota{llm.AnyModel: {Tokens: 60_000}}, Stack: steady.Config{
		Base:      base,
		Observers: []transport.Observer{transport.ObserverFunc(func(context.Context, transport.Event) { hook() })},
		Timeout:   transport.TimeoutConfig{Attempt: time.Minute, Total: time.Hour},
		PerCall: []transport.Middleware{
			idem.NewDedupe(idem.DedupeConfig{FromContent: true}),
			fallback.New(fallback.Config{Targets: []fallback.Target{{}, {Scope: "second"}}}),
		},
		Retry: retry.Config{
			MaxAttempts: 2,
			CheckRetry: func(ctx context.Context, resp *http.Response, err error) (bool, error) {
				hook()
				return retry.DefaultCheckRetry(ctx, resp, err)
			},
			Backoff: func(time.Duration, time.Duration, int, *http.Response) time.Duration { hook(); return ms },
		},
		Hedge:       &retry.HedgeConfig{Delay: sec},
		Breaker:     breaker.Config{Key: key, ConsecutiveFailures: 3, IsFailure: func(resp *http.Response, _ error) bool { hook(); return resp == nil || resp.StatusCode >= 500 }},
		Limiter:     &limiter.Config{Rate: 2, Burst: 1, Key: key, Store: limitertest.NewMemory()},
		Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 2, Key: key},
		Adaptive:    limiter.AdaptiveConfig{Dialects: []limiter.Dialect{func(http.Header) (limiter.Quota, bool) { hook(); return limiter.Quota{}, false }}},
	}})
	req := kit.Request(context.Background(), "POST", chatURL, strings.NewReader(chatBody), "Authorization", "Bearer secret", "Content-Type", "application/json")
	body := kit.Track(req)
	resp, _ := kit.RoundTripOrBoom(stack, req)
	if panicked = left.Swap(-1) <= 0; resp != nil {
		_ = resp.Body.Close()
	}
	synctest.Wait()
	if open, closes := base.OpenBodies(), body.Closes.Load(); open > 0 || closes != 1 {
		t.Errorf("%d response bodies were left open, and the request's was closed %d times", open, closes)
	}
	for _, state := range stack.Snapshot() {
		if state.InFlight != 0 || state.Queued != 0 {
			t.Errorf("%+v", state)
		}
	}
	return panicked
}
