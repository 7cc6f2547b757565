package pool_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
)

func TestAnIdlePoolFollowsItsWeights(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(3)
		stack, p := s.stack(steady.Config{})
		members, weights := s.members(), []float64{1, 3, 6}
		for i := range members {
			members[i].Weight = weights[i]
		}
		setMembers(t, p, members...)
		for name, ctxOf := range map[string]func(int) context.Context{
			"calls":         func(int) context.Context { return t.Context() },
			"affinity keys": func(i int) context.Context { return pool.WithAffinity(t.Context(), fmt.Sprint(i)) },
		} {
			const calls = 1500
			for i := range calls {
				getEach(ctxOf(i), stack, 1)
			}
			for key, count := range s.counts() {
				if share := float64(count) / calls; math.Abs(share-weights[key]/10) > 0.07 {
					t.Errorf("weight %v of 10 got %.2f of the %s", weights[key], share, name)
				}
			}
		}
	})
}

func TestCallsInFlightAreLevelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(3)
		stack, _ := s.stack(steady.Config{})
		for range 30 {
			resp, err := stack.RoundTrip(kit.Request(t.Context(), http.MethodGet, itemURL, nil))
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close() // so that it stays in flight, as a stream does
		}
		if counts := s.counts(); !slices.Equal(counts, []int{10, 10, 10}) {
			t.Errorf("30 open streams were spread as %v", counts)
		}
	})
}

func TestASlowMemberIsShunnedUntilItIsQuickAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(5)
		stack, _ := s.stack(steady.Config{})
		s.set(0, kit.After(5*latency, healthy))
		load(t.Context(), stack, 10, time.Minute)
		if counts := s.counts(); counts[0] > sum(counts)/20 {
			t.Errorf("while key 0 was slow: %v", counts)
		}
		s.set(0, healthy)
		load(t.Context(), stack, 10, time.Minute)
		s.counts()
		load(t.Context(), stack, 10, time.Minute)
		if counts := s.counts(); counts[0] < sum(counts)/10 {
			t.Errorf("a minute after key 0 recovered: %v", counts)
		}
	})
}

// The cost of a choice is in the members that are readied for the call. BenchmarkCall has the times.
func TestAChoiceAmongAThousandCostsNoMoreThanAmongFive(t *testing.T) {
	kit.SkipUnderRace(t)
	for _, affinity := range []string{"", "conversation"} {
		var readied, allocs [2]float64
		for i, n := range []int{5, 1000} {
			members := newService(n).members()
			for j := range members {
				members[j].Rewrite = func(context.Context, *url.URL, http.Header) error { readied[i]++; return nil }
			}
			rt := pool.New(pool.Config{BaseURL: baseURL, Members: members}).Wrap(instant)
			ctx := pool.WithAffinity(t.Context(), affinity)
			allocs[i] = testing.AllocsPerRun(200, func() { getEach(ctx, rt, 1) })
		}
		if readied[1] != readied[0] || allocs[1] > 1.5*allocs[0] {
			t.Errorf("affinity %q: readied %v members, with %v allocations a call", affinity, readied, allocs)
		}
	}
}

func TestAffinity(t *testing.T) {
	virtual(t, "holds until its member is full, and then returns", func(t *testing.T) {
		s := newService(5)
		stack, _ := s.stack(oneAtATime())
		ctx := pool.WithAffinity(t.Context(), "conversation")
		getEach(ctx, stack, 20)
		home := soleKey(t, s.counts())

		held, err := stack.RoundTrip(kit.Request(ctx, http.MethodGet, itemURL, nil))
		if err != nil {
			t.Fatal(err)
		}
		s.counts()
		began := time.Now()
		getEach(ctx, stack, 20)
		if second := soleKey(t, s.counts()); second == home || time.Since(began) != 20*latency {
			t.Errorf("with key %d full, calls went to key %d and took %v", home, second, time.Since(began))
		}
		_ = held.Body.Close()
		if getEach(ctx, stack, 5); soleKey(t, s.counts()) != home {
			t.Error("it did not return")
		}
	})
	virtual(t, "is the same in another pool, but for the keys of a member that has left", func(t *testing.T) {
		s := newService(5)
		first, _ := s.stack(steady.Config{})
		second, p := s.stack(steady.Config{})
		members := s.members()[:4]
		slices.Reverse(members)
		setMembers(t, p, members...)
		for i := range 100 {
			ctx := pool.WithAffinity(t.Context(), fmt.Sprint(i))
			getEach(ctx, first, 1)
			was := soleKey(t, s.counts())
			if getEach(ctx, second, 1); soleKey(t, s.counts()) != was && was != 4 {
				t.Errorf("conversation %d left key %d", i, was)
			}
		}
	})
	virtual(t, "gives way to health", func(t *testing.T) {
		s := newService(3)
		stack, _ := s.stack(steady.Config{})
		ctx := pool.WithAffinity(t.Context(), "conversation")
		getEach(ctx, stack, 1)
		s.set(soleKey(t, s.counts()), kit.Answer(500, "down"))
		if failed := getEach(ctx, stack, 30); failed > 0 {
			t.Errorf("%d calls failed", failed)
		}
	})
	virtual(t, "does not hold a hedge", func(t *testing.T) {
		s := newService(2)
		stack, _ := s.stack(steady.Config{Hedge: &retry.HedgeConfig{Delay: 2 * latency}})
		ctx := pool.WithAffinity(t.Context(), "conversation")
		getEach(ctx, stack, 1)
		s.set(soleKey(t, s.counts()), kit.After(time.Minute, healthy))
		if r := kit.Get(ctx, stack, itemURL); r.Err != nil || r.Took != 3*latency {
			t.Errorf("got %+v", r)
		}
	})
}

func setMembers(t *testing.T, p *pool.Pool, members ...pool.Member) {
	t.Helper()
	if err := p.SetMembers(members...); err != nil {
		t.Fatal(err)
	}
}

func TestSetMembers(t *testing.T) {
	for _, before := range []int{1, 2} {
		virtual(t, fmt.Sprintf("gives those who wait for %d a new member", before), func(t *testing.T) {
			s := newService(4)
			stack, p := s.stack(oneAtATime())
			setMembers(t, p, s.members()[:before]...)
			var calls sync.WaitGroup
			for range 40 {
				calls.Go(func() { kit.Get(t.Context(), stack, itemURL).Want(t, 200, "ok") })
			}
			time.Sleep(latency / 2)
			setMembers(t, p, s.members()[2:]...)
			calls.Wait()
			if counts := s.counts(); counts[0]+counts[1] != before || counts[2] < 18 || counts[3] < 18 {
				t.Errorf("requests went to %v", counts)
			}
		})
	}
	virtual(t, "keeps the health of a member until its key changes", func(t *testing.T) {
		s := newService(3)
		stack, p := s.stack(steady.Config{})
		members := s.members()[:2]
		setMembers(t, p, members...)
		s.set(0, kit.Answer(401, "revoked"))
		getEach(t.Context(), stack, 40)
		if setMembers(t, p, members...); asideFor(p, 0) != "revoked" {
			t.Error("it forgot")
		}
		members[0].Header = keyHeader(2)
		setMembers(t, p, members...)
		if getEach(t.Context(), stack, 40); s.counts()[2] == 0 {
			t.Error("the new key got no calls")
		}
	})
	virtual(t, "restores a member that is left alone", func(t *testing.T) {
		s := newService(2)
		stack, p := s.stack(steady.Config{})
		s.set(0, kit.Answer(401, "revoked"))
		getEach(t.Context(), stack, 40)
		setMembers(t, p, s.members()[0])
		kit.Get(t.Context(), stack, itemURL).Want(t, 401, "revoked")
	})
	virtual(t, "changes nothing after an error", func(t *testing.T) {
		_, p := newService(2).stack(steady.Config{})
		if p.SetMembers() == nil || p.SetMembers(pool.Member{Weight: -1}) == nil || len(p.Snapshot()) != 3 {
			t.Errorf("the pool is now %+v", p.Snapshot())
		}
	})
}
