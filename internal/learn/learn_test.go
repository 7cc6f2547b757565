package learn

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/quota"
)

func TestLimitsAreUsedAndSeldomRefuse(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, c := range []struct {
		scenario
		want result
	}{
		{scenario{algorithm: "bucket", dialect: "declared"}, result{0.99, 0.005, 0}},
		{scenario{algorithm: "bucket", dialect: "no-reset"}, result{0.95, 0.02, 0}},
		{scenario{algorithm: "window", dialect: "up"}, result{0.95, 0.02, 0}},
		{scenario{algorithm: "window", dialect: "date-down"}, result{0.95, 0.02, 0}},
		{scenario{algorithm: "window", dialect: "down"}, result{0.9, 0.03, 0}},
		{scenario{algorithm: "opening", dialect: "date-up"}, result{0.9, 0.02, 0}},
		{scenario{algorithm: "sliding", dialect: "date-up"}, result{0.85, 0.02, 0}},
		{scenario{algorithm: "log", dialect: "up"}, result{0.95, 0.02, 0}},
		{scenario{algorithm: "bucket", dialect: "declared", replicas: 4}, result{0.95, 0.05, 0.7}},
		{scenario{algorithm: "window", dialect: "up", replicas: 4}, result{0.9, 0.1, 0.7}},

		{scenario{algorithm: "bucket"}, result{0.98, 0.03, 0}},
		{scenario{algorithm: "bucket", retryAfter: true}, result{0.97, 0.03, 0}},
		{scenario{algorithm: "bucket", ambiguous: true}, result{0.97, 0.08, 0}},
		{scenario{algorithm: "bucket", chance: 0.02}, result{0.85, 0.1, 0}},
		{scenario{algorithm: "bucket", replicas: 4}, result{0.95, 0.1, 0.6}},
		{scenario{algorithm: "leaky"}, result{0.8, 0.03, 0}},
		{scenario{algorithm: "window"}, result{0.95, 0.12, 0}},
		{scenario{algorithm: "counting"}, result{0.85, 0.06, 0}},
	} {
		for _, size := range []struct{ limit, period float64 }{{40, 1}, {100, 5}} {
			s := c.scenario
			s.limit, s.period, s.work, s.length = size.limit, size.period, 0.1, 100
			if got := s.mean(); got.goodput < c.want.goodput || got.refused > c.want.refused || got.fairness < c.want.fairness {
				t.Errorf("%+v: %v, want %v", s, got, c.want)
			}
		}
	}
}

// mean plays several seeds, since one play turns on where its last cycle happens to end.
func (s scenario) mean() (mean result) {
	const seeds = 6
	for s.seed = 1; s.seed <= seeds; s.seed++ {
		r := s.run()
		mean = result{mean.goodput + r.goodput/seeds, mean.refused + r.refused/seeds, mean.fairness + r.fairness/seeds}
	}
	return mean
}

func TestAQuotaIsUsedWhenAnswersOutlastItsPeriod(t *testing.T) {
	for _, s := range []scenario{
		{algorithm: "bucket", dialect: "up"},
		{algorithm: "bucket", dialect: "no-reset"},
		{algorithm: "window", dialect: "up"},
		{algorithm: "window", dialect: "date-down"},
		{algorithm: "log", dialect: "up"},
	} {
		for _, size := range []struct{ limit, work float64 }{{2, 1}, {5, 3}, {40, 2}} {
			s.limit, s.period, s.work, s.length, s.seed = size.limit, 1, size.work, 100, 1
			if got := s.run(); got.goodput < 0.9 || got.refused > 0.05 {
				t.Errorf("%+v: %v", s, got)
			}
		}
	}
}

func TestACapIsToldFromARate(t *testing.T) {
	for _, size := range []float64{1, 4, 10} {
		s := scenario{algorithm: "cap", limit: size, period: 1, work: 0.5, length: 3000 / size, seed: 1}
		if got := s.run(); got.goodput < 0.93 || got.refused > 0.04 {
			t.Errorf("a cap of %g: %v", size, got)
		}
	}
}

func TestNoReadingsHoldACallForLongerThanAProbeTakes(t *testing.T) {
	counts := []float64{0, 0, 1, 2, 100, 1e6, 1e15}
	resets := []time.Duration{quota.NoReset, 0, time.Millisecond, time.Second, time.Hour, 300 * 24 * time.Hour}
	for seed := range uint64(500) {
		random, now := rand.New(rand.NewPCG(seed, 1)), time.Unix(1e9, 0)
		c := Count{Weighted: seed%2 == 0}
		for call := range 40 {
			began := now
			for wait := c.Wait(now, c.Cost(1)); wait > 0; wait = c.Wait(now, c.Cost(1)) {
				if now = now.Add(max(wait, time.Millisecond)); now.Sub(began).Seconds() > probeAfter+1 {
					t.Fatalf("seed %d: call %d is still held after %v", seed, call, now.Sub(began))
				}
			}
			mark := c.Spend(now, 1, now != began)
			now = now.Add(time.Duration(random.Int64N(int64(time.Second))))
			r, _ := quota.Reading{
				Limit: counts[random.IntN(len(counts))], Remaining: counts[random.IntN(len(counts))],
				Reset: resets[random.IntN(len(resets))], Grain: time.Second, Shape: quota.Shape(random.IntN(2)),
			}.Sound()
			if Usable(r) {
				c.Observe(now, mark, &r, Outcome(random.IntN(3)), time.Duration(random.IntN(2))*time.Hour)
			}
			if level := c.Level(now); math.IsNaN(level) {
				t.Fatalf("seed %d: the level is %g after call %d", seed, level, call)
			}
		}
	}
}

func TestBlameWidensToNewIDsAndClearsOneThatAlwaysPasses(t *testing.T) {
	const healthy, unseen = 100, 200
	var b Blame
	for id := range widenAt {
		if b.Covers(item(unseen)) {
			t.Fatalf("every id is covered after %d refusals", id)
		}
		if b.Refuse(item(id), false); !b.Covers(item(id)) {
			t.Fatalf("id %d is not covered after its own refusal", id)
		}
	}
	for range 2 * widenAt {
		b.Pass(item(healthy))
	}
	if b.Covers(item(healthy)) || !b.Covers(item(unseen)) {
		t.Error("want every id covered but the one that keeps passing")
	}
	if b.Refuse(item(healthy), false); !b.Covers(item(healthy)) {
		t.Error("an id stays cleared after it is refused")
	}
}

// Calls that have deadlines get few turns in a queue that others fill, so a healthy id can be a minority.
func TestBlameClearsAnIDThatIsAMinorityOfThePasses(t *testing.T) {
	const healthy = 1000
	var b Blame
	for id := range widenAt {
		b.Refuse(item(id), false)
	}
	for id := range 3 * widenAt {
		if b.Pass(item(100 + id)); id%3 == 0 {
			b.Pass(item(healthy))
		}
	}
	if b.Covers(item(healthy)) || !b.Covers(item(100)) {
		t.Error("want every id covered but the one that keeps passing")
	}
}

func item(id int) *endpoint.Traits {
	traits := endpoint.TraitsOf(httptest.NewRequestWithContext(context.Background(), http.MethodGet, fmt.Sprint("http://api.test/items/", id), nil))
	return &traits
}
