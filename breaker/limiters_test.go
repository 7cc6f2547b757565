package breaker_test

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func TestHeldCallsGetTheirOwnPriorityBackWhenItCloses(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		r.call(20, down)
		r.server.Then(ok)
		rt := r.Wrap(limiter.New(limiter.Config{Rate: 1, Burst: 1}).Wrap(r.server))
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { kit.Get(limiter.WithPriority(r.Context(), -1), rt, url).Want(t, 200, "ok") })
		}
		time.Sleep(time.Second / 2)
		r.wantState(breaker.Closed)
		if got := kit.Get(limiter.WithPriority(r.Context(), 1), rt, url); got.Err != nil || got.Took > time.Second {
			t.Errorf("a call of a higher priority got %v after %v", got.Err, got.Took)
		}
		wg.Wait()
	})
}

// Fixed counts take attempts that have not ended for successes, so an attempt must end only once.
func TestRefusalsBeyondAForeignLayerDoNotHideRunningAttempts(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: 3}, func(r rig) {
		r.call(1, down)
		r.call(1, ok)
		spent := limiter.New(limiter.Config{Rate: 1e-3, MaxWait: transport.NoWait}).Wrap(r.server)
		for range 10 {
			kit.Get(r.Context(), r.Wrap(transport.RoundTripperFunc(spent.RoundTrip)), url)
		}
		var wg sync.WaitGroup
		r.server.Then(kit.After(time.Second, ok))
		for range 5 {
			wg.Go(func() { kit.Get(r.Context(), r.rt, url) })
		}
		synctest.Wait()
		r.call(3, down)
		r.wantState(breaker.Closed)
		wg.Wait()
	})
}

func TestAnObserverThatPanicsDoesNotKeepAKeyFromEviction(t *testing.T) {
	run(t, breaker.Config{MaxKeys: 1}, func(r rig) {
		r.call(1, ok)
		if err := r.Force("provider.test", breaker.Open); err != nil {
			t.Fatal(err)
		}
		r.Release("provider.test")
		func() {
			defer func() { _ = recover() }()
			ctx := transport.WithObservers(r.Context(), transport.ObserverFunc(func(context.Context, transport.Event) { panic(http.ErrAbortHandler) }))
			kit.Get(ctx, r.rt, url)
		}()
		kit.Get(r.Context(), r.rt, "http://other.test/")
		if got := r.Snapshot()[0].Key; got != "other.test" {
			t.Errorf("the only key is %s", got)
		}
	})
}
