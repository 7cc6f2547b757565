package modelcheck

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
)

var seeds = flag.Uint64("seeds", 100, "how many seeds to run")

func scenarioOf(seed uint64) scenario {
	r := rand.New(rand.NewPCG(seed, 0))
	s := scenario{
		faultRate: []float64{0.05, 0.2, 0.4}[r.IntN(3)], crashes: r.IntN(4), partitions: r.IntN(5),
		honoursKeys: r.IntN(4) == 0, fromContent: r.IntN(4) == 0, queues: r.IntN(2) == 0,
	}
	switch r.IntN(5) { // two of the cases in which docs/writes.md allows a second effect
	case 0:
		s.dataLosses = 1 + r.IntN(3)
	case 1:
		s.outage = idem.LocalOnly
	}
	return s
}

func inBubble(t *testing.T, seed uint64, s scenario) (w *world) {
	synctest.Test(t, func(*testing.T) { w = run(seed, s) })
	return w
}

func TestNoWriteTakesEffectTwiceAndNoCallerIsMisled(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	met, ran, calls, placed := map[string]int{}, uint64(0), 0, 0
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := inBubble(t, seed, scenarioOf(seed))
			for order := range orders {
				if broken := w.violations(order); len(broken) > 0 {
					t.Errorf("%+v\n%s\n%s\ndata was lost at %v", w.scenario, strings.Join(broken, "\n"), strings.Join(w.history[order], "\n"), w.losses)
				}
				placed += min(1, len(w.effective(order)))
			}
			for fault, n := range w.met {
				met[fault] += n
			}
			ran, calls = ran+1, calls+len(w.calls)
		})
	}
	t.Logf("%d calls placed %d of %d orders, through %v", calls, placed, ran*orders, met)
	if ran < 100 {
		return
	}
	for _, fault := range slices.Concat(refusals, mishaps, []string{"crash", "partition", "data loss", "command late", "connection refused", "cancel"}) {
		if met[fault] == 0 {
			t.Errorf("no seed met the fault %q", fault)
		}
	}
}

// A stack that sent nothing would keep every promise of safety.
func TestWithNoFaultsEveryOrderIsPlacedAndAnswered(t *testing.T) {
	for seed := range uint64(5) {
		w := inBubble(t, seed, scenario{})
		for _, c := range w.calls {
			if placed := w.effective(c.order); len(placed) != 1 || (c.body == receiptFor(c)) != (c.account == placed[0].account) {
				t.Fatalf("seed %d:\n%s", seed, strings.Join(w.history[c.order], "\n"))
			}
		}
	}
}

func TestTheCheckFailsAPlainClient(t *testing.T) {
	w := inBubble(t, 0, scenario{plain: true})
	for order := range orders {
		if len(w.violations(order)) == 0 {
			t.Errorf("order %d passed:\n%s", order, strings.Join(w.history[order], "\n"))
		}
	}
}

// effective lists a call once for each effect that it had.
func (w *world) effective(order int) (calls []*call) {
	for _, c := range w.calls {
		if c.order == order {
			calls = append(calls, slices.Repeat([]*call{c}, len(c.effects))...)
		}
	}
	return calls
}

func (w *world) violations(order int) (broken []string) {
	effective := w.effective(order)
	for i, a := range effective {
		for _, b := range effective[:i] {
			if !w.mayBothRun(a, b) {
				broken = append(broken, fmt.Sprintf("calls %d and %d both took effect", b.id, a.id))
			}
		}
	}
	for _, c := range w.calls {
		if c.order != order || c.crashed {
			continue
		}
		if !c.outcome.MayHaveRun && len(c.effects) > 0 {
			broken = append(broken, fmt.Sprintf("call %d took effect, and was told that it had not", c.id))
		}
		for _, earlier := range effective {
			if !c.outcome.MayHaveRun && earlier.effects[0].Before(c.began) && !w.couldNotKnow(c, earlier) {
				broken = append(broken, fmt.Sprintf("call %d was told that nothing had run, after call %d took effect", c.id, earlier.id))
			}
		}
		if c.err == nil && c.status == http.StatusOK && (c.body != receiptFor(c) || !slices.ContainsFunc(effective, func(e *call) bool { return e.account == c.account })) {
			broken = append(broken, fmt.Sprintf("call %d got the false answer %q", c.id, c.body))
		}
	}
	return broken
}

// mayBothRun has the exceptions of docs/writes.md. None of them covers a call that saw the other running.
func (w *world) mayBothRun(a, b *call) bool {
	if a == b || w.honoursKeys || slices.Contains(a.saw, b) || slices.Contains(b.saw, a) {
		return false
	}
	return w.storeCouldNotSay(a, b)
}

// couldNotKnow has the cases in which docs/writes.md lets an outcome speak for its own call alone.
func (w *world) couldNotKnow(c, earlier *call) bool {
	if slices.Contains(c.saw, earlier) {
		return false
	}
	stopped := errors.Is(c.err, idem.ErrStoreDown) || errors.Is(c.err, context.Canceled) || errors.Is(c.err, context.DeadlineExceeded)
	return stopped && !c.readStore || w.storeCouldNotSay(c, earlier)
}

func (w *world) storeCouldNotSay(a, b *call) bool {
	if w.outage == idem.LocalOnly {
		return a.process != b.process
	}
	first := slices.MinFunc([]time.Time{a.began, b.began}, time.Time.Compare)
	last := slices.MaxFunc([]time.Time{a.ended, b.ended}, time.Time.Compare)
	return slices.ContainsFunc(w.losses, func(lost time.Time) bool { return !lost.Before(first) && !lost.After(last) })
}
