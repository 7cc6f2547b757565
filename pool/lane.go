package pool

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/steady/steady/internal/admit"
)

// lane is where the calls that need the same limits of each member wait, in the scheduler's order. A pool
// mostly has one, or one for each model. Calls for an endpoint with a quota of its own get another, so that
// they hold up nobody else. The lock guards it.
//
// Only the first waiter looks for a member. What it finds to be full is noted here, so that the next
// waiter asks only the members that may have freed.
type lane struct {
	id    laneID
	queue admit.Queue
	users int
	full  []fullness // by the member's index; nil until one is found to be full
}

// laneID is a hash of a scope and of the queues that a call needs at the set's references.
type laneID uint64

var seed = maphash.MakeSeed()

// fullness says that a member has no room for a call of this cost or more, until a time or until the limit
// that blocked it is woken.
type fullness struct {
	watch          admit.Watch
	cost           float64
	until, certain time.Time
}

func (l *lane) note(s *set, m *member, now time.Time, cost float64, room admit.Room) {
	if l.full == nil {
		l.full = make([]fullness, len(s.members))
	}
	f := &l.full[m.index]
	f.cost, f.until, f.certain = cost, now.Add(min(room.Wait, time.Hour)), now.Add(room.Certain)
	f.watch.Start(room.Blocker.Queue, &l.queue)
}

// fullnessOf returns nil if nothing is known that holds for a call of this cost. l may be nil.
func (l *lane) fullnessOf(m *member, cost float64) *fullness {
	if l == nil || l.full == nil || cost < l.full[m.index].cost {
		return nil
	}
	return &l.full[m.index]
}

func (f *fullness) holds(now time.Time) bool {
	return f != nil && f.watch.Active() && now.Before(f.until)
}

func (l *lane) forget() {
	for i := range l.full {
		l.full[i].watch.Stop()
	}
	l.full = nil
}

func (p *Pool) wakeLanes() {
	for _, l := range p.lanes {
		l.queue.Wake()
	}
}

func (v *visit) enterLane(id laneID) {
	if v.lane != nil && v.lane.id == id {
		return
	}
	v.leaveLane()
	p := v.pool
	if v.lane = p.lanes[id]; v.lane == nil {
		v.lane = &lane{id: id, queue: admit.Queue{Layer: &p.layer, Key: p.key()}}
		p.lanes[id] = v.lane
	}
	v.lane.users++
}

func (v *visit) leaveLane() {
	if l := v.lane; l != nil {
		if l.users--; l.users == 0 {
			l.forget()
			delete(v.pool.lanes, l.id)
		}
		v.lane = nil
	}
}

// laneNeeds sorts what the attempt needs at the two references. A limit that both have is the whole pool's,
// such as a tenant's rate: the attempt waits in that limit's own queue, with no member chosen. The other
// limits name its lane.
func (v *visit) laneNeeds(dst []admit.Need) []admit.Need {
	var needs [2][]admit.Need
	for i, reference := range v.references {
		needs[i], _ = reference.Needs() // a refusal is that member's alone
	}
	id := maphash.String(seed, v.call.scope)
	v.shared, v.cost = v.shared[:0], 0
	for i := range needs {
		cost := 0.0
		for _, n := range needs[i] {
			switch {
			case !slices.ContainsFunc(needs[1-i], func(other admit.Need) bool { return other.Queue == n.Queue }):
				if id += maphash.Comparable(seed, n.Queue); n.Priced {
					cost += n.Cost
				}
			case i == 0:
				v.shared = append(v.shared, n.Queue)
				dst = append(dst, admit.Need{Queue: n.Queue, Constraint: sharedLimit{n.Constraint}, Cost: n.Cost, Priced: n.Priced})
			}
		}
		v.cost = max(v.cost, cost)
	}
	v.enterLane(laneID(id))
	if v.cost == 0 {
		return append(dst, admit.Need{Queue: &v.lane.queue, Constraint: v, Cost: 1})
	}
	return append(dst, admit.Need{Queue: &v.lane.queue, Constraint: v, Cost: v.cost, Priced: true})
}

// sharedLimit only makes an attempt wait. The chosen member's own claim pays the limit, fetches for it, or is
// refused by it.
type sharedLimit struct{ admit.Constraint }

func (s sharedLimit) Wait(now time.Time, cost float64, queued bool) (time.Duration, error) {
	wait, _ := s.Constraint.Wait(now, cost, queued)
	return max(0, wait), nil
}

func (s sharedLimit) Forecast(now time.Time, ahead, cost float64) admit.Forecast {
	f := s.Constraint.Forecast(now, ahead, cost)
	f.Unknown = false
	return f
}

func (sharedLimit) Charge(time.Time, float64, bool) {}
func (sharedLimit) Refund(time.Time, float64)       {}

// noLimit is the constraint of an attempt that has found room. It makes the scheduler time the attempt, for
// the sake of later ones that have to wait.
type noLimit struct{}

func (noLimit) Wait(time.Time, float64, bool) (time.Duration, error) { return 0, nil }
func (noLimit) Charge(time.Time, float64, bool)                      {}
func (noLimit) Refund(time.Time, float64)                            {}
func (noLimit) Forecast(time.Time, float64, float64) admit.Forecast  { return admit.Forecast{} }

// outlook is when the pool may have room for one attempt.
type outlook struct {
	hasMember bool
	// wait is zero if some member is not known to be full.
	wait, certain time.Duration
}

func (v *visit) outlook(now time.Time) outlook {
	level := secondary
	if !v.call.hasMember(now, level) {
		level = suspect
	}
	o := outlook{wait: time.Hour, certain: time.Hour}
	for _, m := range v.pool.set.Load().members {
		if v.call.fitnessOf(m, now) > level {
			if rest := m.until.Sub(now); rest > 0 && !m.isActive() {
				o.wait, o.certain = min(o.wait, rest), min(o.certain, rest)
			}
			continue
		}
		f := v.lane.fullnessOf(m, v.cost)
		if o.hasMember = true; !f.holds(now) {
			return outlook{hasMember: true}
		}
		o.wait, o.certain = min(o.wait, f.until.Sub(now)), min(o.certain, max(0, f.certain.Sub(now)))
	}
	return o
}
