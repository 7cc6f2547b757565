package pool_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

var refused = kit.Unsent(&net.OpError{Op: "dial", Err: syscall.ECONNREFUSED})

func cutStream(req *http.Request) (*http.Response, error) {
	resp, err := healthy(req)
	if err == nil {
		resp.Body = io.NopCloser(io.MultiReader(strings.NewReader("data: "), iotest.ErrReader(io.ErrUnexpectedEOF)))
	}
	return resp, err
}

// alone leaves a member's health to the pool, with no breaker or limiter beneath that would also hold calls back.
func alone(observers ...transport.Observer) steady.Config {
	return steady.Config{Breaker: breaker.Config{Disabled: true}, Adaptive: limiter.AdaptiveConfig{Disabled: true}, Observers: observers}
}

var faults = map[string]struct {
	step     kit.Step
	reason   string
	harmless bool // another member can answer in its place
}{
	"dead":          {refused, "failing", true},
	"erring":        {kit.Answer(500, "down"), "failing", true},
	"hung":          {kit.After(time.Hour, healthy), "hung", false},
	"paused":        {kit.Answer(429, "wait", "Retry-After", "20"), "paused", true},
	"revoked":       {kit.Answer(401, "revoked"), "revoked", true},
	"Google's 400":  {kit.Answer(400, `{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}`), "revoked", true},
	"out of credit": {kit.Answer(429, `{"error":{"type":"insufficient_quota"}}`), "spent", true},
	"402":           {kit.Answer(402, "pay up"), "spent", true},
	"cutting":       {cutStream, "cutting", false},
}

// keyFor returns a context whose calls prefer that key. They keep coming, where others would shun it for its latency.
func keyFor(t *testing.T, s *service, rt http.RoundTripper, key int) context.Context {
	for name := "a"; ; name += "a" {
		ctx := pool.WithAffinity(t.Context(), name)
		if getEach(ctx, rt, 1); soleKey(t, s.counts()) == key {
			return ctx
		}
	}
}

func TestAFaultyMemberIsSetAsideAndRestored(t *testing.T) {
	for name, fault := range faults {
		virtual(t, name, func(t *testing.T) {
			s, events := newService(3), new(kit.Events)
			stack, p := s.stack(alone(events))
			ctx := keyFor(t, s, stack, 0)
			s.set(0, fault.step)
			others := make(chan results)
			go func() { others <- load(t.Context(), stack, 2, time.Minute) }()
			all := append(load(ctx, stack, 3, time.Minute), <-others...)
			if sent := s.counts()[0]; asideFor(p, 0) != fault.reason || sent > 25 || fault.harmless && all.failed() > 0 {
				t.Errorf("set aside as %q after %d requests; %d of %d calls failed", asideFor(p, 0), sent, all.failed(), len(all))
			}

			s.set(0, healthy)
			time.Sleep(time.Minute)
			getEach(ctx, stack, 1)
			time.Sleep(10 * time.Second)
			if getEach(ctx, stack, 5); soleKey(t, s.counts()) != 0 {
				t.Error("it did not get its calls back")
			}
			if got := events.Reasons(transport.EventMember); !slices.Equal(got, []string{fault.reason, "restored"}) || events.Of(transport.EventMember)[0].Key != "key-0" {
				t.Errorf("the events were %+v", events.Of(transport.EventMember))
			}
		})
	}
}

func TestTheDefaultStackLosesFewCallsToAFaultyMember(t *testing.T) {
	for name, fault := range faults {
		virtual(t, name, func(t *testing.T) {
			s := newService(5)
			stack, _ := s.stack(steady.Config{})
			s.set(0, fault.step)
			all := load(t.Context(), stack, 10, 40*time.Second)
			if fault.harmless && all.failed() > 0 || all.failed() > len(all)/25 || all.percentile(0.95) > 1.5 {
				t.Errorf("%d of %d calls failed, and p95 is %.1f×", all.failed(), len(all), all.percentile(0.95))
			}
		})
	}
}

func TestProbesBackOffToOneAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(2)
		stack, _ := s.stack(alone())
		ctx := keyFor(t, s, stack, 0)
		var gaps []int
		last := time.Now()
		s.set(0, func(req *http.Request) (*http.Response, error) {
			gaps, last = append(gaps, int(time.Since(last).Seconds())), time.Now()
			return refused(req)
		})
		s.set(1, kit.After(time.Second/2, kit.Answer(200, "ok")))
		getEach(ctx, stack, 400)
		if want := []int{0, 0, 0, 1, 2, 4, 8, 16, 32, 60, 60}; !slices.Equal(gaps, want) {
			t.Errorf("it was tried after %v s; want %v", gaps, want)
		}
	})
}

func TestAMemberIsEasedBackIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(2)
		stack, p := s.stack(alone())
		s.set(0, kit.Answer(401, "revoked"))
		getEach(t.Context(), stack, 40)
		s.setAll(kit.Answer(200, "ok"))
		time.Sleep(time.Minute)
		if getEach(t.Context(), stack, 1); asideFor(p, 0) != "" {
			t.Fatal("it was not probed")
		}
		for _, want := range [][2]int{{5, 65}, {120, 220}, {240, 360}} { // of 600, after 0, 5 and 10 s
			s.counts()
			getEach(t.Context(), stack, 600)
			if got := s.counts()[0]; got < want[0] || got > want[1] {
				t.Errorf("it got %d calls; want %v", got, want)
			}
			time.Sleep(5 * time.Second)
		}
	})
}

func TestNeverAllAreSetAside(t *testing.T) {
	for name, fault := range faults {
		virtual(t, name, func(t *testing.T) {
			s := newService(3)
			stack, p := s.stack(alone())
			for key := range 3 {
				s.set(key, fault.step)
				load(t.Context(), stack, 5, 10*time.Second)
			}
			if !slices.ContainsFunc(p.Snapshot()[1:], func(state transport.State) bool { return state.Breaker == "closed" }) {
				t.Errorf("the pool is %+v", p.Snapshot())
			}
			s.setAll(healthy)
			if r := kit.Get(t.Context(), stack, itemURL); r.Status != 200 || r.Took != latency {
				t.Errorf("once all had recovered, a call got %+v", r)
			}
		})
	}
}

func TestAFaultOfTheCallOrOfTheServiceSetsNobodyAside(t *testing.T) {
	for name, status := range map[string]int{"400": 400, "401 from every member": 401, "403": 403, "404": 404} {
		virtual(t, name, func(t *testing.T) {
			s := newService(3)
			stack, p := s.stack(alone())
			s.setAll(kit.Answer(status, "no"))
			for range 20 {
				kit.Get(t.Context(), stack, itemURL).Want(t, status, "no")
			}
			if sent := sum(s.counts()); sent > 22 || asideFor(p, 0)+asideFor(p, 1)+asideFor(p, 2) != "" {
				t.Errorf("%d requests for 20 calls, and the pool is %+v", sent, p.Snapshot())
			}
		})
	}
	virtual(t, "one request in five fails everywhere", func(t *testing.T) {
		s, events, random := newService(5), new(kit.Events), rand.New(rand.NewPCG(1, 1))
		stack, _ := s.stack(alone(events))
		s.setAll(func(req *http.Request) (*http.Response, error) {
			if random.IntN(5) == 0 {
				return kit.Answer(500, "down")(req)
			}
			return healthy(req)
		})
		failed := getEach(t.Context(), stack, 600)
		if got := events.Reasons(transport.EventMember); failed > 6 || len(got) > 6 {
			t.Errorf("%d calls failed, and the events were %v", failed, got)
		}
	})
	virtual(t, "callers give up", func(t *testing.T) {
		s, events := newService(2), new(kit.Events)
		stack, _ := s.stack(alone(events))
		ctx := keyFor(t, s, stack, 0)
		for range 20 {
			ctx, cancel := context.WithCancel(ctx)
			time.AfterFunc(latency/2, cancel)
			getEach(ctx, stack, 1)
		}
		if got := events.Reasons(transport.EventMember); len(got) > 0 {
			t.Errorf("the events were %v", got)
		}
	})
}

func TestAnOutageOfAllMembersIsNotAmplified(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(5)
		stack, _ := s.stack(steady.Config{})
		s.setAll(kit.After(latency, kit.Answer(500, "down")))
		calls := len(load(t.Context(), stack, 20, 30*time.Second))
		if sent := sum(s.counts()); sent > calls {
			t.Errorf("%d requests for %d calls", sent, calls)
		}
	})
}

func TestAQuotaThatIsSpentForOneScopeLeavesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(2)
		stack, _ := s.stack(alone())
		ctx := keyFor(t, s, stack, 0)
		var refusals atomic.Int64
		s.set(0, func(req *http.Request) (*http.Response, error) {
			if strings.HasPrefix(transport.Scope(req.Context()), "large") {
				refusals.Add(1)
				return faults["out of credit"].step(req)
			}
			return healthy(req)
		})
		if failed := getEach(transport.WithScope(ctx, "large"), stack, 10); failed > 0 || refusals.Load() != 1 {
			t.Errorf("%d calls failed, and key 0 refused %d", failed, refusals.Load())
		}
		s.counts()
		if getEach(transport.WithScope(ctx, "small"), stack, 10); soleKey(t, s.counts()) != 0 {
			t.Error("another scope lost the member")
		}
	})
}

// spentFor answers the calls of one scope as if their credit had run out.
func spentFor(scope string, otherwise kit.Step) kit.Step {
	return func(req *http.Request) (*http.Response, error) {
		if strings.HasPrefix(transport.Scope(req.Context()), scope) {
			return faults["out of credit"].step(req)
		}
		return otherwise(req)
	}
}

func TestAQuotaThatIsSpentForOneScopeHidesNoOtherFault(t *testing.T) {
	setUp := func(t *testing.T) (*service, http.RoundTripper, *pool.Pool) {
		s := newService(2)
		stack, p := s.stack(alone())
		s.set(0, spentFor("large", healthy))
		getEach(transport.WithScope(keyFor(t, s, stack, 0), "large"), stack, 1)
		s.counts()
		return s, stack, p
	}
	for _, name := range []string{"dead", "hung", "cutting", "revoked"} {
		for key := range 2 {
			virtual(t, fmt.Sprint(name, key), func(t *testing.T) {
				s, stack, p := setUp(t)
				ctx := keyFor(t, s, stack, key)
				s.set(key, faults[name].step)
				var others sync.WaitGroup
				others.Go(func() { load(t.Context(), stack, 5, 10*time.Second) })
				load(ctx, stack, 3, 10*time.Second)
				if others.Wait(); asideFor(p, key) != faults[name].reason || asideFor(p, 1-key) != "" {
					t.Errorf("the pool is %+v", p.Snapshot())
				}
			})
		}
	}
	virtual(t, "and is forgotten if that scope makes no more calls", func(t *testing.T) {
		_, stack, p := setUp(t)
		time.Sleep(3 * time.Minute)
		if getEach(t.Context(), stack, 60); asideFor(p, 0) != "" {
			t.Errorf("the pool is %+v", p.Snapshot())
		}
	})
}

func TestCallsThatNoMemberAcceptsLeaveNoneSetAside(t *testing.T) {
	for name, c := range map[string]struct {
		calls   int
		timeout time.Duration
	}{"several at once": {3, time.Minute}, "out of time": {1, 7 * latency / 2}} {
		virtual(t, name, func(t *testing.T) {
			s := newService(8)
			stack, p := s.stack(alone())
			s.setAll(kit.After(latency, kit.Answer(401, "not for this endpoint")))
			var calls sync.WaitGroup
			for range c.calls {
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
					defer cancel()
					getEach(ctx, stack, 1)
				})
				time.Sleep(latency / 4)
			}
			calls.Wait()
			if slices.ContainsFunc(p.Snapshot()[1:], func(state transport.State) bool { return state.Breaker != "closed" }) {
				t.Errorf("the pool is %+v", p.Snapshot())
			}
		})
	}
}

func TestKeyedWritesLeaveAHungMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(3)
		stack, _ := s.stack(steady.Config{})
		s.set(0, faults["hung"].step)
		var calls sync.WaitGroup
		for n := range 150 {
			calls.Go(func() { keyedWriter(t.Context(), stack, n) })
			time.Sleep(2 * latency)
		}
		if counts := s.counts(); counts[0] > 12 {
			t.Errorf("requests went to %v", counts)
		}
		calls.Wait()
	})
}

func TestATenantThatEveryMemberRejectsCostsTheOthersNoMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, events := newService(5), new(kit.Events)
		stack, p := s.stack(alone(events))
		s.setAll(func(req *http.Request) (*http.Response, error) {
			if transport.Tenant(req.Context()) == "barred" {
				return kit.After(latency/2, kit.Answer(401, "not for this endpoint"))(req)
			}
			return healthy(req)
		})
		barred := transport.WithTenant(t.Context(), "barred")
		getEach(t.Context(), stack, 1)
		getEach(barred, stack, 1)
		before := len(events.Reasons(transport.EventMember))

		s.set(0, faults["revoked"].step)
		var others sync.WaitGroup
		others.Go(func() { load(barred, stack, 3, 90*time.Second) })
		failed := load(t.Context(), stack, 10, 90*time.Second).failed()
		others.Wait()
		if got := events.Reasons(transport.EventMember)[before:]; len(got) != 1 || asideFor(p, 0) != "revoked" || failed > 0 {
			t.Errorf("%d calls failed, with %d events, and the pool is %+v", failed, len(got), p.Snapshot())
		}
	})
}
