package redisstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/limiter"
)

// echo grants each claim its cost after a delay that no context shortens, as with go-redis.
type echo struct {
	*batcher[limiter.Claim, claimResult]
	sizesMu sync.Mutex
	sizes   []int
}

func newEcho(delayOf func(trip int) time.Duration) *echo {
	e := new(echo)
	e.batcher = newBatcher(250*time.Millisecond, func(ctx context.Context, claims []limiter.Claim) (results []claimResult, err error) {
		e.sizesMu.Lock()
		e.sizes = append(e.sizes, len(claims))
		delay := delayOf(len(e.sizes))
		e.sizesMu.Unlock()
		for _, claim := range claims {
			results = append(results, claimResult{grant: limiter.Grant{Units: claim.Cost}})
		}
		time.Sleep(delay)
		return results, ctx.Err()
	})
	return e
}

// start makes a claim in the background. Its result waits for it, and checks that it got its own grant.
func (e *echo) start(ctx context.Context, t *testing.T, cost float64) func() (time.Duration, error) {
	var (
		done sync.WaitGroup
		took time.Duration
		v    claimResult
		err  error
	)
	done.Go(func() {
		began := time.Now()
		v, err = e.do(ctx, limiter.Claim{Cost: cost}, 0)
		took = time.Since(began)
	})
	synctest.Wait()
	return func() (time.Duration, error) {
		if done.Wait(); err == nil && v.grant.Units != cost {
			t.Errorf("a claim for %v got %+v", cost, v.grant)
		}
		return took, err
	}
}

func TestClaimsDuringOneTripShareTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip = 200 * time.Microsecond
		e := newEcho(func(int) time.Duration { return roundTrip })
		var results []func() (time.Duration, error)
		for i := range 1 + maxBatch + 5 {
			results = append(results, e.start(t.Context(), t, float64(i)))
		}
		for i, result := range results {
			if took, err := result(); err != nil || i == 0 && took != roundTrip {
				t.Errorf("claim %d: %v after %v", i, err, took)
			}
		}
		if !slices.Equal(e.sizes, []int{1, maxBatch, 5}) {
			t.Errorf("batches of %v", e.sizes)
		}
	})
}

func TestAStuckTripAndACancelledCallHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEcho(func(trip int) time.Duration { return map[int]time.Duration{1: time.Hour}[trip] })
		ctx, cancel := context.WithCancel(t.Context())
		stuck, cancelled, last := e.start(t.Context(), t, 1), e.start(ctx, t, 2), e.start(t.Context(), t, 3)
		cancel()
		if took, err := cancelled(); !errors.Is(err, context.Canceled) || took != 0 {
			t.Errorf("the cancelled claim: %v after %v", err, took)
		}
		if took, err := last(); err != nil || took != maxGather {
			t.Errorf("the claim in its batch: %v after %v", err, took)
		}
		if took, err := stuck(); err == nil || errors.Is(err, context.DeadlineExceeded) || took != e.timeout {
			t.Errorf("the stuck claim: %v after %v", err, took)
		}
		time.Sleep(time.Hour)
	})
}

func TestAQueueIsNoOutageWhileRedisAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const roundTrip, rounds = 200 * time.Millisecond, 5
		e := newEcho(func(trip int) time.Duration { return cmp.Or(map[int]time.Duration{2: time.Hour}[trip], roundTrip) })
		var results []func() (time.Duration, error)
		for i := range 1 + rounds*maxTrips*maxBatch {
			results = append(results, e.start(t.Context(), t, float64(i)))
		}
		var longest time.Duration
		for i, result := range results {
			took, err := result()
			if onStuckConnection := 1 <= i && i <= maxBatch; (err != nil) != onStuckConnection {
				t.Fatalf("claim %d: %v after %v", i, err, took)
			}
			longest = max(longest, took)
		}
		if longest < rounds*roundTrip {
			t.Errorf("all took %v, so more than %d trips were under way", longest, maxTrips)
		}
		time.Sleep(time.Hour)
	})
}

func TestEachQueuedCallGivesASilentRedisTheTimeoutAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEcho(func(int) time.Duration { return time.Hour })
		var results []func() (time.Duration, error)
		for range 3000 {
			results = append(results, e.start(t.Context(), t, 1))
			time.Sleep(200 * time.Microsecond)
		}
		for i, result := range results {
			if took, err := result(); err == nil || took > e.timeout || took < e.timeout-maxGather {
				t.Fatalf("claim %d: %v after %v", i, err, took)
			}
		}
		time.Sleep(time.Hour)
		if len(e.sizes) > 4*maxTrips {
			t.Errorf("%d batches were sent, most of them for callers who had left", len(e.sizes))
		}
		time.Sleep(time.Hour)
	})
}

func TestTheQueueForASlowRedisIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatcher(time.Second, func(_ context.Context, calls []int) ([]int, error) {
			time.Sleep(time.Second / 2)
			return calls, nil
		})
		var callers sync.WaitGroup
		start := time.Now()
		for range 1000 {
			callers.Go(func() { _, _ = b.do(t.Context(), 0, maxBatchBytes) })
		}
		if callers.Wait(); time.Since(start).Truncate(2*time.Second) != maxQueueWait {
			t.Errorf("the last call ended after %v", time.Since(start))
		}
	})
}

func TestAPanicInAHookOfTheClientIsAnError(t *testing.T) {
	b := newBatcher(time.Minute, func(context.Context, []int) ([]int, error) { panic("bug") })
	if _, err := b.do(t.Context(), 0, 0); err == nil || !strings.Contains(err.Error(), "bug") {
		t.Errorf("got %v", err)
	}
}

func TestABatchIsDecidedInOrderAndOnce(t *testing.T) {
	server, ctx := redistest.Start(t), t.Context()
	plain, repeating := server.Client(t), server.Client(t)
	repeating.AddHook(stutter{func() {}})
	store := newLimitStore(repeating, limitConfig)
	plain.Set(ctx, store.key("bucket:", "bad"), "junk", 0)
	plain.Set(ctx, store.key("pause:", "bad"), "junk", 0)
	if err := store.Pause(ctx, "paused", time.Hour); err != nil {
		t.Fatal(err)
	}
	steps := []struct {
		key, caller        string
		cost, units, level float64
		err                error
	}{
		{"a", "", 4, 4, 6, nil},
		{"bad", "", 1, 0, 0, limiter.ErrBadRecord},
		{"a", "bad", 1, 0, 0, limiter.ErrBadRecord},
		{"a", "paused", 1, 0, 6, nil},
		{"b", "", 10, 10, 0, nil},
		{"a", "", 5, 5, 1, nil},
		{"a", "", 2, 0, 1, nil},
	}
	var claims []limiter.Claim
	for _, s := range steps {
		claims = append(claims, limiter.Claim{Key: s.key, Caller: s.caller, Rate: 1e-4, Burst: 10, Cost: s.cost})
	}
	results, err := store.takeAll(ctx, claims)
	if err != nil {
		t.Fatal(err)
	}
	for i, s := range steps {
		if v := results[i]; !errors.Is(v.err, s.err) || v.grant.Units != s.units || v.grant.Level != s.level || (v.grant.Pause > 0) != (s.caller == "paused") {
			t.Errorf("%+v: got %+v", s, v)
		}
	}
	if grant, err := store.Take(ctx, limiter.Claim{Key: "a", Rate: 1e-4, Burst: 10}); err != nil || int(grant.Level) != 1 {
		t.Errorf("afterwards: %+v, %v; want level 1", grant, err)
	}
}
