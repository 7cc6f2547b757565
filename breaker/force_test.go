package breaker_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func (r rig) force(key, state string) {
	r.Helper()
	if err := r.Force(key, state); err != nil {
		r.Fatal(err)
	}
}

func TestForcedOpenRefusesUntilReleased(t *testing.T) {
	run(t, breaker.Config{MaxKeys: 2}, func(r rig) {
		events := new(kit.Events)
		ctx := transport.WithObservers(r.Context(), events)
		r.call(1, ok)
		r.force("PROVIDER.test", breaker.Open)
		time.Sleep(24 * time.Hour)
		for _, scope := range []string{"", "model"} {
			if err := kit.Get(transport.WithScope(ctx, scope), r.rt, url).Err; !errors.Is(err, breaker.ErrOpen) {
				r.Errorf("scope %q: error %v, want ErrOpen", scope, err)
			}
		}
		r.Release("provider.test")
		kit.Get(ctx, r.rt, url).Want(r, 200, "ok")
		if got, want := events.Reasons(transport.EventBreaker), []string{"open", "closed"}; !slices.Equal(got, want) {
			r.Errorf("events %q, want %q", got, want)
		}
	})
}

func TestAForcedKeyNeedsNoCallAndOutlivesEviction(t *testing.T) {
	run(t, breaker.Config{MaxKeys: 1}, func(r rig) {
		r.force("provider.test/model", breaker.Open)
		if s := r.Snapshot(); len(s) != 1 || s[0].Breaker != breaker.Open || s[0].Source != "forced" {
			r.Errorf("states %+v, want the forced key", s)
		}
		for _, others := range []kit.Step{ok, down} { // a host that has failed keeps the only place
			r.server.Then(others)
			for range 2 {
				if err := kit.Get(transport.WithScope(r.Context(), "model"), r.rt, url).Err; !errors.Is(err, breaker.ErrOpen) {
					r.Errorf("error %v, want ErrOpen", err)
				}
				if err := kit.Get(r.Context(), r.rt, url).Err; err != nil {
					r.Errorf("another scope: %v", err)
				}
			}
		}
	})
}

func TestForcingDecidesForHeldCalls(t *testing.T) {
	for state, want := range map[string]error{breaker.Open: breaker.ErrOpen, breaker.Closed: nil} {
		run(t, breaker.Config{}, func(r rig) {
			r.call(20, down)
			held := make(chan kit.Result)
			go func() { held <- kit.Get(r.Context(), r.rt, url) }()
			synctest.Wait()
			r.force("provider.test", state)
			if got := <-held; !errors.Is(got.Err, want) || got.Took > 0 {
				r.Errorf("forced %s: %+v, want error %v at once", state, got, want)
			}
		})
	}
}

func TestForcedClosedPassesEveryCall(t *testing.T) {
	for _, cfg := range []breaker.Config{{}, {ConsecutiveFailures: 20}} {
		run(t, cfg, func(r rig) {
			r.force("provider.test", breaker.Closed)
			if r.call(100, down); r.server.Sent() != 100 {
				r.Errorf("%d of 100 calls were sent", r.server.Sent())
			}
			r.Release("provider.test")
			r.call(19, down)
			r.wantState(breaker.Closed)
			r.call(1, down)
			r.wantState(breaker.Open)
		})
	}
}

func TestWhatCannotBeForced(t *testing.T) {
	full := breaker.New(breaker.Config{})
	for i := range 1024 {
		if err := full.Force(fmt.Sprint(i), breaker.Open); err != nil {
			t.Fatal(err)
		}
	}
	for name, err := range map[string]error{
		"half-open":        breaker.New(breaker.Config{}).Force("a", breaker.HalfOpen),
		"a disabled layer": breaker.New(breaker.Config{Disabled: true}).Force("a", breaker.Open),
		"one key too many": full.Force("a", breaker.Open),
	} {
		if err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
