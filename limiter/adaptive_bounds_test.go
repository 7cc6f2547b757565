package limiter_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/live"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

func TestScoutsAreFewHoweverTheyAreAnswered(t *testing.T) {
	for name, c := range map[string]struct {
		gap  time.Duration
		bare bool
	}{
		"all leave before the first answer": {gap: time.Microsecond},
		"refusals state no count":           {gap: 50 * time.Millisecond, bare: true},
	} {
		inBubble(t, name, func(t *testing.T) {
			server := &allowance{size: 10, period: time.Minute, window: true, state: asPlain}
			_, rt := adapt(limiter.AdaptiveConfig{MaxWait: time.Second}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := server.RoundTrip(req)
				if c.bare && resp.StatusCode != http.StatusOK {
					clear(resp.Header)
				}
				return resp, err
			}))
			for range 10 {
				getPath(t.Context(), rt, "/items/1")
			}
			offer(c.gap, 1000*c.gap, func(i int) testkit.Result { return getPath(t.Context(), rt, fmt.Sprint("/items/", 100+i)) })
			server.expect(t, 10, 8)
		})
	}
}

func TestALongPauseIsObeyedDuringATrial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 20, period: 5 * time.Second, window: true}
		var pauseEnds, banEnds time.Time
		bans := 0
		// The server bans a client that does not wait, as a trial does not.
		_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			now := time.Now()
			if now.Before(banEnds) {
				t.Fatalf("a call was sent with %v of a stated pause left", banEnds.Sub(now))
			} else if now.Before(pauseEnds) {
				banEnds, bans = now.Add(time.Minute), bans+1
				return answers(429, "Retry-After", "60")(req)
			}
			resp, err := server.RoundTrip(req)
			if resp.StatusCode != http.StatusOK {
				pauseEnds = now.Add(2 * time.Second)
				resp.Header.Set("Retry-After", "2")
			}
			return resp, err
		}))
		for range 500 {
			getPath(t.Context(), rt, "/items")
		}
		if bans < 1 || bans > 3 {
			t.Errorf("trials drew %d bans, want 1 to 3", bans)
		}
	})
}

func TestSlowRefusalsLeaveNoLastingLimit(t *testing.T) {
	for _, status := range []int{http.StatusServiceUnavailable, http.StatusTooManyRequests} {
		inBubble(t, fmt.Sprint(status), func(t *testing.T) {
			const slow, trouble = 30 * time.Second, 75 * time.Second
			began := time.Now()
			var calls atomic.Int64
			_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				if time.Since(began) < trouble && calls.Add(1)%3 != 0 {
					return testkit.After(slow, testkit.Answer(status, ""))(req)
				}
				return answers(200)(req)
			}))
			const gap = 100 * time.Millisecond
			for i, r := range offer(gap, 4*time.Minute, func(int) testkit.Result {
				ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
				defer cancel()
				return getPath(ctx, rt, "/items")
			}) {
				// A slow 503 is a fault, and holds nobody back.
				if at := time.Duration(i) * gap; r.Err != nil && (status == http.StatusServiceUnavailable || at > trouble+slow) {
					t.Fatalf("the call at %v ended with %v", at, r.Err)
				}
			}
		})
	}
}

func TestAPauseOutlastsTheCapThatAReloadDrops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inFlight, turn atomic.Int64
		adaptive, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			defer inFlight.Add(-1)
			if inFlight.Add(1) > 4 {
				return testkit.After(time.Millisecond, testkit.Answer(429, "", "Retry-After", "10"))(req)
			}
			return testkit.After(time.Second+time.Duration(turn.Add(1)*37%100)*10*time.Millisecond, testkit.Answer(200, ""))(req)
		}))
		ctx, stop := context.WithCancel(t.Context())
		var load sync.WaitGroup
		defer load.Wait()
		defer stop()
		load.Go(func() { work(ctx, rt, "/items", time.Hour) })
		for range 600 {
			time.Sleep(time.Second)
			if states := adaptive.Snapshot(); len(states) == 1 && states[0].MaxInFlight > 0 && states[0].RetryAfter > 0 {
				live.Apply(adaptive, limiter.AdaptiveConfig{NoCap: true})
				if s := soleState(t, adaptive); s.MaxInFlight != 0 || s.RetryAfter != states[0].RetryAfter {
					t.Errorf("the state went from %+v to %+v, want the pause and no cap", states[0], s)
				}
				return
			}
		}
		t.Error("there was never both a cap and a pause")
	})
}

// A pool makes an attempt for a member, and drops it if it would wait. Were that to wake the member's queue, the pool
// would look again at once, for as long as the wait lasts.
func TestAPoolSleepsWhileItsMembersArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		servers, members := map[string]*allowance{}, []pool.Member(nil)
		for _, key := range []string{"a", "b"} {
			servers[key] = &allowance{size: 5, period: time.Second}
			members = append(members, pool.Member{Name: key, Header: http.Header{"Authorization": {key}}})
		}
		const mostLooks = 20_000
		var looks atomic.Int64
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		counter := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 100, Key: func(*http.Request) string {
			if looks.Add(1) > mostLooks {
				stop()
			}
			return ""
		}})
		_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			return servers[req.Header.Get("Authorization")].RoundTrip(req)
		}))
		work(ctx, pool.New(pool.Config{BaseURL: "http://api.test", Members: members}).Wrap(counter.Wrap(rt)), "/items", 30*time.Second)
		if looks.Load() > mostLooks {
			t.Fatalf("the pool looked at its members over %d times", mostLooks)
		}
		for _, server := range servers {
			server.expect(t, 120, 40)
		}
	})
}

func TestAHundredfoldOverloadDrawsFewRefusals(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 2, period: 2 * time.Second}
		rt := steady.New(steady.Config{Base: server})
		time.AfterFunc(time.Minute, func() { server.counts() })
		offer(10*time.Millisecond, 3*time.Minute, func(int) testkit.Result { return getWithin(t.Context(), 10*time.Second, rt, "", "/items") })
		server.expect(t, 110, 60)
	})
}
