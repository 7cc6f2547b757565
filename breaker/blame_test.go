package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

// word is a different run of letters for each n, which nothing can tell from a name in a path.
func word(n int) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, fmt.Sprint(n))
}

// marked tells the test's server to fail a request, in a way that the breaker cannot see.
func marked(request requester) requester {
	return func(ctx context.Context, n int) *http.Request {
		req := request(ctx, n)
		req.Header.Set("Fail", "yes")
		return req
	}
}

func failMarked(req *http.Request, _ time.Duration) kit.Step {
	if req.Header.Get("Fail") != "" {
		return down
	}
	return ok
}

func as(tenant string, request requester) requester {
	return func(ctx context.Context, n int) *http.Request { return request(transport.WithTenant(ctx, tenant), n) }
}

func each(path func(n int) string) requester {
	return func(ctx context.Context, n int) *http.Request { return get(path(n))(ctx, n) }
}

func TestOnlyTheCallsThatFailAreStopped(t *testing.T) {
	put := func(size int, header ...string) requester {
		return func(ctx context.Context, _ int) *http.Request {
			return kit.Request(ctx, http.MethodPut, url+"items", strings.NewReader(strings.Repeat("x", size)), header...)
		}
	}
	under := func(prefix string) requester { return each(func(n int) string { return prefix + word(n) }) }
	for name, c := range map[string]struct {
		bad, good requester
		key       string
	}{
		"an endpoint":       {get("v1/secret"), get("v1/leases"), "endpoint"},
		"an id":             {get("items/17"), each(func(n int) string { return fmt.Sprint("items/", 100+n) }), "endpoint"},
		"a prefix of names": {under("bucket/secret/"), under("bucket/cold/"), "endpoint"},
		"a query":           {get("search?q=secret"), get("search?q=other"), "endpoint"},
		"writes":            {put(0), get("items"), "method"},
		"a tenant":          {as("secret", under("")), as("b", under("")), "tenant"},
		"a credential":      {put(1, "Authorization", "secret"), put(1, "Authorization", "other"), "credential"},
		"a size":            {put(5000), put(500), "size"},
	} {
		for _, rates := range []struct{ bad, good int }{{50, 1}, {10, 20}} {
			t.Run(fmt.Sprint(name, rates), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					const length = 20 * time.Second
					s := newSite(failMarked)
					bad := offer(t, s, rates.bad, length, marked(c.bad))
					time.Sleep(time.Second) // so that the first failures are all that is known of the host
					good := offer(t, s, rates.good, length, c.good)
					if failed := good.failed(); failed > 0 {
						t.Errorf("%d good calls failed", failed)
					}
					for _, r := range good.results {
						if r.Took > 10*time.Millisecond {
							t.Fatalf("a good call took %v", r.Took)
						}
					}
					bad.failed()
					if sent := s.sentBetween(length/2, length) - 10*rates.good; sent > 20 {
						t.Errorf("%d bad requests were sent in the last 10 s, want only probes", sent)
					}
					if text := fmt.Sprint(s.Snapshot()); !strings.Contains(text, "provider.test ("+c.key+")") || strings.Contains(text, "secret") {
						t.Errorf("the snapshot should name the kind of group, %s, and not the group: %s", c.key, text)
					}
				})
			})
		}
	}
}

func TestManyFailingEndpointsDoNotStopAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(failMarked)
		bad := offer(t, s, 100, 20*time.Second, marked(each(func(n int) string { return "v1/" + word(n%20) })))
		time.Sleep(5 * time.Second)
		if failed := offer(t, s, 1, 15*time.Second, get("v1/leases")).failed(); failed > 0 {
			t.Errorf("%d good calls failed", failed)
		}
		bad.failed()
	})
}

func TestATenantThatFailsOnOneEndpointKeepsTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const length = 20 * time.Second
		s, search := newSite(failMarked), each(func(n int) string { return fmt.Sprint("search/", n) })
		bad := offer(t, s, 20, length, marked(as("a", search)))
		elsewhere, others := offer(t, s, 5, length, as("a", get("items"))), offer(t, s, 5, length, as("b", search))
		if failed := elsewhere.failed() + others.failed(); failed > 0 {
			t.Errorf("%d good calls failed", failed)
		}
		if bad.failed(); !errors.Is(bad.results[len(bad.results)-1].Err, breaker.ErrOpen) && !errors.Is(bad.results[len(bad.results)-2].Err, breaker.ErrOpen) {
			t.Error("the bad calls are still being sent")
		}
	})
}

func TestADeadHostWithThousandsOfEndpointsOpensWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := downBetween(0, time.Hour, down, ok)
		l := offer(t, s, 200, 20*time.Second, func(ctx context.Context, n int) *http.Request {
			return as(word(n%500), get(word(n)+"/"+word(7*n)))(ctx, n)
		})
		if calls := l.failed(); s.server.Sent() > calls*3/100 {
			t.Errorf("%d requests for %d calls, want at most 3%%", s.server.Sent(), calls)
		}
		if states := s.Breaker().Snapshot(); len(states) != 1 || states[0].Breaker == breaker.Closed {
			t.Errorf("states %+v, want one open circuit", states)
		}
	})
}

func TestAQuietEndpointComesBackBesideABusyOneThatStaysDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(func(req *http.Request, now time.Duration) kit.Step {
			if now < 10*time.Second {
				return down
			}
			return failMarked(req, now)
		})
		bad, good := offer(t, s, 50, 30*time.Second, marked(get("reports"))), offer(t, s, 1, 30*time.Second, get("leases"))
		if bad.failed(); good.failed() > 14 {
			t.Errorf("%d calls failed for an outage of 10 s", good.failed())
		}
	})
}

func TestABrownOutLosesNoMoreThanItsShare(t *testing.T) {
	for _, share := range []float64{0.6, 0.8, 0.9} {
		for _, work := range []time.Duration{0, 5 * time.Second} {
			t.Run(fmt.Sprint(share, work), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					l := offer(t, newSite(byChance(share, down, kit.After(work, ok))), 50, time.Minute, get("items"))
					if failed := float64(l.failed()) / float64(len(l.results)); failed > share {
						t.Errorf("%.2f of the calls failed", failed)
					}
				})
			})
		}
	}
}

// Successes overtake the calls that hang, so no failure ever seems to follow another.
func TestABrownOutOfHangsStopsNoCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(byChance(0.9, hang, ok))
		l := offer(t, s, 50, 2*time.Minute, func(ctx context.Context, n int) *http.Request { return get("items/"+word(n))(ctx, n) })
		l.failed()
		if stopped := slices.DeleteFunc(l.results[30*50:], func(r kit.Result) bool { return !errors.Is(r.Err, breaker.ErrOpen) }); len(stopped) > 0 {
			t.Errorf("%d calls were stopped", len(stopped))
		}
	})
}

func TestWhereMostCallsUsuallyFailProbesComeMoreOften(t *testing.T) {
	for share, want := range map[float64][2]int{0: {10, 20}, 0.9: {60, 120}} {
		synctest.Test(t, func(t *testing.T) {
			usually := byChance(share, down, ok)
			s := newSite(func(req *http.Request, now time.Duration) kit.Step {
				if now < 20*time.Second {
					return usually(req, now)
				}
				return down
			})
			offer(t, s, 50, time.Minute, get("items")).failed()
			if n := s.sentBetween(40*time.Second, time.Minute); n < want[0] || n > want[1] {
				t.Errorf("after failures of %g: %d of 1,000 calls were probes, want %v", share, n, want)
			}
		})
	}
}

func TestTheRetriesOfAFewBadCallsOpenNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := downBetween(0, time.Hour, down, ok)
		for range 9 {
			kit.Get(t.Context(), s, url)
		}
		if state := s.Breaker().Snapshot()[0].Breaker; s.server.Sent() != 36 || state != breaker.Closed {
			t.Errorf("%s after %d requests, want closed after 36", state, s.server.Sent())
		}
	})
}

func TestAKeyOfTheUsersOwnFailsAsOne(t *testing.T) {
	run(t, breaker.Config{Key: transport.ByHost, HoldFor: transport.NoWait}, func(r rig) {
		r.call(20, down)
		if err := kit.Get(r.Context(), r.rt, url+"other").Err; !errors.Is(err, breaker.ErrOpen) {
			r.Errorf("error %v, want ErrOpen", err)
		}
	})
}

// For 25 s the server answers nothing, and then it answers all that it was sent.
func TestShortDeadlinesDoNotStopCallsWithTimeToSpare(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		ends := time.Now().Add(25 * time.Second)
		r.server.Then(func(req *http.Request) (*http.Response, error) { return kit.After(time.Until(ends), ok)(req) })
		var (
			wg            sync.WaitGroup
			lost, stopped atomic.Int32
		)
		within := func(d time.Duration, count *atomic.Int32) {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(r.Context(), d)
				defer cancel()
				if errors.Is(kit.Get(ctx, r.rt, url).Err, breaker.ErrOpen) {
					count.Add(1)
				}
			})
		}
		for i := range 1000 {
			if within(2*time.Second, &stopped); i%5 == 0 {
				within(30*time.Second, &lost)
			}
			time.Sleep(20 * time.Millisecond)
		}
		if wg.Wait(); lost.Load() > 0 || stopped.Load() < 800 {
			t.Errorf("%d of 200 calls with 30 s were refused, and %d of 1000 with 2 s", lost.Load(), stopped.Load())
		}
	})
}

func TestAnIDThatWorksIsNotStoppedWithAllTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const length = 30 * time.Second
		s := newSite(failMarked)
		bad := offer(t, s, 100, length, marked(each(func(n int) string { return fmt.Sprint("items/", 100+n) })))
		time.Sleep(10 * time.Second)
		if failed := offer(t, s, 1, 20*time.Second, get("items/17")).failed(); failed > 1 {
			t.Errorf("%d good calls failed, want only the first, which is like any other", failed)
		}
		bad.failed()
	})
}

func TestADeadHostTriesFewOfTheCallsThatKeepComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := downBetween(0, time.Hour, down, ok)
		l := offer(t, s, 200, 20*time.Second, each(func(n int) string { return fmt.Sprint("items/", n%500) }))
		if calls := l.failed(); s.server.Sent() > calls*3/100 {
			t.Errorf("%d requests for %d calls, want at most 3%%", s.server.Sent(), calls)
		}
	})
}

func TestOneIDOfOneTenantIsStoppedAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const length = 20 * time.Second
		s := newSite(failMarked)
		bad := offer(t, s, 10, length, marked(as("a", get("items/17"))))
		otherID, otherTenant := offer(t, s, 10, length, as("a", get("items/18"))), offer(t, s, 10, length, as("b", get("items/17")))
		if failed := otherID.failed() + otherTenant.failed(); failed > 0 {
			t.Errorf("%d good calls failed", failed)
		}
		bad.failed()
		if sent := s.sentBetween(length/2, length) - 200; sent > 20 {
			t.Errorf("%d bad requests were sent in the last 10 s, want only probes", sent)
		}
	})
}

// The timeouts of a burst all come at once, long after the answers to its other calls.
func TestLateTimeoutsDoNotOutweighTheAnswersBeforeThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(byChance(0.5, hang, ok))
		var burst sync.WaitGroup
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		for range 100 {
			burst.Go(func() { kit.Get(ctx, s, url) })
		}
		time.Sleep(time.Second)
		s.server.Then(ok)
		kit.Get(ctx, s, url).Want(t, 200, "ok")
		burst.Wait()
		if states := s.Breaker().Snapshot(); len(states) != 1 || states[0].Breaker != breaker.Closed {
			t.Errorf("states %+v, want none open", states)
		}
	})
}

// Tenant a's circuit opens before the other's ever longer runs show that the whole host fails most requests.
func TestACircuitClosesOnceItsRunProvesToBeUsual(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		call := func(tenant string, times int, step kit.Step) (last kit.Result) {
			r.server.Then(step)
			for range times {
				last = kit.Get(transport.WithMaxWait(transport.WithTenant(r.Context(), tenant), 0), r.rt, url)
			}
			return last
		}
		for range 25 {
			call("a", 1, down)
			call("b", 1, ok)
		}
		for _, length := range []int{15, 30} {
			if err := call("a", 1, ok).Err; !errors.Is(err, breaker.ErrOpen) {
				r.Fatalf("before a run of %d: error %v, want ErrOpen", length, err)
			}
			call("b", length, down)
			call("b", 1, ok).Want(r.T, 200, "ok")
		}
		call("a", 1, ok).Want(r.T, 200, "ok")
	})
}

func TestAnEndpointThatWasAlreadyDownTakesNoProbesOfItsHostsOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const began, length = 5 * time.Second, 30 * time.Second
		s := newSite(func(req *http.Request, now time.Duration) kit.Step {
			if now >= began {
				return down
			}
			return failMarked(req, now)
		})
		// Two calls for one id pass as a trial, and so bring the endpoint under the host's circuit too.
		reports := func(ctx context.Context, n int) *http.Request {
			if n == 400 {
				n--
			}
			return get(fmt.Sprint(n, "/reports"))(ctx, n)
		}
		leases := each(func(n int) string { return fmt.Sprint(n, "/leases") })
		bad, good := offer(t, s, 50, length, marked(reports)), offer(t, s, 10, length, leases)
		bad.failed()
		good.failed()
		last := s.began.Add(began)
		for _, a := range s.server.Arrivals() {
			if a.Header.Get("Fail") == "" && a.At.After(last) {
				if gap := a.At.Sub(last); gap > rest+200*time.Millisecond {
					t.Fatalf("the endpoint that had worked had no probe for %v", gap)
				}
				last = a.At
			}
		}
	})
}
