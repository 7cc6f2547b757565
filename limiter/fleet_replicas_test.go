package limiter_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/limitertest"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
)

func TestTheCountOfReplicasRisesAtOnceAndFallsSlowly(t *testing.T) {
	type spell struct {
		replicas, calls int
		apart           time.Duration
	}
	for name, tt := range map[string]struct {
		spells []spell
		want   float64
	}{
		"the fleet grows":                  {[]spell{{4, 5, time.Second}, {10, 1, time.Second}}, 10},
		"the store loses its data":         {[]spell{{4, 5, time.Second}, {1, 100, 100 * time.Millisecond}}, 4},
		"it comes back empty, much later":  {[]spell{{4, 1, time.Hour}, {1, 2, time.Minute}}, 4},
		"it loses its data time and again": {[]spell{{4, 1, time.Second}, {1, 10, time.Second}, {4, 1, time.Second}, {1, 10, time.Second}}, 4},
		"the fleet shrinks":                {[]spell{{4, 5, time.Second}, {2, 16, time.Second}}, 2},
		"it shrinks, and then a loss":      {[]spell{{4, 5, time.Second}, {2, 12, time.Second}, {1, 5, time.Second}}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newDistantStore(0)
				l := limiter.New(limiter.Config{Rate: 100, Store: store})
				rt := l.Wrap(answersAtOnce)
				for _, s := range tt.spells {
					store.replicas = s.replicas
					for range s.calls {
						testkit.Do(rt, apiRequest(t.Context()))
						time.Sleep(s.apart)
					}
				}
				store.hung.Store(true)
				testkit.Do(rt, apiRequest(t.Context()))
				if got := l.Snapshot()[0].Rate; got != 100/tt.want {
					t.Errorf("the local rate is %v, want one %vth of 100", got, tt.want)
				}
			})
		})
	}
}

func TestAPauseBindsOnlyTheAccountOfAnUnlistedSecret(t *testing.T) {
	const secret = "Ocp-Apim-Subscription-Key"
	for name, replicas := range map[string]func(next http.RoundTripper) (a, b http.RoundTripper){
		"one process": func(next http.RoundTripper) (a, b http.RoundTripper) {
			rt := limiter.NewAdaptive(limiter.AdaptiveConfig{}).Wrap(next)
			return rt, rt
		},
		"a fleet": func(next http.RoundTripper) (a, b http.RoundTripper) {
			cfg := limiter.Config{Rate: 100, Store: limitertest.NewMemory()}
			return limiter.New(cfg).Wrap(next), limiter.New(cfg).Wrap(next)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := replicas(testkit.Play(testkit.Answer(429, "", "Retry-After", "10"), testkit.Answer(200, ""), testkit.Answer(200, "")))
				testkit.Do(a, apiRequest(t.Context(), secret, "alice's", "X-Request-Id", "1", "Idempotency-Key", "1"))
				start := time.Now()
				testkit.Do(b, apiRequest(t.Context(), secret, "bob's", "X-Request-Id", "2")).Want(t, 200, "")
				if waited := time.Since(start); waited > 0 {
					t.Errorf("another account waited %v", waited)
				}
				testkit.Do(b, apiRequest(t.Context(), secret, "alice's", "X-Request-Id", "3", "Idempotency-Key", "3", "X-Acme", "3")).Want(t, 200, "")
				if waited := time.Since(start); waited < 10*time.Second {
					t.Errorf("the same account waited only %v", waited)
				}
			})
		})
	}
}
