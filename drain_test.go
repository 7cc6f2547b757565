package steady_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const drainURL = "http://api.test/orders"

// inBackground makes a call, and returns once it has ended or is asleep.
func inBackground(ctx context.Context, rt http.RoundTripper, method string) <-chan kit.Result {
	done := make(chan kit.Result, 1)
	go func() { done <- kit.Do(rt, kit.Request(ctx, method, drainURL, strings.NewReader("order"))) }()
	synctest.Wait()
	return done
}

func TestDrainEndsEveryKindOfWaitAtOnce(t *testing.T) {
	slow := func() *limiter.Config { return &limiter.Config{Rate: 1.0 / 60} }
	foreign := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper { return transport.RoundTripperFunc(next.RoundTrip) })
	ok, longBackoff := kit.Answer(200, ""), retry.Config{Backoff: retry.Fixed, MinBackoff: time.Minute}
	for name, c := range map[string]struct {
		cfg    func() steady.Config
		answer kit.Step
		before int // calls that end before the one that waits
		want   transport.Outcome
	}{
		"a rate": {func() steady.Config { return steady.Config{Limiter: slow()} }, ok, 1, transport.Outcome{}},
		"a limiter between foreign layers": {func() steady.Config {
			return steady.Config{ExtraLimiters: []transport.Middleware{foreign, limiter.New(*slow()), foreign}}
		}, ok, 1, transport.Outcome{}},
		"a chain inside a layer": {func() steady.Config {
			inner := func(next http.RoundTripper) http.RoundTripper { return steady.Chain(next, limiter.New(*slow())) }
			return steady.Config{PerAttempt: []transport.Middleware{transport.MiddlewareFunc(inner)}}
		}, ok, 1, transport.Outcome{}},
		"a server's pause": {func() steady.Config { return steady.Config{Retry: retry.Config{Disabled: true}} },
			kit.Answer(429, "", "Retry-After", "60"), 1, transport.Outcome{}},
		"a breaker": {func() steady.Config {
			cfg := steady.Config{Retry: retry.Config{Disabled: true}}
			cfg.Breaker.ConsecutiveFailures, cfg.Breaker.OpenFor, cfg.Breaker.HoldFor = 2, 10*time.Second, time.Minute
			return cfg
		}, kit.Answer(500, ""), 2, transport.Outcome{}},
		"a pool": {func() steady.Config {
			members := []pool.Member{{BaseURL: "http://a.test"}, {BaseURL: "http://b.test"}}
			return steady.Config{
				Pools:   []*pool.Pool{pool.New(pool.Config{BaseURL: "http://api.test", Members: members})},
				Limiter: &limiter.Config{Rate: 1.0 / 60, Key: transport.ByHost},
			}
		}, ok, 2, transport.Outcome{}},
		"a queue, with a fallback that has room": {func() steady.Config {
			targets := []fallback.Target{{Name: "first"}, {Name: "second", BaseURL: "http://b.test"}}
			return steady.Config{
				PerCall: []transport.Middleware{fallback.New(fallback.Config{BaseURL: "http://api.test", Targets: targets})},
				Limiter: &limiter.Config{Rate: 1.0 / 60, Key: transport.ByHost},
			}
		}, ok, 1, transport.Outcome{}},
		"a backoff after a lost reply": {func() steady.Config { return steady.Config{Idem: &idem.Config{}, Retry: longBackoff} },
			kit.Lost(io.EOF), 0, transport.Outcome{Attempts: 1, MayHaveRun: true}},
		"a backoff after a refusal": {func() steady.Config { return steady.Config{Retry: longBackoff} },
			kit.Answer(429, ""), 0, transport.Outcome{Attempts: 1}},
		"the queue of a retry": {func() steady.Config { return steady.Config{Idem: &idem.Config{}, Limiter: slow()} },
			kit.Answer(500, ""), 0, transport.Outcome{Attempts: 1, MayHaveRun: true}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, cfg := kit.Play(c.answer, c.answer, c.answer), c.cfg()
				cfg.Base = server
				stack := steady.New(cfg)
				for range c.before {
					<-inBackground(t.Context(), stack, http.MethodPost)
				}
				ctx, tracked := steady.TrackOutcome(t.Context())
				waiting := inBackground(ctx, stack, http.MethodPost)
				time.Sleep(2 * time.Second)
				began, sent := time.Now(), server.Sent()
				if err := stack.Drain(t.Context()); err != nil || time.Since(began) != 0 {
					t.Errorf("Drain gave %v after %v", err, time.Since(began))
				}
				if got := <-waiting; !errors.Is(got.Err, steady.ErrDraining) || got.Outcome != c.want || tracked() != c.want || got.Took != 2*time.Second {
					t.Errorf("got %+v, tracked as %+v; want ErrDraining and %+v", got, tracked(), c.want)
				}
				if server.Sent() != sent {
					t.Error("a request was sent during the drain")
				}
			})
		})
	}
}

func TestDrainLetsACallInFlightHaveItsAnswer(t *testing.T) {
	for _, status := range []int{200, 503} {
		synctest.Test(t, func(t *testing.T) {
			server := kit.Play(kit.After(5*time.Second, kit.Answer(status, "answer")))
			stack := steady.New(steady.Config{})
			inFlight, began := inBackground(t.Context(), stack.Wrap(server), http.MethodPut), time.Now()
			if err := stack.Drain(t.Context()); err != nil || time.Since(began) != 5*time.Second || server.Sent() != 1 {
				t.Errorf("Drain gave %v after %v and %d requests", err, time.Since(began), server.Sent())
			}
			(<-inFlight).Want(t, status, "answer")
		})
	}
}

func TestADrainedStackRefusesNewCalls(t *testing.T) {
	server, events := kit.Play(), new(kit.Events)
	stack := steady.New(steady.Config{Base: server, Observers: []transport.Observer{events}})
	if err := errors.Join(stack.Drain(t.Context()), stack.Drain(t.Context())); err != nil {
		t.Fatal(err)
	}
	ctx, tracked := steady.TrackOutcome(t.Context())
	body, upload := io.Pipe()
	got := kit.Do(stack, kit.Request(ctx, http.MethodPost, drainURL, body))
	if !errors.Is(got.Err, steady.ErrDraining) || got.MayHaveRun || tracked().MayHaveRun || server.Sent() != 0 {
		t.Errorf("got %+v, tracked as %+v", got, tracked())
	}
	if _, err := upload.Write([]byte("x")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("the request's body is not closed: %v", err)
	}
	if len(events.Of(transport.EventRefusal)) != 1 || len(events.Of(transport.EventCall)) != 1 {
		t.Error("the observers did not hear of the refusal")
	}
}

func TestDrainSparesAnotherStackThatSharesALimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ok := kit.Answer(200, "")
		cfg := steady.Config{Base: kit.Play(ok, ok), ExtraLimiters: []transport.Middleware{limiter.New(limiter.Config{Rate: 0.1})}}
		drained, other := steady.New(cfg), steady.New(cfg)
		<-inBackground(t.Context(), drained, http.MethodPut)
		first, second := inBackground(t.Context(), drained, http.MethodPut), inBackground(t.Context(), other, http.MethodPut)
		if err := drained.Drain(t.Context()); err != nil || !errors.Is((<-first).Err, steady.ErrDraining) {
			t.Errorf("Drain gave %v, or its call was not refused", err)
		}
		(<-second).Want(t, 200, "")
	})
}

func TestDrainEndsAWaitForADuplicateInAnotherProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, server := idem.NewMemoryStore(0), kit.Play(kit.After(time.Minute, kit.Answer(200, "")))
		replica := func() *steady.Stack {
			return steady.New(steady.Config{Base: server, PerCall: []transport.Middleware{idem.NewDedupe(idem.DedupeConfig{Store: store})}})
		}
		ctx, here := idem.WithOperation(t.Context(), "order-1"), replica()
		sending, waiting := inBackground(ctx, replica(), http.MethodPost), inBackground(ctx, here, http.MethodPost)
		err := here.Drain(t.Context())
		if got := <-waiting; err != nil || !errors.Is(got.Err, steady.ErrDraining) || !got.MayHaveRun || got.Took > time.Second {
			t.Errorf("Drain gave %v, and the duplicate %+v", err, got)
		}
		<-sending
	})
}

func TestDrainWaitsForABodyAndCutsNothing(t *testing.T) {
	finish := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "first, ")
		w.(http.Flusher).Flush()
		<-finish
		_, _ = io.WriteString(w, "last")
	}))
	defer server.Close()
	stack := steady.New(steady.Config{})
	resp, err := (&http.Client{Transport: stack}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if err := stack.Drain(brief); !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "(1)") {
		t.Errorf("with a body open, Drain gave %v", err)
	}
	close(finish)
	if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "first, last" {
		t.Errorf("read %q, %v", body, err)
	}
	if err := stack.Drain(brief); err != nil {
		t.Errorf("with the body read, Drain gave %v", err)
	}
}

func TestNothingIsInFlightOnceDrainReturns(t *testing.T) {
	for range 200 {
		var drained atomic.Bool
		stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if drained.Load() {
				t.Error("a request was in flight after Drain returned")
			}
			return kit.Answer(200, "body")(req)
		})})
		var callers sync.WaitGroup
		started := make(chan struct{}, 1)
		for range 4 {
			callers.Go(func() {
				for i := 0; i < 1000 && kit.Get(t.Context(), stack, drainURL).Err == nil; i++ {
					select {
					case started <- struct{}{}:
					default:
					}
				}
			})
		}
		<-started
		if err := stack.Drain(t.Context()); err != nil {
			t.Fatal(err)
		}
		drained.Store(true)
		callers.Wait()
	}
}

func TestAPanicDoesNotHoldUpADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { panic("the base") })})
		func() {
			defer func() { _ = recover() }()
			kit.Get(t.Context(), stack, drainURL)
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := stack.Drain(ctx); err != nil {
			t.Error(err)
		}
	})
}

func TestTheLayersThatAStackLacksDoNotPanic(t *testing.T) {
	stack := steady.New(steady.Config{})
	if stack.Limiter().SetRate(1, 0) == nil || stack.Concurrency().SetMaxInFlight(1) == nil {
		t.Error("a limit that does not exist was set without an error")
	}
	if len(stack.Limiter().Snapshot())+len(stack.Concurrency().Snapshot()) != 0 {
		t.Error("a limit that does not exist has a state")
	}
	kit.Get(t.Context(), steady.Chain(kit.Play(kit.Answer(200, "ok")), stack.Limiter(), stack.Concurrency()), drainURL).Want(t, 200, "ok")
}
