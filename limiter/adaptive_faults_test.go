package limiter_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func TestAdaptiveDoesNotBlameEveryRefusalOnTokensThatAreLow(t *testing.T) {
	for name, cfg := range map[string]limiter.AdaptiveConfig{"paced here": {}, "paced elsewhere": {RequestsOnly: true}} {
		inBubble(t, name, func(t *testing.T) {
			tokens := 2_000_000
			server := &allowance{size: 20, period: time.Second}
			var mu sync.Mutex
			server.state = func(h http.Header, _ standing) {
				mu.Lock()
				defer mu.Unlock()
				tokens -= 10
				stateThree(h, "X-Ratelimit-%s-Tokens", standing{limit: 10_000_000, left: tokens}, "19h12m")
			}
			_, rt := adapt(cfg, server)
			work(t.Context(), rt, "/items", 2*time.Minute)
			server.expect(t, 2300, 120)
		})
	}
}

func TestAdaptiveObeysTwoLimitsOfOneName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loose := func(http.Header) (limiter.Quota, bool) {
			return limiter.Quota{Limit: 1e6, Period: time.Minute, Remaining: 9e5, Bucket: true}, true
		}
		tight := func(h http.Header) (limiter.Quota, bool) {
			left, err := strconv.ParseFloat(h.Get("Left"), 64)
			return limiter.Quota{Limit: 20, Period: time.Second, Remaining: left, Bucket: true}, err == nil
		}
		server := &allowance{size: 20, period: time.Second, state: func(h http.Header, s standing) { h.Set("Left", strconv.Itoa(s.left)) }}
		_, rt := adapt(limiter.AdaptiveConfig{Dialects: []limiter.Dialect{loose, tight}}, server)
		work(t.Context(), rt, "/items", time.Minute)
		server.expect(t, 1150, 6)
	})
}

func TestAdaptiveHealsOnCallsThatFindNothing(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity} {
		inBubble(t, strconv.Itoa(status), func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{}, testkit.Play(answers(200, lies["spent for a month"]...), answers(status)))
			offer(time.Second, 130*time.Second, func(int) testkit.Result { return getPath(t.Context(), rt, "/") })
			expectNoWait(t.Context(), t, rt, "/")
		})
	}
}

func TestAdaptiveProbesThoughAnotherEndpointKeepsPausingIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lie := append(plainSays("100", "0", "2592000"), "X-Ratelimit-Resource", "core")
		_, rt := adapt(limiter.AdaptiveConfig{}, site{
			"repos":  testkit.Play(answers(200, lie...), answers(200)),
			"status": testkit.Play(answers(503, "Retry-After", "1")),
		})
		for range 4 {
			getPath(t.Context(), rt, "/repos")
			getPath(t.Context(), rt, "/status")
			time.Sleep(time.Minute)
		}
		expectNoWait(t.Context(), t, rt, "/repos")
	})
}

func TestAdaptiveCountsNoCallInFlightAfterAPanic(t *testing.T) {
	for _, kind := range []transport.EventKind{transport.EventQueued, transport.EventPause} {
		inBubble(t, fmt.Sprint(kind), func(t *testing.T) {
			adaptive, rt := adapt(limiter.AdaptiveConfig{}, testkit.Play(answers(429, "Retry-After", "1")))
			getPath(t.Context(), rt, "/")
			func() {
				defer func() {
					if recover() == nil {
						t.Error("the observer was not called")
					}
				}()
				getPath(transport.WithObservers(t.Context(), panicsAt(kind)), rt, "/")
			}()
			if s := soleState(t, adaptive); s.InFlight != 0 {
				t.Errorf("the state is %+v, want nothing in flight", s)
			}
		})
	}
}

type panicsAt transport.EventKind

func (p panicsAt) Observe(_ context.Context, e transport.Event) {
	if e.Kind == transport.EventKind(p) {
		panic("a faulty observer")
	}
}

func TestAdaptiveAnnouncesAQuotaAtMostOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit := 100
		_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			limit *= 2
			return answers(200, plainSays(strconv.Itoa(limit), strconv.Itoa(limit-1), "1")...)(req)
		}))
		var times []time.Time
		ctx := transport.WithObservers(t.Context(), transport.ObserverFunc(func(_ context.Context, e transport.Event) {
			if e.Kind == transport.EventQuota {
				times = append(times, time.Now())
			}
		}))
		for _, rest := range []time.Duration{0, 2 * time.Second, 0, 2 * time.Second, 0, 0} {
			getPath(ctx, rt, "/")
			time.Sleep(rest)
		}
		if len(times) != 3 || times[2].Sub(times[1]) < time.Second {
			t.Errorf("the events came at %v, want three, a second or more apart", times)
		}
	})
}
