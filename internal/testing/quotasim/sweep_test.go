package quotasim

import (
	"flag"
	"testing"
)

var (
	sweepSeeds = flag.Uint64("seeds", 0, "how many worlds of each kind TestSweep plays")
	sweepFrom  = flag.Uint64("from", 1, "the first seed of TestSweep")
)

// The quotas of a sweep, in calls a second.
const slowest, fastest = 3, 300

func (k *kind) isMetBy(o outcome) bool {
	return o.goodput >= k.goodput && o.refused <= k.refused && o.fairness >= k.fairness
}

// TestSweep is for judging a change to an estimator. It names each world that misses a bar.
//
//	go test ./internal/testing/quotasim -run Sweep -v -seeds 40
func TestSweep(t *testing.T) {
	if *sweepSeeds == 0 {
		t.Skip("a long search: give it -seeds")
	}
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			for seed := *sweepFrom; seed < *sweepFrom+*sweepSeeds; seed++ {
				w := k.draw(seed, slowest, fastest)
				if o := w.play(t); k.isMetBy(o) {
					t.Logf("met %s %d: %v: %v", k.name, seed, o, w)
				} else {
					t.Errorf("MISSED %s %d: %v: %v", k.name, seed, o, w)
				}
			}
		})
	}
}
