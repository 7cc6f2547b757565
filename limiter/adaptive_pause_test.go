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
	"github.com/steady/steady/internal/live"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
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

func stateWait(h http.Header, s standing) {
	h.Set("Retry-After", fmt.Sprint(math.Ceil(s.whole.Seconds())))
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
		server := &allowance{size: 50, period: 2500 * time.Millisecond, window: true, state: stateWait}
		rt := steady.New(steady.Config{Base: server})
		offer(25*time.Millisecond, 200*time.Second, func(i int) testkit.Result {
			return getWithin(t.Context(), 15*time.Second, rt, fmt.Sprint(i*7%10), "/items")
		})
		server.expect(t, 3800, 3000) // a pace that runs away draws about 15,000
	})
}

// waits tells each path that holds "bad-" to wait a minute, and "brief-" for 2 s. It fails the test if a call
// repeats one whose wait has not ended.
func waits(t *testing.T, others testkit.Step) http.RoundTripper {
	var ends sync.Map
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		path, wait := req.URL.Path, time.Minute
		if end, ok := ends.Load(path); ok && time.Now().Before(end.(time.Time)) {
			t.Errorf("%s was sent %v early", path, time.Until(end.(time.Time)))
		}
		if strings.Contains(path, "brief-") {
			wait = 2 * time.Second
		} else if !strings.Contains(path, "bad-") {
			return others(req)
		}
		defer func() { ends.Store(path, time.Now().Add(wait)) }()
		return answers(429, "Retry-After", fmt.Sprint(wait.Seconds()))(req)
	})
}

// pauseIDs has so many ids refused at once. From four on, the pause is taken to cover every id.
func pauseIDs(ctx context.Context, rt http.RoundTripper, ids int) {
	var calls sync.WaitGroup
	for i := range ids {
		calls.Go(func() { getWithin(ctx, time.Second, rt, "", fmt.Sprint("/items/bad-", i)) })
	}
	calls.Wait()
}

func TestNoRepeatGoesDuringItsOwnWait(t *testing.T) {
	inBubble(t, "of many", func(t *testing.T) {
		_, rt := adapt(limiter.AdaptiveConfig{}, waits(t, answers(200)))
		pauseIDs(t.Context(), rt, 100)
		getPath(t.Context(), rt, "/items/1")
		pauseIDs(t.Context(), rt, 100)
	})
	inBubble(t, "of a scout, whose wait ends just after the others", func(t *testing.T) {
		_, rt := adapt(limiter.AdaptiveConfig{}, waits(t, answers(200)))
		pauseIDs(t.Context(), rt, 4)
		time.Sleep(900 * time.Millisecond)
		getPath(t.Context(), rt, "/items/bad-9")
		getPath(t.Context(), rt, "/items/bad-9")
	})
	inBubble(t, "of scouts that wait for a slot", func(t *testing.T) {
		adaptive, server := limiter.NewAdaptive(limiter.AdaptiveConfig{}), waits(t, testkit.After(3*time.Second, answers(200)))
		pauseIDs(t.Context(), adaptive.Wrap(server), 4)
		rt := adaptive.Wrap(limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1}).Wrap(server))
		offer(300*time.Millisecond, 2400*time.Millisecond, func(i int) testkit.Result {
			return getWithin(t.Context(), 50*time.Second, rt, "", []string{"/other", "/items/bad-9"}[min(i, 1)])
		})
	})
}

func TestALongWaitHoldsUpNobodyBehindIt(t *testing.T) {
	for name, c := range map[string]struct {
		before []string
		path   string
	}{
		"a repeat with a shorter wait": {[]string{"/items/1", "/items/brief-1"}, "/items/brief-1"},
		"a call that could scout":      {[]string{"/items/bad-8"}, "/items/1"},
	} {
		inBubble(t, name, func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{}, waits(t, answers(200)))
			pauseIDs(t.Context(), rt, 4)
			for _, path := range c.before {
				getPath(t.Context(), rt, path)
			}
			var first sync.WaitGroup
			defer first.Wait()
			first.Go(func() { getPath(t.Context(), rt, "/items/bad-3") })
			synctest.Wait()
			if r := getPath(t.Context(), rt, c.path); r.Took > 3*time.Second {
				t.Errorf("it took %v", r.Took)
			}
		})
	}
}

func TestANewPauseDoesNotTurnAwayWaitersWhoAreSparedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, rt := adapt(limiter.AdaptiveConfig{}, waits(t, answers(200)))
		pauseIDs(t.Context(), rt, 4)
		getPath(t.Context(), rt, "/items/1")
		time.Sleep(61 * time.Second)
		results := offer(time.Microsecond, 400*time.Microsecond, func(i int) testkit.Result {
			return getWithin(t.Context(), 30*time.Second, rt, "", fmt.Sprint([]string{"/items/bad-9", "/items/"}[min(i, 1)], i))
		})
		if good := results[1:]; succeeded(good) != len(good) {
			t.Errorf("%d of %d good calls passed", succeeded(good), len(good))
		}
	})
}

func TestScoutsKeepToArrivalOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var next atomic.Int64
		_, rt := adapt(limiter.AdaptiveConfig{ArrivalOrder: true}, waits(t, func(req *http.Request) (*http.Response, error) {
			if want := fmt.Sprint("/items/", next.Add(1)-1); req.URL.Path != want {
				t.Errorf("%s went before %s", req.URL.Path, want)
			}
			return answers(200)(req)
		}))
		pauseIDs(t.Context(), rt, 4)
		getPath(t.Context(), rt, "/items/bad-8")
		offer(50*time.Millisecond, 500*time.Millisecond, func(i int) testkit.Result { return getPath(t.Context(), rt, fmt.Sprint("/items/", i)) })
	})
}

func TestScoutsAreFew(t *testing.T) {
	wholeEndpoint := func(resp *http.Response, _ func() []byte) (v steady.Verdict) {
		if resp.StatusCode == http.StatusTooManyRequests {
			v = steady.Verdict{Kind: steady.Throttled, Wait: time.Minute, Reach: steady.ReachEndpoint}
		}
		return v
	}
	for name, c := range map[string]struct {
		config steady.Config
		status int
		most   int64
	}{
		"if they fail": {steady.Config{Retry: retry.Config{MaxAttempts: 1}}, 500, 10},
		"if the user says that the wait covers it all": {steady.Config{Classify: wholeEndpoint}, 200, 0},
	} {
		inBubble(t, name, func(t *testing.T) {
			var sent atomic.Int64
			c.config.Base = waits(t, func(req *http.Request) (*http.Response, error) {
				sent.Add(1)
				return answers(c.status)(req)
			})
			rt := steady.New(c.config)
			pauseIDs(t.Context(), rt, 4)
			offer(100*time.Millisecond, 50*time.Second, func(i int) testkit.Result {
				return getWithin(t.Context(), time.Second, rt, "", fmt.Sprint("/items/", i))
			})
			if sent.Load() > c.most {
				t.Errorf("%d calls went during the wait, want at most %d", sent.Load(), c.most)
			}
		})
	}
}

func TestAWaitFromAnEarlierPauseDoesNotMakeAScout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 100, period: time.Minute, window: true, state: stateWait}
		rt := steady.New(steady.Config{Base: server})
		offer(200*time.Millisecond, 10*time.Minute, func(i int) testkit.Result {
			return getWithin(t.Context(), 5*time.Second, rt, "", fmt.Sprint("/items/", i*37%200))
		})
		server.expect(t, 950, 80)
	})
}

func TestAReloadFreesARepeatThatWaitsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		adaptive, rt := adapt(limiter.AdaptiveConfig{}, &pausing{wait: "60", picks: func(req *http.Request) bool { return strings.Contains(req.URL.Path, "bad") }})
		pauseIDs(t.Context(), rt, 4)
		getPath(t.Context(), rt, "/items/1")
		time.AfterFunc(time.Second, func() { live.Apply(adaptive, limiter.AdaptiveConfig{Disabled: true}) })
		if r := getPath(t.Context(), rt, "/items/bad-3"); r.Took > 2*time.Second {
			t.Errorf("it waited %v", r.Took)
		}
	})
}

func TestCallsThatWaitApartCountTowardsMaxQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const most = 6
		adaptive, rt := adapt(limiter.AdaptiveConfig{MaxQueue: most}, waits(t, answers(200)))
		pauseIDs(t.Context(), rt, 4)
		getPath(t.Context(), rt, "/items/1")
		var calls sync.WaitGroup
		defer calls.Wait()
		for range most {
			calls.Go(func() { getPath(t.Context(), rt, "/items/bad-3") })
		}
		synctest.Wait()
		for i := range most {
			calls.Go(func() {
				if r := getPath(limiter.WithPriority(t.Context(), 1), rt, fmt.Sprint("/items/", i)); r.Status != http.StatusOK {
					t.Errorf("a call of a higher priority found no place: %v", r.Err)
				}
			})
		}
		synctest.Wait()
		if s := soleState(t, adaptive); s.Queued != most {
			t.Errorf("%d calls wait, want %d", s.Queued, most)
		}
	})
}
