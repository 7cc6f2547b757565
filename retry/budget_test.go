package retry_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// Nine calls in ten always fail. Of the rest, one request in twenty does, and needs its retry.
func TestFailingCallsDoNotSpendTheRetriesOfOthers(t *testing.T) {
	type caller func(ctx context.Context, group string, i int) *http.Request
	for name, request := range map[string]caller{
		"endpoint": func(ctx context.Context, group string, i int) *http.Request {
			return kit.Request(ctx, "GET", fmt.Sprintf("http://provider.test/v1/%s/%d", group, i), nil)
		},
		"id": func(ctx context.Context, group string, _ int) *http.Request {
			return kit.Request(ctx, "GET", "http://provider.test/v1/orders/7"+group, nil)
		},
		"tenant": func(ctx context.Context, group string, _ int) *http.Request {
			return kit.Request(transport.WithTenant(ctx, group), "GET", url, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const calls, seconds, groups = 4000, 40, 4
				var sent, healthy, lost atomic.Int64
				rt := retry.New(retry.Config{}).Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
					sent.Add(1)
					if strings.Contains(req.URL.Path+transport.Tenant(req.Context()), "bad") || healthy.Add(1)%20 == 0 {
						return busy(req)
					}
					return ok(req)
				}))
				var wg sync.WaitGroup
				for i := range calls {
					wg.Go(func() {
						if i%10 != 0 {
							kit.Do(rt, request(t.Context(), "bad", i))
						} else if r := kit.Do(rt, request(t.Context(), "good"+strings.Repeat("x", i/10%groups), i)); r.Status != 200 {
							lost.Add(1)
						}
					})
					time.Sleep(seconds * time.Second / calls)
				}
				wg.Wait()
				// Groups are hashed to bins with a random seed, so one of the four may share the failing calls' lot.
				if most := healthy.Load() / 20 / 2; lost.Load() > most {
					t.Errorf("%d healthy calls were lost, want at most %d", lost.Load(), most)
				}
				if retries, most := sent.Load()-calls, int64(calls/5+100+seconds+5); retries > most {
					t.Errorf("%d retries, want at most %d", retries, most)
				}
			})
		})
	}
}
