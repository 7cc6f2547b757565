package llm_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/llm/spend"
	"github.com/steady/steady/transport"
)

// capped is a call that costs at most so many dollars.
func capped(dollars int) string { return fmt.Sprintf(`{"model":"a","max_tokens":%d}`, dollars) }

func budgeted(b llm.Budget) llm.Config {
	return llm.Config{Stack: noRetries, Prices: dollarAToken, Budgets: llm.BudgetConfig{For: func(tenant string) llm.Budget {
		if tenant == "staff" {
			return llm.Budget{}
		}
		return b
	}}}
}

func wantSpent(t *testing.T, stack *llm.Stack, tenant string, day, month llm.Money) {
	t.Helper()
	if got, err := stack.Spent(t.Context(), tenant); err != nil || got != (llm.Budget{Day: day * llm.Dollar, Month: month * llm.Dollar}) {
		t.Errorf("spent %+v, %v; want %d today and %d this month", got, err, day, month)
	}
}

func wantOverBudget(t *testing.T, got testkit.Result, wait time.Duration) {
	t.Helper()
	wantRefusal(t, got, "budget", llm.ErrOverBudget)
	if refusal := new(transport.Refusal); errors.As(got.Err, &refusal) && refusal.RetryAfter != wait {
		t.Errorf("told to wait %v, want %v", refusal.RetryAfter, wait)
	}
}

func TestABudgetHoldsForItsDayAndItsMonth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // it is midnight UTC on 1 January
		cfg := budgeted(llm.Budget{Day: 25 * llm.Dollar, Month: 35 * llm.Dollar})
		cfg.Budgets.Location = time.FixedZone("east", 2*3600)
		stack, script := scripted(cfg, used(1, 9))
		call := func(tenant string) testkit.Result {
			return post(transport.WithTenant(t.Context(), tenant), stack, chatURL, capped(10))
		}
		for _, tenant := range []string{"acme", "acme", "globex", "staff", "staff", "staff", "staff"} {
			call(tenant).Want(t, http.StatusOK, usage(1, 9))
		}
		wantOverBudget(t, call("acme"), 22*time.Hour)
		time.Sleep(22 * time.Hour)
		call("acme").Want(t, http.StatusOK, usage(1, 9))
		wantOverBudget(t, call("acme"), 30*24*time.Hour)
		wantSpent(t, stack, "acme", 10, 30)
		time.Sleep(30 * 24 * time.Hour)
		call("acme").Want(t, http.StatusOK, usage(1, 9))
		if script.Sent() != 9 {
			t.Errorf("sent %d", script.Sent())
		}
	})
}

func TestCallsInFlightHoldWhatTheyMayCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, script := scripted(budgeted(llm.Budget{Day: 10_000 * llm.Dollar}), testkit.After(time.Second, used(1, 9)))
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { post(t.Context(), stack, chatURL, capped(4000)) })
		}
		synctest.Wait()
		wantOverBudget(t, post(t.Context(), stack, chatURL, capped(1)), time.Second)
		if calls.Wait(); script.Sent() != 3 { // the third is likely to fit in the 2,000 that two leave
			t.Errorf("sent %d", script.Sent())
		}
		post(t.Context(), stack, chatURL, capped(1_000_000)).Want(t, http.StatusOK, usage(1, 9))
		wantSpent(t, stack, "", 40, 0)
	})
}

func TestWhatEachEndingTakesFromABudget(t *testing.T) {
	for name, tc := range map[string]struct {
		step  testkit.Step
		spent llm.Money
	}{
		"a 429":           {testkit.Answer(http.StatusTooManyRequests, ""), 0},
		"refused beneath": {testkit.Lost(&transport.Refusal{Err: errors.New("no")}), 0},
		"a lost reply":    {testkit.Lost(errors.New("reset")), 10},
		"a cut stream":    {streaming(part{text: word + word}, part{err: errors.New("reset")}), 2},
	} {
		t.Run(name, func(t *testing.T) {
			stack, _ := scripted(budgeted(llm.Budget{Month: 20 * llm.Dollar}), tc.step, used(1, 0))
			post(t.Context(), stack, chatURL, capped(10))
			wantSpent(t, stack, "", 0, tc.spent)
			post(t.Context(), stack, chatURL, capped(20-int(tc.spent))).Want(t, http.StatusOK, usage(1, 0))
		})
	}
}

func TestATenantOverBudgetGetsAFreeModel(t *testing.T) {
	cfg := budgeted(llm.Budget{Day: llm.Dollar})
	cfg.Models, cfg.Prices = []string{"unpriced", "a", "free"}, map[string]llm.Price{"a": dollarAToken["a"], "free": {}}
	stack, script := scripted(cfg, used(1, 1))
	if post(t.Context(), stack, chatURL, hello); modelsTried(script) != "free" {
		t.Errorf("tried %q", modelsTried(script))
	}
}

func TestSpendingInMemoryIsNotForgottenToMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := budgeted(llm.Budget{Day: 10 * llm.Dollar})
		cfg.Budgets.MaxAccounts = 1
		stack, _ := scripted(cfg, used(1, 9))
		post(t.Context(), stack, chatURL, capped(10))
		other := transport.WithTenant(t.Context(), "other")
		wantRefusal(t, post(other, stack, chatURL, capped(10)), "budget", llm.ErrBudgetUnknown)
		time.Sleep(25 * time.Hour)
		post(other, stack, chatURL, capped(10)).Want(t, http.StatusOK, usage(1, 9))
	})
}

// slowStore has one writer, and takes 100 ms.
type slowStore struct {
	down    atomic.Bool
	updates atomic.Int64
	others  llm.Money // what other processes have reserved
	last    atomic.Pointer[spend.Update]
}

func (s *slowStore) Update(_ context.Context, u spend.Update) (spend.Balance, error) {
	time.Sleep(100 * time.Millisecond)
	if s.updates.Add(1); s.down.Load() {
		return spend.Balance{}, context.DeadlineExceeded
	}
	granted := max(0, min(u.Want, u.Limit-u.Spent-u.Reserved-int64(s.others)))
	u.Reserved += granted
	s.last.Store(&u)
	return spend.Balance{Reserved: int64(s.others), Granted: granted}, nil
}

func (s *slowStore) want(t *testing.T, spent, reserved llm.Money) {
	t.Helper()
	if u := s.last.Load(); llm.Money(u.Spent) != spent*llm.Dollar || llm.Money(u.Reserved) != reserved*llm.Dollar {
		t.Errorf("the store has %+v, want %d spent and %d reserved", u, spent, reserved)
	}
}

func stored(dollars llm.Money) (llm.Config, *slowStore) {
	cfg, store := budgeted(llm.Budget{Day: dollars * llm.Dollar}), new(slowStore)
	cfg.Budgets.Store = store
	return cfg, store
}

func TestABurstSharesItsExchangesWithTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, store := stored(5005)
		stack, script := scripted(cfg, testkit.After(time.Minute, used(1, 9)))
		var calls sync.WaitGroup
		for range 1000 {
			calls.Go(func() { post(t.Context(), stack, chatURL, capped(10)) })
		}
		time.Sleep(time.Second)
		if store.want(t, 0, 5000); script.Sent() != 500 || store.updates.Load() > 4 {
			t.Errorf("sent %d after %d updates", script.Sent(), store.updates.Load())
		}
		before := store.updates.Load()
		if time.Sleep(25 * time.Second); store.updates.Load() != before+2 {
			t.Errorf("a lease of 30 s was renewed %d times in 25 s", store.updates.Load()-before)
		}
		calls.Wait()
		store.want(t, 5000, 0)
	})
}

func TestACallerWhoLeavesDuringAReservationHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, store := stored(100)
		stack, script := scripted(cfg, used(1, 9))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		got := post(ctx, stack, chatURL, capped(10))
		if !errors.Is(got.Err, context.DeadlineExceeded) || got.Took != time.Millisecond || script.Sent() != 0 || transport.OutcomeOf(nil, got.Err).MayHaveRun {
			t.Errorf("got %+v", got)
		}
		time.Sleep(time.Second)
		store.want(t, 0, 0)
	})
}

func TestWhatIsSpentInAnOutageReachesTheStoreAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, store := stored(30)
		stack, _ := scripted(cfg, used(1, 9))
		events := new(testkit.Events)
		ctx := transport.WithObservers(t.Context(), events)
		store.down.Store(true)
		post(ctx, stack, chatURL, capped(10)).Want(t, http.StatusOK, usage(1, 9))
		if got := post(ctx, stack, chatURL, capped(10)); got.Err != nil || got.Took != 0 {
			t.Errorf("a call waited for a store that is known to be down: %+v", got)
		}
		wantRefusal(t, post(ctx, stack, chatURL, capped(11)), "budget", llm.ErrOverBudget)
		store.down.Store(false)
		time.Sleep(time.Minute)
		store.want(t, 20, 0)
		post(ctx, stack, chatURL, capped(10))
		if len(events.Of(transport.EventStoreDown)) != 1 || len(events.Of(transport.EventStoreUp)) != 1 {
			t.Errorf("down %+v, up %+v", events.Of(transport.EventStoreDown), events.Of(transport.EventStoreUp))
		}
	})
}

func TestAnothersReservationExpiresInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, store := stored(30)
		store.others = 30 * llm.Dollar
		stack, _ := scripted(cfg, used(1, 9))
		wantOverBudget(t, post(t.Context(), stack, chatURL, capped(10)), time.Second)
		store.down.Store(true)
		wantOverBudget(t, post(t.Context(), stack, chatURL, capped(10)), time.Second)
		time.Sleep(31 * time.Second)
		post(t.Context(), stack, chatURL, capped(10)).Want(t, http.StatusOK, usage(1, 9))
	})
}

func TestRefuseInOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, store := stored(30)
		cfg.Budgets.RefuseInOutage = true
		stack, _ := scripted(cfg, used(1, 9))
		store.down.Store(true)
		got := post(t.Context(), stack, chatURL, capped(10))
		if wantRefusal(t, got, "budget", llm.ErrBudgetUnknown); errors.Is(got.Err, context.DeadlineExceeded) {
			t.Error("the store's timeout passes for the caller's")
		}
		post(transport.WithTenant(t.Context(), "staff"), stack, chatURL, capped(10)).Want(t, http.StatusOK, usage(1, 9))
		store.down.Store(false)
		time.Sleep(time.Second)
		post(t.Context(), stack, chatURL, capped(10)).Want(t, http.StatusOK, usage(1, 9))
	})
}
