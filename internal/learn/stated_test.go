package learn

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/steady/steady/internal/quota"
)

func TestSendsAreForgottenThoughNoReadingComes(t *testing.T) {
	var e Estimator
	e.Observe(epoch, e.Spend(epoch, 1, false), tokens(5999), Passed, 0)
	old := weak.Make(e.Spend(epoch.Add(time.Second), 1, false).batch)
	for i := range 2 * maxUnsettled {
		e.Spend(epoch.Add(time.Duration(2+i)*time.Second), 1, false)
	}
	if runtime.GC(); old.Value() != nil {
		t.Error("an old send is still held")
	}
	runtime.KeepAlive(&e)
}

func TestASlowAnswerDoesNotMakeTheNextWindowLookLikeABucket(t *testing.T) {
	var f refill
	f.infer(1.2, 10, 0.3, 0.001, 0.5) // of a window that ended at 1
	f.infer(1.3, 20, 0.9, 0.001, 0.2)
	if f.known() > 0 {
		t.Errorf("it infers a refill of %.0f a second", f.known())
	}
}

func TestAResetOutlivesARateThatWasWronglyInferred(t *testing.T) {
	spent := &quota.Reading{Limit: 10, Reset: time.Second, Grain: time.Millisecond}
	var e Estimator
	e.Observe(epoch, e.Spend(epoch, 1, false), spent, Passed, 0)
	e.refill.inferred = 100
	late := e.Spend(epoch.Add(time.Second/2), 1, true)
	now := epoch.Add(2 * time.Second)
	e.Observe(now, late, spent, Refused, 0)
	if wait := e.Wait(now, 1); wait > 2*time.Second {
		t.Errorf("it waits %v for a window of 1s", wait)
	}
}

func TestAStatedQuotaIsUsedInHardCases(t *testing.T) {
	for name, c := range map[string]struct {
		scenario
		want result
	}{
		"a period that is rounded up": {
			scenario{algorithm: "window", dialect: "up", limit: 40, period: 1.2, work: 0.1}, result{0.95, 0.01, 0},
		},
		"the same with slow answers": {
			scenario{algorithm: "window", dialect: "up", limit: 40, period: 1.3, work: 1.5}, result{0.6, 0.05, 0},
		},
		"a period that looks a second shorter": {
			scenario{algorithm: "window", dialect: "date-down", limit: 50, period: 2, work: 0.1, retryAfter: true}, result{0.95, 0.05, 0},
		},
		"a shallow bucket with slow answers": {
			scenario{algorithm: "bucket", dialect: "declared", limit: 3, period: 1, work: 1.3}, result{0.95, 0.01, 0},
		},
		"a sliding window of a few calls": {
			scenario{algorithm: "sliding", dialect: "date-up", limit: 5, period: 1, work: 0.1, retryAfter: true}, result{0.7, 0.05, 0},
		},
		"failures before the limiter": {
			scenario{algorithm: "window", dialect: "up", limit: 40, period: 1, work: 0.3, faults: 0.4}, result{0.95, 0.01, 0},
		},
		"failures behind it": {
			scenario{algorithm: "window", dialect: "up", limit: 40, period: 1.7, work: 0.3, faults: 0.4, faultsCount: true}, result{0.9, 0.03, 0},
		},
		"replicas whose answers outlast the window": {
			scenario{algorithm: "window", dialect: "up", limit: 40, period: 1, work: 1.5, replicas: 2}, result{0.7, 0.2, 0},
		},
		"many replicas": {
			scenario{algorithm: "window", dialect: "up", limit: 20, period: 5, work: 0.02, replicas: 6}, result{0.9, 0.2, 0.7},
		},
		"more replicas than calls": {
			scenario{algorithm: "bucket", dialect: "up", limit: 3, period: 1, work: 0.02, replicas: 7, retryAfter: true}, result{0.9, 0.4, 0},
		},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(3) {
				s := c.scenario
				s.length, s.seed = 200, seed+1
				if got := s.run(); got.goodput < c.want.goodput || got.refused > c.want.refused || got.fairness < c.want.fairness {
					t.Errorf("seed %d: %v, want %v", s.seed, got, c.want)
				}
			}
		})
	}
}
