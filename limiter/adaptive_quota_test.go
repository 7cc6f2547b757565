package limiter_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func TestAWindowIsNotSkippedForTheRoundingOfItsReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 20, period: 1200 * time.Millisecond, window: true, state: asPlain}
		_, rt := adapt(limiter.AdaptiveConfig{}, server)
		work(t.Context(), rt, "/items", time.Minute)
		server.expect(t, 960, 2)
	})
}

func TestFailuresThatStateNoCountDoNotUseUpTheQuota(t *testing.T) {
	for counted, leastPassed := range map[bool]int{false: 390, true: 190} {
		inBubble(t, fmt.Sprint("counted ", counted), func(t *testing.T) {
			server := &allowance{size: 20, period: 30 * time.Second, window: true, state: asPlain}
			var calls, served atomic.Int64
			_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				if calls.Add(1)%2 == 0 {
					if !counted {
						return answers(502)(req)
					} else if resp, err := server.RoundTrip(req); resp.StatusCode != http.StatusOK {
						return resp, err
					}
					return testkit.Answer(502, "")(req)
				}
				resp, err := server.RoundTrip(req)
				if resp.StatusCode == http.StatusOK {
					served.Add(1)
				}
				return resp, err
			}))
			work(t.Context(), rt, "/items", 10*time.Minute-time.Second)
			if _, refused := server.counts(); served.Load() < int64(leastPassed) || refused > 16 {
				t.Errorf("%d were served and %d refused, want at least %d and at most 16", served.Load(), refused, leastPassed)
			}
		})
	}
}

func TestAQuietSortOfCallGetsPastAQuotaThatDoesNotCountIt(t *testing.T) {
	type sort struct{ tenant, path string }
	pathOf := func(s sort, i int) string {
		word := string([]rune{'a' + rune(i%26), 'a' + rune(i/26)})
		return strings.NewReplacer("ID", fmt.Sprint(100+i), "WORD", word).Replace(cmp.Or(s.path, "/items/ID"))
	}
	for name, c := range map[string]struct{ metered, free sort }{
		"another tenant":    {sort{tenant: "metered"}, sort{tenant: "free"}},
		"one id among many": {sort{}, sort{path: "/items/1"}},
		"after a word":      {sort{path: "/repos/WORD/issues"}, sort{path: "/repos/WORD/pulls"}},
		"all ids but one":   {sort{path: "/items/1"}, sort{}},
	} {
		inBubble(t, name, func(t *testing.T) {
			type meteredKey struct{}
			server := &allowance{size: 10, period: time.Minute, window: true, state: asPlain}
			_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				if req.Context().Value(meteredKey{}) != nil {
					return server.RoundTrip(req)
				}
				return answers(200)(req)
			}))
			call := func(ctx context.Context, s sort) func(int) testkit.Result {
				return func(i int) testkit.Result {
					ctx, cancel := context.WithTimeout(transport.WithTenant(ctx, s.tenant), time.Second/2)
					defer cancel()
					return getPath(ctx, rt, pathOf(s, i))
				}
			}
			var metered sync.WaitGroup
			metered.Go(func() {
				offer(100*time.Millisecond, 50*time.Second, call(context.WithValue(t.Context(), meteredKey{}, true), c.metered))
			})
			time.Sleep(5 * time.Second)
			for i, r := range offer(time.Second, 40*time.Second, call(t.Context(), c.free))[1:] {
				if r.Took != answerTime {
					t.Errorf("call %d took %v, with error %v", i+1, r.Took, r.Err)
					break
				}
			}
			metered.Wait()
			server.expect(t, 10, 0)
		})
	}
}

func TestScoutsCostFewRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 10, period: time.Minute, window: true, state: asPlain}
		_, rt := adapt(limiter.AdaptiveConfig{MaxWait: time.Second}, server)
		offer(50*time.Millisecond, 50*time.Second, func(i int) testkit.Result { return getPath(t.Context(), rt, fmt.Sprint("/items/", i%50)) })
		server.expect(t, 10, 8)
	})
}

func TestALimitThatOnlyRefusalsStateDoesNotReplaceTheOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		long := &allowance{size: 100, period: 5 * time.Second, window: true, state: asPlain}
		short := &allowance{size: 60, period: time.Second, window: true, state: asPlain}
		adaptive, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if resp, err := short.RoundTrip(req); resp.StatusCode != http.StatusOK {
				resp.Header.Set("Retry-After", "1")
				return resp, err
			}
			return long.RoundTrip(req)
		}))
		work(t.Context(), rt, "/items", time.Minute)
		long.expect(t, 1150, 2) // a spent count may be probed, in case it refills
		if rate := adaptive.Snapshot()[0].Rate; rate != 20 {
			t.Errorf("the stated rate is %g, want 20", rate)
		}
	})
}

func TestALostProbeDoesNotStallAQuota(t *testing.T) {
	for name, patience := range map[string]time.Duration{"its caller leaves": time.Second, "it hangs": time.Hour} {
		inBubble(t, name, func(t *testing.T) {
			server := &allowance{size: 100, period: 30 * time.Second, window: true, state: asPlain}
			began := time.Now()
			var lost atomic.Bool
			_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				if time.Since(began) < server.period || lost.Swap(true) {
					return server.RoundTrip(req)
				}
				defer time.AfterFunc(patience, req.Context().Value(cancelKey{}).(context.CancelFunc)).Stop()
				<-req.Context().Done()
				return nil, req.Context().Err()
			}))
			work(t.Context(), transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				ctx, cancel := context.WithCancel(req.Context())
				defer cancel()
				return rt.RoundTrip(req.WithContext(context.WithValue(ctx, cancelKey{}, cancel)))
			}), "/items", 85*time.Second)
			server.expect(t, 300, 8) // the first calls of the workers are not paced
		})
	}
}

// cancelKey holds the function that cancels a call.
type cancelKey struct{}

func TestANoisyTenantDoesNotJumpTheQueueAsAScout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, rt := adapt(limiter.AdaptiveConfig{}, &allowance{size: 50, period: time.Second, state: asPlain})
		isQuiet := func(i int) bool { return i%5 == 0 }
		results := offer(7*time.Millisecond, 30*time.Second, func(i int) testkit.Result {
			tenant := "noisy"
			if isQuiet(i) {
				tenant = fmt.Sprint(i % 200)
			}
			ctx, cancel := context.WithTimeout(transport.WithTenant(t.Context(), tenant), 3*time.Second)
			defer cancel()
			return getPath(ctx, rt, "/items")
		})
		for i := len(results) / 2; i < len(results); i++ {
			if r := results[i]; isQuiet(i) && (r.Status != http.StatusOK || r.Took > time.Second/2) {
				t.Fatalf("a quiet tenant's call got %d after %v, with error %v", r.Status, r.Took, r.Err)
			}
		}
	})
}
