package pool_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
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
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

func TestACallWaitsOnlyWhenAllAreFullAndTakesTheFirstThatFrees(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(8)
		stack, p := s.stack(oneAtATime())
		s.setAll(kit.After(900*time.Millisecond, kit.Answer(200, "slow")))
		s.set(5, kit.After(200*time.Millisecond, kit.Answer(200, "quick")))
		var calls sync.WaitGroup
		defer calls.Wait()
		for range 8 {
			calls.Go(func() { getEach(t.Context(), stack, 1) })
		}
		if synctest.Wait(); sum(s.counts()) != 8 {
			t.Error("a call waited while a member had room")
		}
		calls.Go(func() {
			if r := kit.Get(t.Context(), stack, itemURL); r.Body != "quick" || r.Took != 400*time.Millisecond {
				t.Errorf("got %+v", r)
			}
		})
		if synctest.Wait(); p.Snapshot()[0].Queued != 1 || p.Snapshot()[1].InFlight != 1 {
			t.Errorf("the snapshot is %+v", p.Snapshot())
		}
	})
}

// A caller makes the nth call of a group.
type caller func(ctx context.Context, rt http.RoundTripper, n int) kit.Result

func reader(ctx context.Context, rt http.RoundTripper, _ int) kit.Result {
	return kit.Get(ctx, rt, itemURL)
}

// keyedWriter's calls are each bound to one member, so they wait apart from reads.
func keyedWriter(ctx context.Context, rt http.RoundTripper, n int) kit.Result {
	return post(ctx, rt, "Idempotency-Key", fmt.Sprint(transport.Tenant(ctx), n))
}

func otherScope(ctx context.Context, rt http.RoundTripper, n int) kit.Result {
	return reader(transport.WithScope(ctx, "other"), rt, n)
}

// Three keys serve 30 calls a second in all. 30 calls come after 300 others, which alone would take 10 s.
func TestPriorityAndSharesHoldAcrossThePool(t *testing.T) {
	limits := map[string]steady.Config{
		"slots": oneAtATime(),
		"rate":  {Limiter: &limiter.Config{Rate: 10, Burst: 1, Key: transport.ByCredential}},
	}
	kinds := map[string][2]caller{
		"reads behind reads": {reader, reader}, "reads behind keyed writes": {keyedWriter, reader},
		"keyed writes behind reads": {reader, keyedWriter}, "reads behind another scope's": {otherScope, reader},
	}
	for limit, cfg := range limits {
		for kind, callers := range kinds {
			for _, c := range []struct {
				name      string
				backlog   func(context.Context) context.Context
				low, high time.Duration
			}{
				{"a low priority", func(ctx context.Context) context.Context { return limiter.WithPriority(ctx, -1) }, 0, 1700 * time.Millisecond},
				{"another tenant", func(ctx context.Context) context.Context { return transport.WithTenant(ctx, "noisy") }, 1700 * time.Millisecond, 3200 * time.Millisecond},
			} {
				virtual(t, limit+"/"+kind+"/"+c.name, func(t *testing.T) {
					stack, _ := newService(3).stack(cfg)
					var backlog, late sync.WaitGroup
					began := time.Now()
					for n := range 300 {
						backlog.Go(func() { callers[0](c.backlog(t.Context()), stack, n).Want(t, 200, "ok") })
					}
					time.Sleep(latency / 2)
					for n := range 30 {
						late.Go(func() { callers[1](t.Context(), stack, n).Want(t, 200, "ok") })
					}
					if late.Wait(); time.Since(began) < c.low || time.Since(began) > c.high {
						t.Errorf("the later calls took %v", time.Since(began))
					}
					if backlog.Wait(); time.Since(began) > 13*time.Second {
						t.Errorf("all took %v, so room was left unused", time.Since(began))
					}
				})
			}
		}
	}
}

func TestALimitOfTheWholePoolHoldsAndBlocksNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(4)
		stack, _ := s.stack(steady.Config{Limiter: &limiter.Config{Rate: 2, Burst: 1, Key: transport.ByTenant}})
		var calls sync.WaitGroup
		began := time.Now()
		for range 21 {
			calls.Go(func() { kit.Get(transport.WithTenant(t.Context(), "busy"), stack, itemURL).Want(t, 200, "ok") })
		}
		time.Sleep(time.Second)
		if r := kit.Get(transport.WithTenant(t.Context(), "quiet"), stack, itemURL); r.Took != latency {
			t.Errorf("another tenant got %+v", r)
		}
		if calls.Wait(); time.Since(began).Round(latency) != 10*time.Second+latency {
			t.Errorf("21 calls at 2 a second took %v", time.Since(began))
		}
	})
}

func TestWaitsAndTheQueueAreBounded(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  pool.Config
		want error
		took time.Duration
	}{
		"MaxWait":  {pool.Config{MaxWait: time.Second}, limiter.ErrLimited, time.Second},
		"NoWait":   {pool.Config{MaxWait: transport.NoWait}, limiter.ErrLimited, 0},
		"MaxQueue": {pool.Config{MaxQueue: 1}, limiter.ErrQueueFull, 0},
	} {
		virtual(t, name, func(t *testing.T) {
			s, cfg := newService(2), oneAtATime()
			s.setAll(kit.After(time.Minute, healthy))
			c.cfg.BaseURL, c.cfg.Members = baseURL, s.members()
			cfg.Base, cfg.Pools = s, []*pool.Pool{pool.New(c.cfg)}
			stack := steady.New(cfg)
			var calls sync.WaitGroup
			defer calls.Wait()
			for range 3 {
				calls.Go(func() { getEach(t.Context(), stack, 1) })
				synctest.Wait()
			}
			r := post(t.Context(), stack)
			var refusal *transport.Refusal
			if !errors.As(r.Err, &refusal) || refusal.Layer != "pool" || !errors.Is(r.Err, c.want) || r.Took != c.took || r.MayHaveRun {
				t.Errorf("got %+v", r)
			}
		})
	}
}

func TestTheBreakersRefusalReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(3)
		stack, _ := s.stack(steady.Config{Breaker: breaker.Config{ConsecutiveFailures: 2, OpenFor: time.Hour}})
		s.setAll(kit.Answer(500, "down"))
		for range 20 {
			post(t.Context(), stack)
		}
		if r := post(t.Context(), stack); !errors.Is(r.Err, breaker.ErrOpen) || r.Took > 0 {
			t.Errorf("got %+v", r)
		}
	})
}

// Members come and go, fail and recover, while calls of every kind wait and give up.
func TestNothingIsLeftHeldAfterChurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(6)
		stack, p := s.stack(oneAtATime())
		steps := []kit.Step{healthy, kit.Answer(401, ""), healthy, kit.Answer(500, ""), healthy, kit.Answer(429, "", "Retry-After", "1"), kit.After(time.Hour, healthy)}
		var (
			calls  sync.WaitGroup
			served atomic.Int64
		)
		for n := range 900 {
			if n%30 == 0 {
				s.set(n/30%6, steps[n/30%len(steps)])
				setMembers(t, p, s.members()[n/30%4:][:1+n/30%3]...)
			}
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(transport.WithTenant(t.Context(), strings.Repeat("t", n%4)), time.Duration(1+n%17)*latency)
				defer cancel()
				if []caller{reader, keyedWriter, otherScope}[n%3](limiter.WithPriority(ctx, int8(n%2)), stack, n).Status == 200 {
					served.Add(1)
				}
			})
			time.Sleep(latency / 4)
		}
		calls.Wait()
		for _, state := range stack.Snapshot() {
			if state.InFlight != 0 || state.Queued != 0 {
				t.Errorf("still held: %+v", state)
			}
		}
		if served.Load() == 0 || p.Lanes() != 0 {
			t.Errorf("%d calls were served, and %d lanes are left", served.Load(), p.Lanes())
		}
	})
}
