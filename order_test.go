package steady_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/figure"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// crowd makes 50 calls, one after each gap, and counts those that fail.
func crowd(rt http.RoundTripper, method string, gap time.Duration) int {
	var failed atomic.Int32
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			if kit.Do(rt, kit.Request(context.Background(), method, chatURL, nil)).Status != 200 {
				failed.Add(1)
			}
		})
		time.Sleep(gap)
	}
	wg.Wait()
	return int(failed.Load())
}

// TestFigureOrder swaps two layers of the full stack, and counts what happens.
func TestFigureOrder(t *testing.T) {
	retrier := func() transport.Middleware {
		return retry.New(retry.Config{Backoff: retry.Fixed, Budget: retry.Budget{Disabled: true}})
	}
	rate := func() transport.Middleware { return limiter.New(limiter.Config{Rate: 10, Burst: 1}) }
	rows := [][]string{{"Outer, inner", "50 calls", "Count", "In this order", "Swapped"}}
	for _, c := range []struct {
		pair, situation, count string
		outer, inner           func() transport.Middleware
		step                   kit.Step
		measure                func(http.RoundTripper, *kit.Script) int
	}{
		{
			"idem, retry", "POSTs; every reply is lost", "different keys sent",
			func() transport.Middleware { return idem.New(idem.Config{}) },
			func() transport.Middleware {
				return retry.New(retry.Config{RepeatWrites: true, Budget: retry.Budget{Disabled: true}})
			},
			kit.Lost(io.EOF),
			func(rt http.RoundTripper, server *kit.Script) int {
				crowd(rt, "POST", 0)
				keys := map[string]bool{}
				for _, a := range server.Arrivals() {
					keys[a.Header.Get("Idempotency-Key")] = true
				}
				return len(keys)
			},
		},
		{
			"retry, breaker", "in one second; the server is down", "requests sent",
			retrier, func() transport.Middleware { return breaker.New(breaker.Config{}) }, kit.Answer(500, ""),
			func(rt http.RoundTripper, server *kit.Script) int {
				crowd(rt, "GET", 21*time.Millisecond)
				return server.Sent()
			},
		},
		{
			"retry, limiter", "limited to 10 a second; the server is down", "requests a second",
			retrier, rate, kit.Answer(500, ""),
			func(rt http.RoundTripper, server *kit.Script) int {
				began := time.Now()
				crowd(rt, "GET", 0)
				return int(float64(server.Sent()) / time.Since(began).Seconds())
			},
		},
		{
			"limiter, attempt timeout", "limited to 10 a second, with 1 s for an attempt", "calls that fail",
			rate, func() transport.Middleware {
				return transport.NewTimeout(transport.TimeoutConfig{Attempt: time.Second})
			}, healthy,
			func(rt http.RoundTripper, _ *kit.Script) int { return crowd(rt, "GET", time.Millisecond) },
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			count := func(outer, inner transport.Middleware) int {
				server := kit.Play(c.step)
				return c.measure(steady.Chain(server, outer, inner), server)
			}
			right, swapped := count(c.outer(), c.inner()), count(c.inner(), c.outer())
			if swapped <= 2*right {
				t.Errorf("%s: %d %s, and swapped only %d", c.pair, right, c.count, swapped)
			}
			rows = append(rows, []string{c.pair, c.situation, c.count, fmt.Sprint(right), fmt.Sprint(swapped)})
		})
	}
	figure.Table(t, "order", rows)
}
