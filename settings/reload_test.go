package settings_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/settings"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func TestNewLimitsApplyToWaitingCalls(t *testing.T) {
	for name, c := range map[string]struct {
		before, after string
		latency, want time.Duration
	}{
		"a higher rate":          {"rate: 6/min", "rate: {limit: 2/s, burst: 1}", 0, 5 * time.Second},
		"a lower rate":           {"rate: 1/s", "rate: 30/min", 0, 20 * time.Second},
		"no more rate":           {"rate: 6/min", "", 0, 0},
		"a tenant's own rate":    {"rate: {limit: 6/min, per: tenant}", "rate: {limit: 6/min, per: tenant, overrides: {acme: 1/s}}", 0, 10 * time.Second},
		"no more own rate":       {"rate: {limit: 1/s, per: tenant, overrides: {acme: 6/min}}", "rate: {limit: 1/s, per: tenant}", 0, 10 * time.Second},
		"a higher cap":           {"concurrency: 1", "concurrency: 11", time.Second, time.Second},
		"a rate where none was":  {"concurrency: 1", "rate: 1/s", time.Second, 10 * time.Second},
		"a cap where none was":   {"rate: 6/min", "concurrency: 2", time.Second, 6 * time.Second},
		"a longer wait, to suit": {"rate: 1/s", "rate: 1/min\n    queue: {max_wait: 1h}", 0, 10 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := start(t, always(kit.After(c.latency, ok)), defaultStack(c.before))
				results := begin(11, func() kit.Result { return kit.Get(a.asTenant("acme"), a, apiURL) })
				a.reload(defaultStack(c.after))
				wantAllBy(t, results(), c.want)
			})
		})
	}
}

func TestAShorterWaitAppliesToWaitingCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(kit.After(time.Minute, ok)), defaultStack("concurrency: 1"))
		results := begin(4, a.get)
		time.Sleep(time.Second)
		a.reload(defaultStack("concurrency: 1", "queue: {max_wait: 5s}"))
		for _, r := range results()[1:] {
			if !errors.Is(r.Err, limiter.ErrLimited) || r.Took != 5*time.Second {
				t.Errorf("got %v after %v", r.Err, r.Took)
			}
		}
	})
}

func TestANewAttemptTimeoutAppliesToAWaitingCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(kit.After(time.Minute, ok)), defaultStack("concurrency: 1", "retry: off"))
		results := begin(2, a.get)
		a.reload(defaultStack("concurrency: 1", "retry: off", "timeout: {attempt: 2s}"))
		got := results()
		got[0].Want(t, 200, "ok")
		if limit := new(transport.TimeoutError); !errors.As(got[1].Err, &limit) || limit.Limit != "attempt" || got[1].Took != 62*time.Second {
			t.Errorf("got %+v", got[1])
		}
	})
}

func TestPoliciesApplyToTheNextCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent atomic.Int64
		var step atomic.Value
		base := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			sent.Add(1)
			return step.Load().(kit.Step)(req)
		})
		a := start(t, base, defaultStack("breaker: off"))
		stack, _ := a.Stack("default")
		wrapped := stack.Wrap(base)
		for _, c := range []struct {
			line, method string
			step         kit.Step
			want         int64
		}{
			{"retry: {max_attempts: 2}", "GET", kit.Lost(io.EOF), 2},
			{"retry: false", "GET", kit.Lost(io.EOF), 1},
			{"", "GET", kit.Lost(io.EOF), 4},
			{"", "POST", kit.Lost(io.EOF), 1},
			{"idempotency: true", "POST", kit.Lost(io.EOF), 4},
			{"idempotency: false", "POST", kit.Lost(io.EOF), 1},
			{"reads: [POST api.test/v1/]", "POST", kit.Lost(io.EOF), 4},
			{"retry: {repeat_writes: true}", "POST", kit.Lost(io.EOF), 4},
			{"hedge: {delay: 1s}", "GET", kit.After(3*time.Second, ok), 2},
			{"", "GET", kit.After(3*time.Second, ok), 1},
			{"timeout: {attempt: 1s}", "GET", kit.After(3*time.Second, ok), 4},
			{"timeout: {attempt: 1s, total: 1s}", "GET", kit.After(3*time.Second, ok), 1},
		} {
			a.reload(defaultStack("breaker: off", c.line))
			step.Store(c.step)
			for _, rt := range []http.RoundTripper{a, wrapped} {
				sent.Store(0)
				if kit.Do(rt, kit.Request(t.Context(), c.method, apiURL, strings.NewReader("x"))); sent.Load() != c.want {
					t.Errorf("with %q, a %s was sent %d times, want %d", c.line, c.method, sent.Load(), c.want)
				}
			}
		}
	})
}

func TestAReloadTurnsTheLogOfSlowCallsOnAndOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		events := new(kit.Events)
		a := startWith(t, settings.Config{
			Stack: func(string) steady.Config {
				return steady.Config{Base: always(kit.After(3*time.Second, ok)), Observers: []transport.Observer{events}}
			},
			SlowLog: observe.Slog(slog.New(slog.NewTextHandler(&logged, nil))),
		}, defaultStack())
		for i, c := range []struct {
			line  string
			lines int
		}{{"", 0}, {"log_slow_calls: 2s", 1}, {"log_slow_calls: 4s", 0}, {"log_slow_calls: off", 0}} {
			logged.Reset()
			a.reload(defaultStack(c.line))
			a.get().Want(t, 200, "ok")
			if got := logged.String(); strings.Count(got, "\n") != c.lines || strings.Count(got, `timeline="3s attempt (first) 200`) != c.lines {
				t.Errorf("with %q, the log has %q", c.line, got)
			}
			if got := len(events.Of(transport.EventCall)); got != i+1 {
				t.Errorf("with %q, the program's observer has heard of %d calls, want %d", c.line, got, i+1)
			}
		}
	})
}

func TestALearnedQuotaCarriesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := steadytest.NewProvider(steadytest.Config{Rate: 10, Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})})
		a := start(t, steadytest.InMemory(t, provider), defaultStack("timeout: 1min"))
		begin(60, a.get)()
		learned, throttled := a.state("adaptive"), provider.Ledger().Throttled
		a.reload(defaultStack("timeout: 2min", "retry: {max_attempts: 2}", "rate: 100/s") + "  other:\n    routes: [other.test/]\n")
		if now := a.state("adaptive"); now != learned || learned.Rate == 0 {
			t.Errorf("the quota was %+v, and is %+v", learned, now)
		}
		if begin(60, a.get)(); provider.Ledger().Throttled != throttled {
			t.Errorf("%d calls were throttled after the reload", provider.Ledger().Throttled-throttled)
		}
	})
}

func TestAnOpenBreakerCarriesOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rule = "breaker: {consecutive_failures: 2, open_for: 1min}"
		a := start(t, always(kit.Answer(500, "")), defaultStack(rule))
		a.get()
		a.reload(defaultStack(rule, "retry: off", "timeout: 5s"))
		if err := a.get().Err; !errors.Is(err, breaker.ErrOpen) {
			t.Errorf("got %v", err)
		}
	})
}

func TestABreakerIsForcedByTheFileOrByHand(t *testing.T) {
	a := start(t, always(ok), defaultStack("breaker: {force: {api.test: open}}"))
	wantOpen := func(want bool) {
		t.Helper()
		if err := a.get().Err; errors.Is(err, breaker.ErrOpen) != want {
			t.Errorf("got %v", err)
		}
	}
	wantOpen(true)
	a.reload(defaultStack("breaker: {force: {api.test: closed}}"))
	wantOpen(false)
	a.reload(defaultStack("breaker: {force: {API.test: open}}"))
	wantOpen(true)
	a.reload(defaultStack())
	wantOpen(false)

	stack, err := a.Stack("default")
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(stack.Breaker().Force("api.test", breaker.Open), stack.Limiter().SetRate(7, 0)); err != nil {
		t.Fatal(err)
	}
	a.reload(defaultStack("timeout: 5s"))
	wantOpen(true)
	stack.Breaker().Release("api.test")
	if wantOpen(false); a.state("limiter").Rate != 7 {
		t.Errorf("a reload that left the rate alone made it %v", a.state("limiter").Rate)
	}
}

func TestAWaitingCallGoesToANewMember(t *testing.T) {
	t.Setenv("FIRST_KEY", "one")
	t.Setenv("SECOND_KEY", "two\n")
	synctest.Test(t, func(t *testing.T) {
		file := func(members string) string {
			return defaultStack("rate: {limit: 1/min, per: credential}", "pools: [{base_url: 'http://api.test/v1', members: ["+members+"]}]")
		}
		const first, second = `{headers: {authorization: "Bearer ${FIRST_KEY}"}}`, `{headers: {Authorization: "Bearer ${SECOND_KEY}"}}`
		a := start(t, always(func(req *http.Request) (*http.Response, error) {
			return kit.Answer(200, req.Header.Get("Authorization"))(req)
		}), file(first))
		results := begin(2, a.get)
		time.Sleep(time.Second)
		a.reload(file(first + "," + second))
		got := results()
		got[0].Want(t, 200, "Bearer one")
		got[1].Want(t, 200, "Bearer two")
		wantAllBy(t, got, time.Second)
	})
}

func TestABadFileChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(ok), "stacks:\n  default: {rate: 1/s}\n  z: {breaker: {open_for: 5s}}\n")
		results, before := begin(5, a.get), a.Snapshot()
		const faster = "stacks:\n  added:\n  default: {rate: 100/s, breaker: {force: {api.test: open}}}\n"
		for _, bad := range []string{
			"", "stacks:\n", "stacks: {", faster + "  z: {retyr: off}", faster + "  z: {llm: true}",
			faster + "  y: {retry: {min_backoff: 2s, max_backoff: 1s}}", faster + "  y: {llm: {price_file: missing.json}}",
		} {
			if a.tryReload(bad) == nil {
				t.Errorf("%q was accepted", bad)
			}
		}
		if err := errors.Join(os.Remove(a.file), a.Reload()); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("with no file, got %v", err)
		}
		if _, err := a.Stack("added"); err == nil || !reflect.DeepEqual(a.Snapshot(), before) {
			t.Errorf("the state was %+v, and is %+v", before, a.Snapshot())
		}
		wantAllBy(t, results(), 4*time.Second)
	})
}

func TestWhatCannotChangeIsRefusedByName(t *testing.T) {
	const pool = "pools: [{base_url: 'http://a.test', members: [{name: m}]}]"
	for _, c := range []struct{ before, after, field string }{
		{pool, pool + "\n    queue: {max_length: 6}", "queue.max_length"},
		{"llm: true\n    queue: {max_length: 5}", "llm: true", "queue.max_length"},
		{"llm: true", "llm: true\n    adaptive: off", "adaptive.enabled"},
		{"", "llm: true", "llm"},
		{"llm: true", "llm: false", "llm"},
		{"llm: true", "llm: {budgets: {time_zone: UTC}}", "llm.budgets.time_zone"},
	} {
		a := start(t, always(ok), defaultStack(c.before))
		if err := a.tryReload(defaultStack(c.after)); err == nil || !strings.Contains(err.Error(), "stacks.default."+c.field+" cannot change") {
			t.Errorf("from %q to %q: got %v", c.before, c.after, err)
		}
	}
	start(t, always(ok), defaultStack()).reload(defaultStack("breaker: true", "adaptive: {no_cap: false}", "llm: false"))
}

func TestAFixedSwitchIsComparedWithWhatTheProgramGave(t *testing.T) {
	a := startWith(t, settings.Config{Stack: func(string) steady.Config {
		return steady.Config{Adaptive: limiter.AdaptiveConfig{Disabled: true}}
	}}, defaultStack("llm: true"))
	if err := a.tryReload(defaultStack("llm: true", "adaptive: on")); err == nil || !strings.Contains(err.Error(), "adaptive.enabled cannot change") {
		t.Errorf("got %v", err)
	}
	a.reload(defaultStack("llm: true", "adaptive: off"))
}

func TestADrainDoesNotWaitForAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resume, reloaded := make(chan struct{}), make(chan error)
		a := startWith(t, settings.Config{Stack: func(name string) steady.Config {
			if name == "added" {
				<-resume
			}
			return steady.Config{Base: always(ok)}
		}}, defaultStack())
		write(t, a.file, "stacks: {added: {routes: [api.test/]}}")
		go func() { reloaded <- a.Reload() }()
		synctest.Wait()
		if err := a.Drain(t.Context()); err != nil {
			t.Error(err)
		}
		close(resume)
		if reloadErr, callErr := <-reloaded, a.get().Err; !errors.Is(reloadErr, steady.ErrDraining) || !errors.Is(callErr, steady.ErrDraining) {
			t.Errorf("the reload gave %v, and a call %v", reloadErr, callErr)
		}
	})
}

// Of two reloads at once, say by a signal and a timer, the one that applies last must not have the older file.
func TestAReloadReadsTheFileInItsTurn(t *testing.T) {
	var a *app
	second := make(chan error, 1)
	a = startWith(t, settings.Config{Stack: func(name string) steady.Config {
		if name == "older" { // the first reload is under way
			go func() { second <- a.Reload() }()
			time.Sleep(50 * time.Millisecond) // synctest cannot wait for a mutex; if this is too short the test passes
			write(t, a.file, "stacks: {newer: }")
		}
		return steady.Config{}
	}}, defaultStack())
	a.reload("stacks: {older: }")
	err := <-second
	if _, missing := a.Stack("newer"); err != nil || missing != nil {
		t.Error(err, missing)
	}
}

func TestRoutesFollowAReloadAndADrainCoversRemovedStacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := startWith(t, settings.Config{Stack: func(name string) steady.Config {
			return steady.Config{Base: always(kit.After(time.Duration(len(name))*time.Second, kit.Answer(200, name)))}
		}}, "stacks:\n  the-old-one: {routes: [api.test/v1/], concurrency: 1}\n")
		kit.Get(t.Context(), a, "http://other.test/").Want(t, 200, "default")
		old, began := begin(2, a.get), time.Now()
		a.reload("stacks:\n  new: {routes: [api.test/]}\n")
		a.get().Want(t, 200, "new")
		runtime.GC()
		if err := a.Drain(t.Context()); err != nil || time.Since(began) != 11*time.Second {
			t.Errorf("Drain gave %v after %v", err, time.Since(began))
		}
		got := old()
		got[0].Want(t, 200, "the-old-one")
		for _, err := range []error{got[1].Err, a.get().Err, a.Reload()} {
			if !errors.Is(err, steady.ErrDraining) {
				t.Errorf("got %v, want ErrDraining", err)
			}
		}
	})
}

func TestTheFileIsLaidOverTheProgramsConfig(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, events := 0, new(kit.Events)
		rate := &limiter.Config{Rate: 1, Cost: func(*http.Request) float64 { return 0.5 }}
		a := startWith(t, settings.Config{Stack: func(string) steady.Config {
			asked++
			return steady.Config{Base: always(ok), Observers: []transport.Observer{events}, Limiter: rate}
		}}, defaultStack("rate: 30/min"))
		wantAllBy(t, begin(6, a.get)(), 4*time.Second)
		a.reload(defaultStack())
		if got := a.state("limiter"); got.Rate != 1 || got.Key != "default" || rate.Rate != 1 || asked != 1 || len(events.Of(transport.EventCall)) != 6 {
			t.Errorf("state %+v; asked %d times", got, asked)
		}
	})
}

func TestAnUnknownStackIsAnError(t *testing.T) {
	a := start(t, always(ok), "stacks:\n  payments:\n")
	if _, err := a.Stack("paymnets"); err == nil || !strings.Contains(err.Error(), "default, payments") {
		t.Errorf("got %v", err)
	}
	if _, err := a.LLM("payments"); err == nil {
		t.Error("a plain stack was given as one for models")
	}
	for _, s := range a.Snapshot() {
		if s.Layer == "limiter" || s.Layer == "concurrency" {
			t.Errorf("a limit that is not set shows as %+v", s)
		}
	}
}

// This one runs in real time, so that the race detector sees reloads beside calls.
func TestReloadsBesideCallsFailNone(t *testing.T) {
	file := func(i int) string {
		return defaultStack(
			fmt.Sprintf("rate: {limit: %d/s, per: %s}", 50_000+i, []string{"host", "tenant"}[i%2]), fmt.Sprint("concurrency: ", 1+i%3),
			fmt.Sprintf("timeout: {total: %dmin, attempt: %[1]dmin}", 1+i%2), fmt.Sprintf("queue: {max_wait: %dmin}", 1+i%3),
			fmt.Sprintf("retry: {max_attempts: %d}", 1+i%3), fmt.Sprint("hedge: ", i%2 == 0), fmt.Sprint("idempotency: ", i%2 == 0),
			fmt.Sprintf("log_slow_calls: %dh", i%3),
			fmt.Sprintf("pools: [{base_url: 'http://api.test%s', members: [{name: a}, {name: m%d}]}]", []string{"", "/v1", "/v2"}[i/2%3], i%3),
			fmt.Sprintf("llm: {models: [m%d], quotas: {'*': %d00M/min}, max_spend: %d, stream_usage: %t, prices: {m0: &p {input: 1, output: 1}, m1: *p}}", i%2, 1+i%2, 1000+i, i%2 == 0),
		)
	}
	a := start(t, always(ok), file(0))
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	var calls atomic.Int64
	for range 4 {
		callers.Go(func() {
			for ctx.Err() == nil {
				a.get().Want(t, 200, "ok")
				a.chat(t.Context()).Want(t, 200, "ok")
				calls.Add(1)
			}
		})
	}
	for i := 0; i < 30 || calls.Load() < 100; i++ {
		a.reload(file(i))
		a.Snapshot()
	}
	stop()
	callers.Wait()
}
