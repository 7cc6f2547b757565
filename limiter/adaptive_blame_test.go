package limiter_test

import (
	"context"
	"fmt"
	"math/rand/v2"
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
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// sort describes calls that are alike. A %d in the URL is new for each.
type sort struct {
	method, url, token, tenant string
	size                       int
}

func (s sort) send(ctx context.Context, rt http.RoundTripper, id int, header ...string) (status int, took time.Duration) {
	url := strings.ReplaceAll(s.url, "%d", fmt.Sprint(id))
	req, _ := http.NewRequestWithContext(transport.WithTenant(ctx, s.tenant), s.method, url, strings.NewReader(strings.Repeat("x", s.size)))
	req.Header.Set("Authorization", s.token)
	for _, name := range header {
		req.Header.Set(name, "1")
	}
	began := time.Now()
	if resp, err := rt.RoundTrip(req); err == nil {
		status = resp.StatusCode
		resp.Body.Close()
	}
	return status, time.Since(began)
}

func TestOneSortOfCallsTroubleStaysItsOwn(t *testing.T) {
	const slack, kube = "https://slack.com/api/", "https://kube.test/api/v1/namespaces/shop/"
	history := sort{method: "POST", url: slack + "conversations.history", token: "a"}
	wait := answers(429, "Retry-After", "30")
	for name, c := range map[string]struct {
		bad, good sort
		refusal   testkit.Step
		patience  time.Duration // the longest that a bad call may take
	}{
		"another method of Slack's": {history, sort{method: "POST", url: slack + "chat.postMessage", token: "a"}, wait, time.Hour},
		"another workspace":         {history, sort{method: "POST", url: history.url, token: "b"}, wait, time.Hour},
		"another tenant":            {sort{url: "https://api.test/items/%d", tenant: "a"}, sort{url: "https://api.test/items/%d", tenant: "b"}, wait, time.Hour},
		"one endpoint's 503":        {sort{url: kube + "metrics/%d"}, sort{url: kube + "leases/%d"}, answers(503, "Retry-After", "30"), time.Hour},
		"evictions":                 {sort{method: "POST", url: kube + "pods/web-%d/eviction"}, sort{method: "POST", url: kube + "events"}, answers(429), 10 * time.Second},
		"an oversized message":      {sort{method: "POST", url: "https://api.test/ping.v1/Ping", size: 1 << 16}, sort{method: "POST", url: "https://api.test/ping.v1/Ping", size: 100}, answers(429), 10 * time.Second},
		"a cached 403":              {sort{url: "https://api.test/user"}, sort{url: "https://api.test/user"}, answers(403, append(plainSays("60", "0", "3600"), "X-From-Cache", "1")...), 10 * time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				if req.Header.Get("Bad") != "" {
					return c.refusal(req)
				}
				return answers(200)(req)
			})})
			var calls sync.WaitGroup
			for i := range 100 {
				calls.Go(func() {
					if status, took := c.good.send(t.Context(), stack, i); status != http.StatusOK || took != answerTime {
						t.Errorf("good call %d got %d after %v", i, status, took)
					}
				})
				time.Sleep(100 * time.Millisecond)
				if i%4 == 3 {
					calls.Go(func() {
						if _, took := c.bad.send(t.Context(), stack, i, "Bad"); took > c.patience+time.Second {
							t.Errorf("bad call %d took %v", i, took)
						}
					})
				}
			}
			calls.Wait()
		})
	}
}

func TestAStatedQuotaSparesTheCallsOfItsRouteThatItDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		metered := &allowance{size: 5, period: time.Minute, window: true, state: asPlain}
		stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if transport.Tenant(req.Context()) == "metered" {
				return metered.RoundTrip(req)
			}
			return answers(200)(req)
		})})
		for i := range 30 {
			if i > 10 && i <= 15 || i == 0 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				sort{url: "https://api.test/items/%d", tenant: "metered"}.send(ctx, stack, i)
				cancel()
			}
			if status, took := (sort{url: "https://api.test/items/%d", tenant: "free"}).send(t.Context(), stack, i); took != answerTime {
				t.Fatalf("call %d got %d after %v", i, status, took)
			}
		}
	})
}

func TestAJobWithNoDeadlineLosesNoCallToAQuotaThatComesBack(t *testing.T) {
	for name, state := range map[string]func(http.Header, standing){
		"silent":   nil,
		"stated":   asPlain,
		"no reset": func(h http.Header, s standing) { stateThree(h, "X-Ratelimit-%s", s, ""); h.Del("X-Ratelimit-Reset") },
	} {
		for _, workers := range []int{1, 20} {
			for _, window := range []bool{true, false} {
				inBubble(t, fmt.Sprintf("%s, %d workers, window %t", name, workers, window), func(t *testing.T) {
					stack := steady.New(steady.Config{Base: &allowance{size: 50, period: 90 * time.Second, window: window, state: state}})
					var (
						job  sync.WaitGroup
						next atomic.Int64
					)
					for range workers {
						job.Go(func() {
							for id := next.Add(1); id <= 250; id = next.Add(1) {
								if status, took := (sort{url: "https://api.test/items/%d"}).send(t.Context(), stack, int(id)); status != http.StatusOK {
									t.Errorf("call %d got %d after %v", id, status, took)
								}
							}
						})
					}
					job.Wait()
				})
			}
		}
	}
}

func TestAColdBurstLosesNoCallToBareRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := steadytest.NewProvider(steadytest.Config{
			Rate: 20, Latency: 100 * time.Millisecond, Hints: steadytest.NoHints,
			Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		})
		stack := steady.New(steady.Config{Base: steadytest.InMemory(t, provider)})
		var (
			job  sync.WaitGroup
			lost atomic.Int64
		)
		for id := range 1000 {
			job.Go(func() {
				if r := getPath(t.Context(), stack, fmt.Sprint("/items/", id)); r.Status != http.StatusOK {
					lost.Add(1)
				}
			})
		}
		if job.Wait(); lost.Load() > 0 {
			t.Errorf("%d calls were lost", lost.Load())
		}
	})
}

// The margin is that of the differential test.
func TestRefusalsOfChanceLeaveWhatAPlainClientGets(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		for _, share := range []float64{0.1, 0.3, 0.6, 0.8} {
			inBubble(t, fmt.Sprint(status, " for ", share), func(t *testing.T) {
				var mu sync.Mutex
				random := rand.New(rand.NewPCG(1, 2))
				stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
					mu.Lock()
					refused := random.Float64() < share
					mu.Unlock()
					if refused {
						return answers(status)(req)
					}
					return answers(200)(req)
				})})
				passed := 0.0
				results := offer(25*time.Millisecond, 60*time.Second, func(i int) testkit.Result {
					ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
					defer cancel()
					return getPath(ctx, stack, fmt.Sprint("/items/", i))
				})
				for _, r := range results {
					if r.Status == http.StatusOK {
						passed++
					}
				}
				if got := passed / float64(len(results)); got < 0.9*(1-share) {
					t.Errorf("%.2f of the calls passed, where a plain client gets %.2f", got, 1-share)
				}
			})
		}
	}
}

func TestAPaceThatWasMeasuredOnOneIDIsNotImposedOnAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const blip, calls = 1500, 3000
		scarce, seen := &allowance{size: 1, period: time.Second}, atomic.Int64{}
		_, rt := adapt(limiter.AdaptiveConfig{MaxWait: 2 * time.Second}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/items/1" {
				return scarce.RoundTrip(req)
			}
			if seen.Add(1) == blip {
				return answers(429)(req)
			}
			return answers(200)(req)
		}))
		var load sync.WaitGroup
		load.Go(func() {
			offer(500*time.Millisecond, time.Minute, func(int) testkit.Result { return getPath(t.Context(), rt, "/items/1") })
		})
		offer(time.Minute/calls, time.Minute, func(int) testkit.Result { return getPath(t.Context(), rt, "/items/2") })
		if load.Wait(); seen.Load() < 0.9*calls {
			t.Errorf("%d calls of %d were sent, after one of them was refused", seen.Load(), calls)
		}
	})
}

func TestAWaiterWhoseQuotaGoesAwayCanReadItsBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var requests atomic.Int64
		const slow = 16 // calls whose answers show that the route has no quota after all
		stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			switch n := requests.Add(1); {
			case n == 1:
				return testkit.Answer(429, "")(req)
			case n == 2:
				return testkit.Answer(200, "", "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "99", "X-RateLimit-Reset", "10")(req)
			case n <= 2+slow:
				return testkit.After(3*time.Second, testkit.Answer(200, "late"))(req)
			case n == 3+slow:
				return testkit.Answer(429, "", "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "0", "Retry-After", "10")(req)
			}
			return testkit.Answer(200, "whole")(req)
		})})
		getPath(t.Context(), stack, "/items")
		var calls sync.WaitGroup
		for range slow + 1 {
			calls.Go(func() { getPath(t.Context(), stack, "/items") })
			time.Sleep(100 * time.Millisecond)
		}
		if r := getPath(t.Context(), stack, "/items"); r.Body != "whole" {
			t.Errorf("got %+v", r)
		}
		calls.Wait()
	})
}

func TestABusyClientNoticesAQuotaThatIsStatedLate(t *testing.T) {
	for name, c := range map[string]struct {
		before []string
		within int
	}{
		"in more fields": {nil, 1},
		"in as many":     {[]string{"A", "1", "B", "2", "C", "3"}, 200},
	} {
		inBubble(t, name, func(t *testing.T) {
			answer := testkit.Answer(200, "", c.before...)
			stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return answer(req) })})
			for range 5000 {
				getPath(t.Context(), stack, "/items")
			}
			answer = testkit.Answer(200, "", "X-RateLimit-Limit", "100", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "10")
			for range c.within + 1 {
				if getPath(t.Context(), stack, "/items").Took > 0 {
					return
				}
			}
			t.Errorf("no call waited after %d answers said that nothing was left", c.within)
		})
	}
}

func TestACallThatGivesUpDoesNotLetItsLikeOutOfAStatedPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var answer testkit.Step
		var sent atomic.Int64
		rt := limiter.NewAdaptive(limiter.AdaptiveConfig{}).Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			sent.Add(1)
			return answer(req)
		}))
		const rare, common = "/items/1", "/items/2"
		answer = testkit.Answer(429, "", "Retry-After", "1")
		getPath(t.Context(), rt, common)
		answer = testkit.Answer(200, "")
		for range 50 {
			getPath(t.Context(), rt, common)
		}

		answer = testkit.After(2*time.Second, testkit.Answer(429, "", "Retry-After", "60"))
		var calls sync.WaitGroup
		for _, path := range []string{rare, common, common, common, common} {
			calls.Go(func() { getPath(t.Context(), rt, path) })
			time.Sleep(200 * time.Millisecond)
		}
		calls.Wait()

		// The pause ends a minute after the last refusal, which has only just come.
		before, paused := sent.Load(), time.Now()
		sentByCallsWithin := func(deadline time.Duration) int64 {
			for range 5 {
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				getPath(ctx, rt, rare)
				cancel()
			}
			return sent.Load() - before
		}
		if n := sentByCallsWithin(3 * time.Second); n > 0 {
			t.Errorf("%d calls were sent to a URL that had just asked for a minute's pause", n)
		}

		time.Sleep(time.Until(paused.Add(59*time.Second + 50*time.Millisecond)))
		if n := sentByCallsWithin(10 * time.Millisecond); n > 0 {
			t.Errorf("%d calls were sent in the last second of the pause", n)
		}
	})
}

// Its first rate is measured on the few ids that were refused, and so is far too low.
func TestAFewWorkersUseAWindowThatIsStatedNowhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, windows = 4, 15
		server := &allowance{size: 60, period: time.Minute, window: true}
		rt := steady.New(steady.Config{Base: server})
		ctx, stop := context.WithCancel(t.Context())
		defer time.AfterFunc(windows*time.Minute, stop).Stop()
		var job sync.WaitGroup
		for worker := range workers {
			job.Go(func() {
				for id := worker; ctx.Err() == nil; id += workers {
					getPath(ctx, rt, fmt.Sprint("/items/", id))
				}
			})
		}
		job.Wait()
		server.expect(t, windows*60*85/100, 600)
	})
}
