package limiter_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// Some servers state their count only when it is low, or only when they refuse.
func TestAQuotaThatIsStatedOnlyWhenLowIsUsedInFull(t *testing.T) {
	const size, windows = 300, 6
	for name, statedBelow := range map[string]int{"when spent": 1, "in its last fifth": size / 5} {
		for load, play := range map[string]func(context.Context, http.RoundTripper){
			"workers": func(ctx context.Context, rt http.RoundTripper) { work(ctx, rt, "/items", windows*time.Minute) },
			"arrivals": func(ctx context.Context, rt http.RoundTripper) {
				offer(100*time.Millisecond, windows*time.Minute, func(int) testkit.Result { return getPath(ctx, rt, "/items") })
			},
		} {
			inBubble(t, name+", "+load, func(t *testing.T) {
				server := &allowance{size: size, period: time.Minute, window: true, state: func(h http.Header, s standing) {
					if s.left < statedBelow {
						asPlain(h, s)
					}
				}}
				_, rt := adapt(limiter.AdaptiveConfig{MaxWait: 5 * time.Second}, server)
				play(t.Context(), rt)
				server.expect(t, size*windows*95/100, 8*windows)
			})
		}
	}
}

func inLetters(digits string) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, digits)
}

// Each tenant or id has a quota of its own, and the headers of all look the same.
func TestCountsThatAreKeptApartAreNotFollowedAsOne(t *testing.T) {
	type sender func(ctx context.Context, rt http.RoundTripper, key string) testkit.Result
	for by, send := range map[string]sender{
		"tenant": func(ctx context.Context, rt http.RoundTripper, key string) testkit.Result {
			return getPath(transport.WithTenant(ctx, key), rt, "/orders")
		},
		"id": func(ctx context.Context, rt http.RoundTripper, key string) testkit.Result {
			return getPath(ctx, rt, "/shops/"+key)
		},
		"name": func(ctx context.Context, rt http.RoundTripper, key string) testkit.Result {
			return getPath(ctx, rt, "/shops/"+inLetters(key))
		},
	} {
		for name, c := range map[string]struct {
			size     float64
			period   time.Duration
			window   bool
			hotEvery int
		}{
			"small buckets":          {size: 5, period: 5 * time.Second},
			"windows, and one spent": {size: 60, period: time.Minute, window: true, hotEvery: 5},
		} {
			inBubble(t, name+", by "+by, func(t *testing.T) {
				const hot, keys = "0", 200
				quotas := map[string]*allowance{}
				for key := range keys + 1 {
					q := &allowance{size: c.size, period: c.period, window: c.window, state: asPlain}
					id := strconv.Itoa(key)
					quotas[id+"/orders"], quotas["/shops/"+id], quotas["/shops/"+inLetters(id)] = q, q, q
				}
				_, rt := adapt(limiter.AdaptiveConfig{MaxWait: 3 * time.Second}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
					return quotas[transport.Tenant(req.Context())+req.URL.Path].RoundTrip(req)
				}))
				random, callers := rand.New(rand.NewPCG(1, 2)), make([]string, 3600)
				for i := range callers {
					if callers[i] = strconv.Itoa(1 + random.IntN(keys)); c.hotEvery > 0 && i%c.hotEvery == 0 {
						callers[i] = hot
					}
				}
				lost := 0
				for i, r := range offer(50*time.Millisecond, 3*time.Minute, func(i int) testkit.Result { return send(t.Context(), rt, callers[i]) }) {
					if callers[i] != hot && r.Err != nil {
						lost++
					}
				}
				if lost > len(callers)/100 {
					t.Errorf("%d calls were turned away whose own quota had room", lost)
				}
			})
		}
	}
}
