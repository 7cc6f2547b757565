package pool

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/callctx"
)

// lane is where the calls that need the same limits of the same members wait, in the scheduler's order. A pool
// mostly has one, or one for each model. Calls for an endpoint with a quota of its own get another, and so do
// the writes that are bound to one member, so that they hold up nobody else. The lock guards it.
//
// Only the first waiter looks for a member. What it finds to be full is noted here, so that the next
// waiter asks only the members that may have freed.
type lane struct {
	id    laneID
	queue admit.Queue
	users int
	full  map[*member]*fullness
}

// laneID is a hash of a scope, of the member that a write is bound to, and of the queues that a call needs at
// the set's references.
type laneID uint64

var seed = maphash.MakeSeed()

// fullness says that a member has no room for a call of this cost or more, until a time or until a watched
// queue is woken.
type fullness struct {
	limit          *admit.Queue // that had no room
	reason         error        // for a refusal, if that limit gives one
	watch          admit.Watch
	cost           float64
	until, certain time.Time
	start          float64 // the member's clock when it last served this lane, or when the lane began to wait for it
}

// note records that m has no room under room.Blocker. The lane is woken with watched.
func (l *lane) note(m *member, now time.Time, cost float64, room admit.Room, watched *admit.Queue) {
	f := l.full[m]
	if f == nil {
		f = &fullness{start: m.clock}
		l.full[m] = f
	}
	f.limit, f.reason, f.cost = room.Blocker.Queue, room.Reason, cost
	f.until, f.certain = now.Add(min(room.Wait, time.Hour)), now.Add(room.Certain)
	f.watch.Start(watched, &l.queue)
}

// holds reports whether f, which may be nil, still rules out a call of this cost.
func (f *fullness) holds(now time.Time, cost float64) bool {
	return f != nil && cost >= f.cost && f.watch.Active() && now.Before(f.until)
}

func (l *lane) forget() {
	for _, f := range l.full {
		f.watch.Stop()
	}
	clear(l.full)
}

// rank orders the lanes that wait for one limit of one member as the scheduler orders calls: by priority, and
// then by self-clocked fair queueing, in which a lane weighs as much as its tenants.
type rank struct {
	priority int
	finish   float64
}

func (r rank) isAheadOf(other rank) bool {
	return r.priority > other.priority || r.priority == other.priority && r.finish < other.finish
}

// rankAt needs a waiter in the lane.
func (l *lane) rankAt(m *member) rank {
	priority, work := l.queue.First()
	if f := l.full[m]; f != nil {
		return rank{priority, f.start + work}
	}
	return rank{priority, m.clock + work}
}

// served charges the lane for the room that its first waiter has taken at m.
func (l *lane) served(m *member) {
	if f := l.full[m]; f != nil && l.queue.Len() > 0 {
		m.clock = max(m.clock, l.rankAt(m).finish)
		f.start = m.clock
	}
}

// rival returns another lane that is owed the room which the candidate has found, and the limit that both need.
func (v *visit) rival() (*lane, *admit.Need) {
	m := v.member
	if v.lane == nil || len(v.pool.lanes) == 1 || !m.isActive() {
		return nil, nil
	}
	priority, _ := v.Value(callctx.PriorityKey{}).(int8)
	own := rank{int(priority), m.clock + max(1, v.cost)}
	if v.lane.queue.Len() > 0 {
		own = v.lane.rankAt(m)
	}
	needs, _ := v.candidate.Needs()
	for _, l := range v.pool.lanes {
		if f := l.full[m]; f != nil && l != v.lane && l.queue.Len() > 0 && l.rankAt(m).isAheadOf(own) {
			if i := slices.IndexFunc(needs, func(n admit.Need) bool { return n.Queue == f.limit }); i >= 0 {
				return l, &needs[i]
			}
		}
	}
	return nil, nil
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
		v.lane = &lane{id: id, queue: admit.Queue{Layer: &p.layer, Key: p.key()}, full: map[*member]*fullness{}}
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
// limits name its lane. A sole member's limits are all the pool's.
func (v *visit) laneNeeds(dst []admit.Need) ([]admit.Need, error) {
	id, isSole := maphash.String(seed, v.call.scope), len(v.pool.set.Load().members) == 1
	if v.call.isBound() {
		home, err := v.call.home(time.Now())
		if err != nil {
			return dst, err
		}
		id += maphash.Comparable(seed, home)
	}
	var needs [2][]admit.Need
	for i, reference := range v.references {
		needs[i], _ = reference.Needs() // a refusal is that member's alone
	}
	v.shared, v.cost = v.shared[:0], 0
	for i := range needs {
		cost := 0.0
		for _, n := range needs[i] {
			switch {
			case !isSole && !slices.ContainsFunc(needs[1-i], func(other admit.Need) bool { return other.Queue == n.Queue }):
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
	return append(dst, admit.Need{Queue: &v.lane.queue, Constraint: v, Cost: max(1, v.cost), Priced: v.cost > 0}), nil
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
	reason        error // of the limit that will have room first
}

func (v *visit) outlook(now time.Time) outlook {
	members, level := v.pool.set.Load().members, secondary
	if v.call.isBound() {
		home, err := v.call.home(now)
		if err != nil {
			return outlook{}
		}
		members, level = []*member{home}, unfit
	} else if !v.call.hasMember(now, level) {
		level = suspect
	}
	o := outlook{wait: time.Hour, certain: time.Hour}
	for _, m := range members {
		if v.call.fitnessOf(m, now) > level {
			if rest := m.until.Sub(now); rest > 0 && !m.isActive() {
				o.wait, o.certain = min(o.wait, rest), min(o.certain, rest)
			}
			continue
		}
		f := v.lane.full[m]
		if o.hasMember = true; !f.holds(now, v.cost) {
			return outlook{hasMember: true}
		}
		if wait := f.until.Sub(now); wait <= o.wait {
			o.wait, o.reason = wait, f.reason
		}
		o.certain = min(o.certain, max(0, f.certain.Sub(now)))
	}
	return o
}
