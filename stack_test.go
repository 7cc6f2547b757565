package steady_test

import (
	"errors"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

func marking(name string, marks *[]string) []transport.Middleware {
	return []transport.Middleware{transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			*marks = append(*marks, name)
			return next.RoundTrip(req)
		})
	})}
}

func TestChainPutsItsFirstLayerOutermost(t *testing.T) {
	var marks []string
	kit.Get(t.Context(), steady.Chain(kit.Play(healthy), slices.Concat(marking("a", &marks), marking("b", &marks))...), chatURL)
	if !slices.Equal(marks, []string{"a", "b"}) {
		t.Errorf("order %q, want a, b", marks)
	}
}

func TestOneKeyCoversAllAttemptsAndEachPaysTheLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var marks []string
		server := kit.Play(kit.Answer(500, ""), healthy)
		stack := steady.New(steady.Config{
			Base: server, Idem: &idem.Config{}, Limiter: &limiter.Config{Rate: 0.1, Burst: 1},
			Timeout: transport.TimeoutConfig{Attempt: time.Second}, // shorter than the wait in the queue
			PerCall: marking("call", &marks), ExtraLimiters: marking("limit", &marks), PerAttempt: marking("attempt", &marks),
		})
		r := kit.Do(stack, kit.Request(t.Context(), "POST", chatURL, strings.NewReader(chatBody)))
		r.Want(t, 200, "answer")
		if want := []string{"call", "limit", "attempt", "limit", "attempt"}; !slices.Equal(marks, want) || r.Took.Round(time.Millisecond) != 10*time.Second {
			t.Errorf("order %q in %v, want %q in 10s", marks, r.Took, want)
		}
		a := server.Arrivals()
		if first, second := a[0].Header.Get("Idempotency-Key"), a[1].Header.Get("Idempotency-Key"); first == "" || first != second {
			t.Errorf("keys %q and %q", first, second)
		}
	})
}

func TestOneAllowanceCoversQueuesAndBackoffs(t *testing.T) {
	for allowance, want := range map[time.Duration]int{14 * time.Second: 429, 21 * time.Second: 200} {
		synctest.Test(t, func(t *testing.T) {
			server := kit.Play(healthy, kit.Answer(429, "", "Retry-After", "3"), healthy)
			stack := steady.New(steady.Config{Base: server, Limiter: &limiter.Config{Rate: 0.1, Burst: 1, MaxWait: time.Second}})
			kit.Get(t.Context(), stack, chatURL)
			if r := kit.Get(transport.WithMaxWait(t.Context(), allowance), stack, chatURL); r.Status != want || r.Took > allowance {
				t.Errorf("with %v: %+v, want status %d", allowance, r, want)
			}
		})
	}
}

func TestTotalBoundsTheWholeCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{
			Base: kit.Play(kit.After(time.Hour, healthy)), Timeout: transport.TimeoutConfig{Attempt: 4 * time.Second, Total: 10 * time.Second},
		})
		var cut *transport.TimeoutError
		if r := kit.Get(t.Context(), stack, chatURL); !errors.As(r.Err, &cut) || cut.Limit != "total" || r.Took != 10*time.Second || r.Attempts != 3 {
			t.Errorf("got %+v, want the total timeout in the third attempt", r)
		}
	})
}

func TestTheDefaultLayersCanBeSwitchedOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(kit.Answer(429, "", "Retry-After", "60"), kit.Answer(500, ""))
		stack := steady.New(steady.Config{
			Base: server, Retry: retry.Config{Disabled: true}, Breaker: breaker.Config{Disabled: true}, Adaptive: limiter.AdaptiveConfig{Disabled: true},
		})
		began := time.Now()
		for range 50 {
			kit.Get(t.Context(), stack, chatURL)
		}
		if server.Sent() != 50 || time.Since(began) != 0 {
			t.Errorf("%d requests in %v, want 50 at once", server.Sent(), time.Since(began))
		}
	})
}

func TestTheStackGivesAccessToItsLayers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{
			Base: kit.Play(healthy), Limiter: &limiter.Config{Rate: 0.1, Burst: 1}, Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 2},
		})
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() { kit.Get(t.Context(), stack, chatURL) })
		}
		synctest.Wait()
		queued := map[string]int{}
		for _, state := range stack.Snapshot() {
			queued[state.Layer] = state.Queued
		}
		if _, listed := queued["breaker"]; !listed || queued["limiter"] != 2 {
			t.Errorf("queued by layer: %v; want the breaker listed, and 2 in the limiter", queued)
		}
		began := time.Now()
		if err := stack.Limiter().SetRate(100, 1); err != nil {
			t.Fatal(err)
		}
		if wg.Wait(); time.Since(began) > time.Second {
			t.Errorf("the waiters took %v at the new rate", time.Since(began))
		}
	})
}

func TestNewPanicsWithEveryBadField(t *testing.T) {
	defer func() {
		err, _ := recover().(error)
		for _, want := range []string{
			"retry.Config.MaxAttempts is -1", "breaker.Config.Probes is -2", "limiter.Config.Rate is -3",
			"TimeoutConfig.Idle is -4ns", "retry.HedgeConfig.Delay is -5ns", "steady.Config.PerCall[0] is nil",
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q is missing from: %v", want, err)
			}
		}
	}()
	steady.New(steady.Config{
		Retry: retry.Config{MaxAttempts: -1}, Breaker: breaker.Config{Probes: -2}, Limiter: &limiter.Config{Rate: -3},
		Timeout: transport.TimeoutConfig{Idle: -4}, Hedge: &retry.HedgeConfig{Delay: -5}, PerCall: []transport.Middleware{nil},
	})
}

func TestAHealthyGETAllocatesNothing(t *testing.T) {
	kit.SkipUnderRace(t)
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/plain"}}, Body: http.NoBody}
	stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return resp, nil })})
	req := kit.Request(t.Context(), "GET", chatURL, nil, "Authorization", "Bearer secret")
	if allocs := testing.AllocsPerRun(100, func() { _, _ = stack.RoundTrip(req) }); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func TestImportsPointOneWay(t *testing.T) {
	// These are parts of transport, and import only the standard library.
	withoutParts := strings.NewReplacer("github.com/steady/steady/internal/callctx", "", "github.com/steady/steady/internal/deadline", "")
	heavy := []string{"github.com/redis", "go.opentelemetry.io", "html/template", "go.yaml.in"}
	core := slices.Concat(heavy, []string{"go.uber.org/zap", "steady/retry", "steady/breaker", "steady/limiter", "steady/idem"})
	for pkg, banned := range map[string][]string{
		".": heavy, "./llm": heavy, "./retry": core, "./breaker": core, "./limiter": core, "./idem": core, "./fallback": core,
		"./transport": {"github.com/", "go.uber.org/"},
	} {
		deps, err := exec.Command("go", "list", "-f", `{{join .Deps "\n"}}`, pkg).CombinedOutput()
		if err != nil {
			t.Fatalf("go list %s: %v\n%s", pkg, err, deps)
		}
		for _, name := range banned {
			if strings.Contains(withoutParts.Replace(string(deps)), name) {
				t.Errorf("importing %s compiles %s", pkg, name)
			}
		}
	}
}
