package differential

import (
	"math"
	"net/http"
	"slices"
	"testing"
	"time"
)

func TestHardKindsAreNoWorse(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	const sec, forever = time.Second, math.MaxInt64
	named := func(name string) fault {
		return faults[slices.IndexFunc(faults, func(f fault) bool { return f.name == name })]
	}
	reads := func(path string, rate float64, deadline time.Duration) group {
		return group{method: http.MethodGet, path: path, rate: rate, work: sec / 20, deadline: deadline}
	}
	for name, s := range map[string]scenario{
		"failures during a run of 429s are not taken for a rate": {
			groups: []group{reads("/items/{id}", 30, 0), reads("/items/7", 40, sec)},
			troubles: []trouble{
				{group: 0, to: forever, fault: named("500"), share: 0.8},
				{group: everyone, from: 4 * sec, to: 8 * sec, fault: named("a bare 429"), share: 1},
			},
		},
		"random refusals among random failures are not a limit": {
			groups: []group{reads("/items", 50, 5*sec)},
			troubles: []trouble{
				{group: everyone, to: forever, fault: named("503"), share: 0.3},
				{group: everyone, to: forever, fault: named("500"), share: 0.45},
			},
		},
		"a window that long streams spend at once is not a cap": {
			groups:   []group{{method: http.MethodGet, path: "/items/{id}", rate: 38, work: sec / 2, stream: 12 * sec, deadline: 21 * sec}},
			troubles: []trouble{{group: everyone, to: forever, quota: 11.5, window: 2300 * time.Millisecond, dialect: dialects[0]}},
		},
		"the rounding of a short window's pause is made up for": {
			groups:   []group{reads("/items/{id}", 90, 3*sec)},
			troubles: []trouble{{group: everyone, to: forever, quota: 80, window: 1500 * time.Millisecond, dialect: dialects[1]}},
		},
		"a busy id that was refused once leaves the pause of the others": {
			groups: []group{reads("/items/{id}", 4, 5*sec), reads("/items/7", 60, 12*sec)},
			troubles: []trouble{
				{group: 0, to: forever, fault: named("429 with Retry-After: 10"), share: 1},
				{group: 1, from: 0, to: 3 * sec, fault: named("503 with Retry-After: 2"), share: 1},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s.length, s.replicas = 2*time.Minute, 1
			if _, worst := s.compare(t, defaultStack); worst.isWorse() {
				t.Errorf("steady completed %v", worst)
			}
		})
	}
}
