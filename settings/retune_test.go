package settings_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/loadsim"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// changing is a server that answers with a step that a test can change.
type changing struct{ step atomic.Value }

func serve(step kit.Step) *changing {
	s := new(changing)
	s.step.Store(step)
	return s
}

func (s *changing) RoundTrip(req *http.Request) (*http.Response, error) {
	return s.step.Load().(kit.Step)(req)
}

var down = kit.Answer(500, "")

func (a *app) getTimes(n int) {
	for range n {
		a.get()
	}
}

func (a *app) wantBreaker(want string) {
	a.t.Helper()
	if got := a.state("breaker").Breaker; got != want {
		a.t.Errorf("the breaker is %s, want %s", got, want)
	}
}

func (a *app) states(layer string) []transport.State {
	return slices.DeleteFunc(a.Snapshot(), func(s transport.State) bool { return s.Layer != layer })
}

func TestNewBreakerSettingsApplyToHeldCalls(t *testing.T) {
	for after, want := range map[string]struct {
		took time.Duration
		err  error
	}{
		"{consecutive_failures: 1, open_for: 20s, hold_for: 1min}": {took: 20 * time.Second},
		"{consecutive_failures: 1, open_for: 5s, hold_for: 1min}":  {took: 5 * time.Second},
		"{consecutive_failures: 1, open_for: 50s, hold_for: 1min}": {took: 50 * time.Second},
		"{consecutive_failures: 1, open_for: 20s, hold_for: 5s}":   {time.Second, breaker.ErrOpen},
		"on":  {took: time.Second},
		"off": {took: time.Second},
	} {
		t.Run(after, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := start(t, kit.Play(down, ok), defaultStack("retry: off", "breaker: {consecutive_failures: 1, open_for: 20s, hold_for: 1min}"))
				a.get()
				results := begin(1, a.get)
				time.Sleep(time.Second)
				a.reload(defaultStack("retry: off", "breaker: "+after))
				if got := results()[0]; got.Took != want.took || !errors.Is(got.Err, want.err) {
					t.Errorf("got %v after %v, want %v", got.Err, got.Took, want)
				}
			})
		})
	}
}

func TestABreakersCountsCarryOver(t *testing.T) {
	for before, after := range map[string]string{
		"{consecutive_failures: 9}":       "{consecutive_failures: 4}",
		"{min_attempts: 9, window: 1min}": "{min_attempts: 4, window: 1h}",
	} {
		synctest.Test(t, func(t *testing.T) {
			a := start(t, always(down), defaultStack("retry: off", "breaker: "+before))
			a.getTimes(3)
			time.Sleep(30 * time.Second)
			a.reload(defaultStack("retry: off", "breaker: "+after))
			a.wantBreaker(breaker.Closed)
			a.get()
			a.wantBreaker(breaker.Open)
		})
	}
}

func TestAnOpenBreakerOutlastsAChangeOfRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(down), defaultStack("retry: off", "breaker: {open_for: 1min}"))
		a.getTimes(20)
		for _, rule := range []string{"{open_for: 1min, consecutive_failures: 99}", "{open_for: 2min}"} {
			a.reload(defaultStack("retry: off", "breaker: "+rule))
			if err := a.get().Err; !errors.Is(err, breaker.ErrOpen) {
				t.Errorf("with %s, got %v", rule, err)
			}
		}
	})
}

func TestScatteredFailuresAreNoOutageToTheDefaultRule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(ok)
		a := start(t, s, defaultStack("retry: off", "breaker: {failure_ratio: 90%}"))
		for range 30 {
			s.step.Store(down)
			a.get()
			s.step.Store(ok)
			a.getTimes(3)
		}
		a.reload(defaultStack("retry: off"))
		s.step.Store(down)
		a.get()
		a.wantBreaker(breaker.Closed)
	})
}

func TestAHalfOpenBreakerCanComeToNeedFewerProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, kit.Play(down, ok), defaultStack("retry: off", "breaker: {consecutive_failures: 1}"))
		a.get()
		time.Sleep(2 * time.Second)
		a.get()
		a.wantBreaker(breaker.HalfOpen)
		a.reload(defaultStack("retry: off"))
		a.get().Want(t, 200, "ok")
		a.wantBreaker(breaker.Closed)
	})
}

func TestABreakerThatIsTurnedOnStopsWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(down), defaultStack("retry: off", "rate: 1/s", "breaker: off"))
		results := begin(40, a.get)
		time.Sleep(29500 * time.Millisecond)
		if got := a.states("breaker"); len(got) > 0 {
			t.Errorf("a breaker that is off shows as %+v", got)
		}
		a.reload(defaultStack("retry: off", "rate: 1/s", "breaker: {consecutive_failures: 2, open_for: 1min}"))
		for i, r := range results() {
			if errors.Is(r.Err, breaker.ErrOpen) != (i >= 32) {
				t.Errorf("call %d got %d, %v", i, r.Status, r.Err)
			}
		}
	})
}

var pauses = kit.Answer(429, "", "Retry-After", "30")

func TestAdaptiveIsTurnedOffAndOnAndKeepsWhatItLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := steadytest.NewProvider(steadytest.Config{Rate: 10, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})})
		a := start(t, steadytest.InMemory(t, provider), defaultStack())
		begin(60, a.get)()
		learned := a.state("adaptive")
		a.reload(defaultStack("adaptive: off"))
		if got := a.states("adaptive"); len(got) > 0 {
			t.Errorf("a limiter that is off shows as %+v", got)
		}
		a.reload(defaultStack("adaptive: {no_cap: true}", "queue: {max_length: 70, arrival_order: true}"))
		if learned.MaxQueue = 70; a.state("adaptive") != learned || learned.Rate == 0 {
			t.Errorf("the quota is %+v, want %+v", a.state("adaptive"), learned)
		}
	})
}

func TestTurningAdaptiveOffFreesWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, kit.Play(ok, pauses, ok), defaultStack("retry: off"))
		a.getTimes(2)
		results := begin(3, a.get)
		time.Sleep(time.Second)
		a.reload(defaultStack("retry: off", "adaptive: off"))
		wantAllBy(t, results(), time.Second)
	})
}

func TestTurningAdaptiveOnPacesWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, kit.Play(pauses, pauses, ok), defaultStack("retry: off", "rate: 1/s", "adaptive: off"))
		results := begin(3, a.get)
		a.reload(defaultStack("retry: off", "rate: 1/s"))
		if got := results(); got[1].Took != time.Second || got[2].Took < 31*time.Second {
			t.Errorf("the calls took %v and %v", got[1].Took, got[2].Took)
		}
	})
}

func TestNoCapLiftsALearnedCap(t *testing.T) {
	// Each server works on four calls at once. One refuses any more, and the other lets them time out in its queue.
	for name, server := range map[string]func() http.RoundTripper{
		"refusals": func() http.RoundTripper {
			var inFlight, turn atomic.Int64
			return always(func(req *http.Request) (*http.Response, error) {
				defer inFlight.Add(-1)
				if inFlight.Add(1) > 4 {
					return kit.After(time.Millisecond, kit.Answer(429, ""))(req)
				}
				return kit.After(time.Second+time.Duration(turn.Add(1)*37%100)*10*time.Millisecond, ok)(req)
			})
		},
		"timeouts": func() http.RoundTripper {
			return (&loadsim.Server{Work: 500 * time.Millisecond, Workers: func(time.Duration) int { return 4 }}).Start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var sent atomic.Int64
				base := server()
				a := start(t, always(func(req *http.Request) (*http.Response, error) {
					sent.Add(1)
					return base.RoundTrip(req)
				}), defaultStack())
				isCapped := func() bool {
					return slices.ContainsFunc(a.states("adaptive"), func(s transport.State) bool { return s.MaxInFlight > 0 && s.Queued > 0 })
				}
				var load sync.WaitGroup
				defer load.Wait()
				load.Go(func() { loadsim.Offer(a, loadsim.Load{Rate: 16, Length: 90 * time.Second, Deadline: 5 * time.Second}) })
				for began := time.Now(); !isCapped(); synctest.Wait() {
					if time.Sleep(time.Second); time.Since(began) > time.Minute {
						t.Fatalf("no cap was learned: %+v", a.Snapshot())
					}
				}
				before := sent.Load()
				a.reload(defaultStack("adaptive: {no_cap: true}"))
				if synctest.Wait(); sent.Load() == before {
					t.Error("no waiting call was sent")
				}
				for range 30 {
					if time.Sleep(time.Second); isCapped() {
						t.Fatalf("a cap is back: %+v", a.Snapshot())
					}
				}
			})
		})
	}
}

func TestANewQueueLengthHoldsForArrivals(t *testing.T) {
	for _, limit := range []string{"rate: 1/s", "concurrency: 1"} {
		synctest.Test(t, func(t *testing.T) {
			a := start(t, always(kit.After(time.Second, ok)), defaultStack(limit, "retry: off", "queue: {max_length: 3}"))
			waiting := begin(4, a.get)
			a.reload(defaultStack(limit, "retry: off", "queue: {max_length: 1}"))
			if err := a.get().Err; !errors.Is(err, limiter.ErrQueueFull) {
				t.Errorf("with %s, got %v", limit, err)
			}
			a.reload(defaultStack(limit, "retry: off"))
			more := begin(4, a.get)
			wantAllBy(t, append(waiting(), more()...), 8*time.Second)
		})
	}
}

func TestANewOrderAppliesToWaitingCalls(t *testing.T) {
	const pool = "pools: [{base_url: 'http://api.test', members: [{name: a}]}]"
	for _, line := range []string{"", pool} {
		for byArrival, within := range map[bool][2]time.Duration{true: {10 * time.Second, 10 * time.Second}, false: {time.Second, 2 * time.Second}} {
			synctest.Test(t, func(t *testing.T) {
				file := func(on bool) string {
					return defaultStack("rate: 1/s", fmt.Sprintf("queue: {arrival_order: %t}", on), line)
				}
				a := start(t, always(ok), file(!byArrival))
				busy := begin(10, func() kit.Result { return kit.Get(a.asTenant("busy"), a, apiURL) })
				quiet := begin(1, func() kit.Result { return kit.Get(a.asTenant("quiet"), a, apiURL) })
				a.reload(file(byArrival))
				if took := quiet()[0].Took.Round(time.Second); took < within[0] || took > within[1] {
					t.Errorf("by arrival %t, with %q: the last to arrive took %v", byArrival, line, took)
				}
				wantAllBy(t, append(busy(), quiet()...), 10*time.Second)
			})
		}
	}
}

func TestArrivalOrderReachesAStackThatIsTheBase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := steady.New(steady.Config{Base: always(ok), Limiter: &limiter.Config{Rate: 1}})
		a := start(t, inner, defaultStack("queue: {arrival_order: true}"))
		busy := begin(10, func() kit.Result { return kit.Get(a.asTenant("busy"), a, apiURL) })
		quiet := begin(1, func() kit.Result { return kit.Get(a.asTenant("quiet"), a, apiURL) })
		if took := quiet()[0].Took.Round(time.Second); took != 10*time.Second {
			t.Errorf("the last to arrive took %v", took)
		}
		wantAllBy(t, append(busy(), quiet()...), 10*time.Second)
	})
}

func TestAVeryLongQueueIsNotReordered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(ok), defaultStack("rate: {limit: 100/s, burst: 1}"))
		var calls sync.WaitGroup
		defer calls.Wait()
		for range 5100 {
			calls.Go(func() { a.get().Want(t, 200, "ok") })
		}
		synctest.Wait()
		reordered := defaultStack("rate: unlimited", "queue: {arrival_order: on}")
		if err := a.tryReload(reordered); err == nil || !strings.Contains(err.Error(), "queue.arrival_order cannot change while over 5000") {
			t.Errorf("got %v", err)
		}
		time.Sleep(45 * time.Second)
		a.reload(reordered)
	})
}

func poolOf(host string, keys ...string) string {
	var members []string
	for _, key := range keys {
		members = append(members, fmt.Sprintf("{name: %s, headers: {Authorization: %[1]s}}", key))
	}
	return fmt.Sprintf("{base_url: 'http://%s', members: [%s]}", host, strings.Join(members, ", "))
}

func pools(each ...string) string { return "pools: [" + strings.Join(each, ", ") + "]" }

func echoKey(req *http.Request) (*http.Response, error) {
	if key := req.Header.Get("Authorization"); key != "revoked" {
		return kit.Answer(200, key)(req)
	}
	return kit.Answer(401, "")(req)
}

func TestPoolsAreAddedAndRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(echoKey), defaultStack())
		stack, _ := a.Stack("default")
		wrapped := stack.Wrap(always(echoKey))
		for _, c := range []struct{ line, want string }{
			{pools(poolOf("api.test", "one")), "one"},
			{pools(poolOf("api.test", "two"), poolOf("api.test", "unused")), "two"},
			{pools(poolOf("other.test", "two")), ""},
			{pools(poolOf("other.test", "two"), poolOf("api.test/v1", "three")), "three"},
			{"", ""},
		} {
			a.reload(defaultStack(c.line))
			a.get().Want(t, 200, c.want)
			kit.Get(t.Context(), wrapped, apiURL).Want(t, 200, c.want)
			if got, want := len(a.states("pool")), 2*strings.Count(c.line, "base_url"); got != want {
				t.Errorf("with %s, the pools have %d states, want %d", c.line, got, want)
			}
		}
	})
}

func TestAPoolKeepsItsHealthBesideANewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kept := poolOf("api.test", "revoked", "good")
		a := start(t, always(echoKey), defaultStack(pools(kept)))
		a.getTimes(100)
		before := a.states("pool")
		a.reload(defaultStack("retry: {max_attempts: 2}", pools(poolOf("other.test", "new"), kept)))
		if now := a.states("pool")[2:]; !slices.Equal(now, before) || before[1].Breaker != breaker.Open {
			t.Errorf("the pool was %+v, and is %+v", before, now)
		}
	})
}

func TestARemovedPoolServesItsWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(echoKey), defaultStack("rate: 1/s", pools(poolOf("api.test", "one"))))
		results := begin(3, a.get)
		a.reload(defaultStack("rate: 10/s"))
		for _, r := range results() {
			r.Want(t, 200, "one")
		}
		if took := results()[2].Took; took > time.Second/4 {
			t.Errorf("under the new rate, the last call took %v", took)
		}
	})
}

// An idempotency key means nothing to another account, so a retry that went there would run the write again.
func TestAWriteIsRetriedWhereItMayHaveRun(t *testing.T) {
	one, two := pools(poolOf("api.test", "one")), pools(poolOf("api.test/v1", "two"))
	for _, c := range []struct{ before, after, want string }{{one, "", "one"}, {one, two, "one"}, {"", two, ""}} {
		synctest.Test(t, func(t *testing.T) {
			a := start(t, kit.Play(kit.After(time.Second, kit.Lost(io.EOF)), echoKey), defaultStack("idempotency: on", c.before))
			results := begin(1, func() kit.Result {
				return kit.Do(a, kit.Request(t.Context(), http.MethodPost, apiURL, strings.NewReader("x")))
			})
			a.reload(defaultStack("idempotency: on", c.after))
			results()[0].Want(t, 200, c.want)
		})
	}
}

func TestStreamUsageFollowsAReload(t *testing.T) {
	a := start(t, always(func(req *http.Request) (*http.Response, error) {
		body, _ := io.ReadAll(req.Body)
		return kit.Answer(200, fmt.Sprint(strings.Contains(string(body), "include_usage")))(req)
	}), defaultStack("llm: true"))
	for _, on := range []string{"true", "false"} {
		a.reload(defaultStack("llm: {stream_usage: " + on + "}"))
		body := strings.NewReader(`{"model":"m","stream":true,"messages":[]}`)
		kit.Do(a, kit.Request(t.Context(), http.MethodPost, "http://api.test/v1/chat/completions", body, "Content-Type", "application/json")).Want(t, 200, on)
	}
}

// The server keeps changing, so that the race detector sees reloads beside open circuits and learned limits.
func TestReloadsBesideFailingCallsStrandNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		breakers := []string{"on", "{consecutive_failures: 2, hold_for: 1s}", "{window: 1s, min_attempts: 3}", "on", "{open_for: 50ms}", "{window: 2s}", "off"}
		file := func(i int) string {
			return defaultStack(
				"concurrency: 4", "timeout: {attempt: 100ms}", "breaker: "+breakers[i%len(breakers)],
				fmt.Sprintf("adaptive: {enabled: %t, no_cap: %t}", i%11 > 0, i%3 == 0),
				fmt.Sprintf("queue: {max_length: %d, arrival_order: %t, max_wait: 2s}", 2+i/4%9, i%2 == 0),
				[]string{"", pools(poolOf("api.test", "a", "b")), pools(poolOf("api.test", "a")), ""}[i%4],
			)
		}
		s := serve(ok)
		a := start(t, s, file(0))
		const rounds, tick = 150, 10 * time.Millisecond
		end := time.Now().Add(rounds * 10 * tick)
		var callers sync.WaitGroup
		for i := range 12 {
			callers.Go(func() {
				for ; time.Now().Before(end); time.Sleep(tick) {
					kit.Get(a.asTenant(fmt.Sprint(i%3)), a, apiURL)
				}
			})
		}
		steps := []kit.Step{ok, down, ok, kit.Answer(429, ""), kit.After(time.Second, ok)}
		for i := range rounds {
			time.Sleep(10 * tick)
			s.step.Store(kit.After(tick, steps[i/10%len(steps)]))
			a.reload(file(i))
			a.Snapshot()
		}
		s.step.Store(ok)
		callers.Wait()
		for _, state := range a.Snapshot() {
			if state.Queued != 0 || state.InFlight != 0 {
				t.Errorf("with no call left: %+v", state)
			}
		}
		time.Sleep(time.Minute)
		a.get().Want(t, 200, "ok")
	})
}
