package admit

import (
	"hash/maphash"
	"math"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/transport"
)

const (
	maxEndpoints = 1024
	// keptSamples makes the slowest of them about the 97th percentile.
	keptSamples = 32
	// An endpoint with fewer than enoughSamples goes by its family's, or else by its host's.
	enoughSamples = 3
)

// durations is the one estimate of how long calls take, to the end of their bodies. The lock guards it.
type durations map[uint64]*samples

// durationKey names a call's endpoint, its method and family, and its host and scope. Where ids are words, each
// call is an endpoint of its own, and only the family tells it from the host's slow calls.
type durationKey struct{ endpoint, family, host uint64 }

func durationKeyOf(req *http.Request) durationKey {
	host := maphash.String(seed, req.URL.Host)*31 + maphash.String(seed, transport.Scope(req.Context()))
	id := endpoint.Of(req.Method, req.URL.Path)
	return durationKey{host*31 + id.Route, (host*31+id.Family)*31 + maphash.String(seed, req.Method), host}
}

// within names the calls of an endpoint or a family that have about the same budget, to an eighth of an octave. A program gives its
// streams and its quick calls different timeouts, even where they share a path.
func within(group uint64, budget time.Duration) uint64 {
	return group*31 + uint64(int64(math.Round(8*math.Log2(max(budget, time.Millisecond).Seconds()))))
}

func (k durationKey) all(budget time.Duration) [4]uint64 {
	return [...]uint64{within(k.endpoint, budget), k.endpoint, k.family, k.host}
}

func (d durations) add(key durationKey, took, budget time.Duration) {
	for _, k := range key.all(budget) {
		d.samplesOf(k).add(took)
	}
}

// addTimeout hears of a call that had budget in all, and timed out after it had run for took. That is only a lower
// bound, so twice as much stands in for it, and only where that raises the reserve. Otherwise an outage, or a backlog
// that was sent too late, would push out every real duration.
func (d durations) addTimeout(key durationKey, took, budget time.Duration) {
	for _, k := range key.all(budget) {
		s := d.samplesOf(k)
		if reserve, _ := s.reserve(budget); reserve < 2*took && 2*took < budget {
			s.add(2 * took)
		}
	}
}

func (d durations) samplesOf(k uint64) *samples {
	s := d[k]
	if s == nil {
		for victim := range d { // a random one; a busy endpoint is soon timed again
			if len(d) < maxEndpoints {
				break
			}
			delete(d, victim)
		}
		s = new(samples)
		d[k] = s
	}
	return s
}

// reserve is the time to leave for a call that has budget in all, or zero if nothing is known.
func (d durations) reserve(key durationKey, budget time.Duration) time.Duration {
	own := d[within(key.endpoint, budget)]
	if own == nil || own.added < enoughSamples {
		own = d[key.endpoint]
	}
	switch reserve, fits := own.reserve(budget); {
	case own != nil && !fits:
		return budget / 2 // none has been quick enough even when sent at once, so it has little to gain by waiting
	case own != nil && own.added >= enoughSamples:
		return reserve
	}
	like := d[key.family]
	if like == nil || like.added < enoughSamples {
		like = d[key.host]
	}
	reserve, _ := like.reserve(budget)
	return reserve
}

// samples are the latest durations of one endpoint.
type samples struct {
	ring   [keptSamples]time.Duration
	added  uint64
	sorted []time.Duration // empty if it is out of date
	begun  time.Time       // see [durations.begin]
}

func (s *samples) add(took time.Duration) {
	s.ring[s.added%keptSamples] = took
	s.added++
	s.sorted = s.sorted[:0]
}

func (s *samples) inOrder() []time.Duration {
	if len(s.sorted) == 0 {
		s.sorted = append(s.sorted, s.ring[:min(s.added, keptSamples)]...)
		slices.Sort(s.sorted)
	}
	return s.sorted
}

// reserve is the slowest recent call that would have fitted in budget. Longer ones, such as a watch on the
// same path, say nothing about waiting: they would not have finished if sent at once. A rare slow answer
// must not forbid all waiting, so the reserve goes at most half-way from the median to the budget.
func (s *samples) reserve(budget time.Duration) (reserve time.Duration, fits bool) {
	if s == nil {
		return 0, false
	}
	fit, _ := slices.BinarySearch(s.inOrder(), budget)
	if fit == 0 {
		return 0, false
	}
	median := s.sorted[fit/2]
	return min(s.sorted[fit-1], median+(budget-median)/2), true
}
