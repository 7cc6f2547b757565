package limiter_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// pausing tells the calls that it picks to wait, and counts them.
type pausing struct {
	wait    string
	picks   func(*http.Request) bool
	refused atomic.Int64
}

func (p *pausing) RoundTrip(req *http.Request) (*http.Response, error) {
	if p.picks(req) {
		p.refused.Add(1)
		return answers(429, "Retry-After", p.wait)(req)
	}
	return answers(200)(req)
}

func getWithin(ctx context.Context, d time.Duration, rt http.RoundTripper, tenant, path string) testkit.Result {
	ctx, cancel := context.WithTimeout(transport.WithTenant(ctx, tenant), d)
	defer cancel()
	return getPath(ctx, rt, path)
}

func succeeded(results []testkit.Result) (n int) {
	for _, r := range results {
		if r.Status == http.StatusOK {
			n++
		}
	}
	return n
}

func TestManyPausesDoNotHoldTheCallsThatWouldPass(t *testing.T) {
	type call struct{ tenant, path string }
	for name, c := range map[string]struct{ bad, good func(i int) call }{
		"six tenants": {
			func(i int) call { return call{fmt.Sprint("bad-", i%6), "/items"} },
			func(i int) call { return call{fmt.Sprint("good-", i%20), "/items"} },
		},
		"six ids": {
			func(i int) call { return call{"", fmt.Sprint("/items/bad-", i%6)} },
			func(i int) call { return call{"", fmt.Sprint("/items/", i)} },
		},
		"every id but one": {
			func(i int) call { return call{"", fmt.Sprint("/items/bad-", i)} },
			func(int) call { return call{"", "/items/7"} },
		},
		"one tenant on this route, and the other on that": {
			func(i int) call {
				return []call{{"bad", fmt.Sprint("/items/", i)}, {"good", fmt.Sprint("/items/", i, "/bad")}}[i%2]
			},
			func(i int) call { return call{"good", fmt.Sprint("/items/", i)} },
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			rt := steady.New(steady.Config{Base: &pausing{wait: "30", picks: func(req *http.Request) bool {
				return strings.Contains(transport.Tenant(req.Context())+req.URL.Path, "bad")
			}}})
			load := func(of func(int) call, d time.Duration) []testkit.Result {
				return offer(50*time.Millisecond, d, func(i int) testkit.Result {
					return getWithin(t.Context(), 2*time.Second, rt, of(i).tenant, of(i).path)
				})
			}
			var bad sync.WaitGroup
			defer bad.Wait()
			bad.Go(func() { load(c.bad, 100*time.Second) })
			time.Sleep(275 * time.Millisecond)
			if good := load(c.good, 90*time.Second); succeeded(good) < len(good)*9/10 {
				t.Errorf("%d of %d good calls passed", succeeded(good), len(good))
			}
		})
	}
}

func TestAPauseThatHoldsEveryCallSeesFewScouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &pausing{wait: "10", picks: func(*http.Request) bool { return true }}
		rt := steady.New(steady.Config{Base: server})
		offer(25*time.Millisecond, 200*time.Second, func(i int) testkit.Result {
			return getWithin(t.Context(), 15*time.Second, rt, "", fmt.Sprint("/items/", i))
		})
		if n := server.refused.Load(); n > 160 {
			t.Errorf("%d of 8,000 calls were sent, want at most 2%%", n)
		}
	})
}

func TestARepeatOfARefusedCallIsNeitherAScoutNorSpared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &pausing{wait: "60", picks: func(req *http.Request) bool { return strings.Contains(req.URL.Path, "bad") }}
		adaptive, rt := adapt(limiter.AdaptiveConfig{}, server)
		for i := range 4 {
			getPath(t.Context(), rt, fmt.Sprint("/items/bad-", i))
		}
		var repeat sync.WaitGroup
		defer repeat.Wait()
		repeat.Go(func() {
			if r := getPath(t.Context(), rt, "/items/bad-3"); r.Took < time.Minute {
				t.Errorf("the repeat ended after %v", r.Took)
			}
		})
		synctest.Wait()
		for i := range 20 {
			if r := getPath(t.Context(), rt, fmt.Sprint("/items/", i)); r.Took > time.Second {
				t.Fatalf("call %d waited behind the repeat for %v", i, r.Took)
			}
		}
		if s := soleState(t, adaptive); s.Queued != 1 || server.refused.Load() != 4 {
			t.Errorf("%d refusals and the state %+v, want 4 and one call queued", server.refused.Load(), s)
		}
	})
}

func TestWorkersThatAreAllWaitingSendAScout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, rt := adapt(limiter.AdaptiveConfig{}, &pausing{wait: "60", picks: func(*http.Request) bool { return time.Since(began) < time.Second }})
		if longest := work(t.Context(), rt, "/items", 10*time.Second); longest > 5*time.Second {
			t.Errorf("a call of a new id waited %v, for trouble that lasted a second", longest)
		}
	})
}

func TestCallsThatAreSparedAPauseKeepToThePace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 20, period: time.Second, state: func(h http.Header, _ standing) { h.Set("Retry-After", "60") }}
		rt := steady.New(steady.Config{Base: server})
		offer(25*time.Millisecond, 100*time.Second, func(i int) testkit.Result {
			return getWithin(t.Context(), 15*time.Second, rt, "", fmt.Sprint("/items/", i))
		})
		server.expect(t, 1900, 150)
	})
}

func TestPausesOfAShortWindowDoNotInflateThePace(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 50, period: 2500 * time.Millisecond, window: true, state: func(h http.Header, s standing) {
			h.Set("Retry-After", fmt.Sprint(math.Ceil(s.whole.Seconds())))
		}}
		rt := steady.New(steady.Config{Base: server})
		offer(25*time.Millisecond, 200*time.Second, func(i int) testkit.Result {
			return getWithin(t.Context(), 15*time.Second, rt, fmt.Sprint(i*7%10), "/items")
		})
		server.expect(t, 3800, 3000) // a pace that runs away draws about 15,000
	})
}
