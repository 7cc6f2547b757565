package pool

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// fitness is how well a member suits one call, best first.
type fitness int

const (
	fit       fitness = iota
	secondary         // it has failed this call before, or is being eased in: for when the fit are full
	suspect           // it is set aside on the pool's own judgement: for when there is no other, full or not
	unfit
)

// fitnessOf needs the lock, as does everything in this file.
func (c *call) fitnessOf(m *member, now time.Time) fitness {
	switch {
	case len(c.skipped) >= maxSkipped, slices.Contains(c.skipped, m.health):
		return unfit
	case m.isAsideFor(c.scope) && now.Before(m.until):
		if m.reason.isCertain() {
			return unfit
		}
		return suspect
	case slices.Contains(c.history.failed, m.health), m.isActive() && m.warmth(now) < c.luck:
		return secondary
	}
	return fit
}

// choose returns a member that is not known to be full, or nil.
func (v *visit) choose(now time.Time) *member {
	if v.call.isBound() {
		home, err := v.call.home(now)
		if err == nil && v.findsHung(home, now) {
			home, err = v.call.home(now) // a new key has a second choice
		}
		if err != nil || v.isFull(home, now) {
			return nil
		}
		return home
	}
	s := v.pool.set.Load()
	var m *member
	if v.call.affinity != 0 {
		m = s.highest(v.call.affinity, func(m *member) bool { return v.isOpen(m, now, fit) })
	} else {
		m = v.bestOfSample(s, now)
	}
	for level := fit; m == nil && level < unfit; level++ {
		if level == suspect && v.call.hasMember(now, secondary) {
			break
		}
		m = v.bestOfScan(s, now, level)
	}
	return m
}

func (v *visit) isOpen(m *member, now time.Time, level fitness) bool {
	if v.isFull(m, now) {
		return false
	}
	v.findsHung(m, now)
	return v.call.fitnessOf(m, now) <= level
}

// findsHung sets m aside if it is hung. No event marks that, so each choice has to look.
func (v *visit) findsHung(m *member, now time.Time) bool {
	return !m.isAsideFor(v.call.scope) && m.isHung(now, &v.pool.peers) && v.setAside(m, now, hung, 0)
}

func (c *call) hasMember(now time.Time, level fitness) bool {
	return slices.ContainsFunc(c.pool.set.Load().members, func(m *member) bool { return c.fitnessOf(m, now) <= level })
}

// mayUse reports whether m, which was chosen earlier, could still be chosen.
func (c *call) mayUse(m *member, now time.Time) bool {
	if c.isBound() {
		home, _ := c.home(now)
		return m == home
	}
	f := c.fitnessOf(m, now)
	return f <= secondary || f == suspect && !c.hasMember(now, secondary)
}

// choices is how many members are compared. With two, a pair of slow members in five would get a tenth of the calls.
const choices = 3

// bestOfSample compares members drawn at random by weight. It returns nil if too few of them are open.
func (v *visit) bestOfSample(s *set, now time.Time) *member {
	drawn, want := make([]*member, 0, choices), min(choices, len(s.members))
	for draws := 0; draws < 4*choices && len(drawn) < want; draws++ {
		if m := s.members[s.draw()]; !slices.Contains(drawn, m) && v.isOpen(m, now, fit) {
			drawn = append(drawn, m)
		}
	}
	if len(drawn) == 0 {
		return nil
	}
	return v.best(s, now, v.fill(s, now, fit, drawn))
}

func (v *visit) bestOfScan(s *set, now time.Time, level fitness) *member {
	return v.best(s, now, v.fill(s, now, level, make([]*member, 0, choices)))
}

// fill adds open members to drawn, in order from a random place, until there are enough or no more.
func (v *visit) fill(s *set, now time.Time, level fitness, drawn []*member) []*member {
	n := len(s.members)
	for i, start := 0, rand.N(n); i < n && len(drawn) < choices; i++ {
		if m := s.members[(start+i)%n]; !slices.Contains(drawn, m) && v.isOpen(m, now, level) {
			drawn = append(drawn, m)
		}
	}
	return drawn
}

func (s *set) draw() int {
	i, _ := slices.BinarySearch(s.cumulative, rand.Float64()*s.cumulative[len(s.cumulative)-1])
	return i
}

// best returns the member with the least delay × (1 + calls in flight / weight). The first drawn wins a tie,
// and delays that are close count as equal, so that an idle pool follows its weights.
func (v *visit) best(s *set, now time.Time, drawn []*member) (best *member) {
	const noise = 1.5
	var bestDelay, bestLoad float64
	for _, m := range drawn {
		if m.isAsideFor(v.call.scope) && !now.Before(m.until) {
			return m // its probe is due
		}
		delay, load := m.delay(now, &v.pool.peers, len(s.members)), 1+float64(m.inFlight)/(m.weight*m.warmth(now))
		ratio := delay / bestDelay
		if 1/noise < ratio && ratio < noise {
			ratio = 1
		}
		if best == nil || ratio*load < bestLoad {
			best, bestDelay, bestLoad = m, delay, load
		}
	}
	return best
}

// highest is weighted rendezvous hashing: of the members that pass, it returns the one with the least
// -ln(hash of key and name) / weight. Adding or removing a member moves only that member's keys.
func (s *set) highest(key uint64, passes func(*member) bool) (best *member) {
	least, below := math.Inf(1), 0.0
	for i, hash := range s.hashes {
		u, weight := unit(key^hash), s.cumulative[i]-below
		below = s.cumulative[i]
		if 1-u > least*weight { // -ln(u) is more still, so most logarithms are spared
			continue
		}
		if score := -math.Log(u) / weight; score < least && passes(s.members[i]) {
			best, least = s.members[i], score
		}
	}
	return best
}

// unit spreads x evenly over (0, 1], with SplitMix64's finalizer.
func unit(x uint64) float64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return float64(int64((x^x>>31)>>11)+1) / (1 << 53)
}
