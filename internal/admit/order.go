package admit

import (
	"cmp"
	"iter"
	"slices"
	"time"
)

// entry is a waiter as the order sees it.
type entry struct {
	priority int
	retry    bool
	tenant   string
	weight   float64
	work     float64   // its cost, for fair shares
	costs    []float64 // one for each constraint of its class
	arrival  uint64    // its place among all arrivals
	arrived  time.Time
	maxWait  time.Duration // how long it could wait when it arrived

	waiter     *waiter
	flow       *flow
	prev, next *entry
}

// order chooses the next of one class's waiters: by priority, then by each tenant's fair share, and then
// as the tenant's flow decides.
type order struct {
	byArrival bool     // no fair shares, and no newest-first
	levels    []*level // highest priority first
	length    int
}

// level is the waiters of one priority.
type level struct {
	priority  int
	byArrival bool
	flows     map[string]*flow
	fair      fairQueue[*flow]
	costs     []float64
	weight    float64 // of all its flows
	longest   *flow   // of those that were lately added to or served
}

func (o *order) first() *entry { return o.levels[0].fair.first().head }

func (o *order) find(priority int) (int, bool) {
	return slices.BinarySearchFunc(o.levels, priority, func(l *level, p int) int { return cmp.Compare(p, l.priority) })
}

func (o *order) add(e *entry) {
	i, found := o.find(e.priority)
	if !found {
		o.levels = slices.Insert(o.levels, i, &level{priority: e.priority, byArrival: o.byArrival, flows: map[string]*flow{}, costs: make([]float64, len(e.costs))})
	}
	l, tenant := o.levels[i], e.tenant
	if o.byArrival {
		tenant = ""
	}
	f := l.flows[tenant]
	if f == nil {
		f = &flow{level: l, tenant: tenant, weight: e.weight, costs: make([]float64, len(e.costs))}
		l.flows[tenant] = f
		l.weight += f.weight
		l.fair.add(f, 0, 0, e.arrival)
	}
	f.add(e)
	addCosts(l.costs, e.costs, 1)
	o.length++
	if f.head == nil || !f.head.retry && e.retry || f.head.retry == e.retry && e.arrival < f.head.arrival {
		l.choose(f, e.arrived)
	}
	l.noteLength(f)
}

// An exit is the reason for which a waiter leaves.
type exit int

const (
	left    exit = iota // for reasons of its own
	served              // it is being sent
	expired             // it has run out of time
)

func (o *order) remove(e *entry, why exit, now time.Time) {
	f, l := e.flow, e.flow.level
	switch {
	case why == served:
		l.fair.served(f)
		f.overload.served(e, now)
		l.noteLength(f)
	case why == expired && !o.byArrival && e == f.firsts.oldest:
		f.overload.expired(e, now)
	}
	f.remove(e)
	addCosts(l.costs, e.costs, -1)
	o.length--
	if f.length > 0 {
		if f.head == e {
			l.choose(f, now)
		}
		return
	}
	l.fair.remove(f)
	l.weight = max(0, l.weight-f.weight)
	delete(l.flows, f.tenant)
	if len(l.flows) == 0 {
		i, _ := o.find(l.priority)
		o.levels = slices.Delete(o.levels, i, i+1)
	}
}

// choose picks the flow's head, which then stays until it leaves. If a newcomer could take its place, small
// calls would take every unit that a large one was waiting for.
func (l *level) choose(f *flow, now time.Time) {
	f.head = f.pick(now)
	// Until a like call has ended, the one that has waited least is the likeliest to finish. Calls of a known
	// length do not pass on that account, or no like call would ever end.
	if w, newest := f.head.waiter, f.firsts.newest; w != nil && !l.byArrival && newest != nil && w.mayBeTooLate(now) && newest.waiter.isOfUnknownLength(now) {
		f.head = newest
	}
	l.fair.update(f, 0, f.head.work/f.weight, f.head.arrival)
}

func (l *level) noteLength(f *flow) {
	if l.longest == nil || f.length > l.longest.length {
		l.longest = f
	}
}

// ahead returns the cost, at constraint i, of the waiters that are sure to go before e: those of a higher
// priority, and those that have arrived earlier in its own flow. e must be the newest there, or have left.
func (o *order) ahead(e *entry, i int) (higher, own float64) {
	for _, l := range o.levels {
		if l.priority > e.priority {
			higher += l.costs[i]
		}
	}
	if f := e.flow; !e.retry {
		own = f.costs[i]
		if f.has(e) {
			own = max(0, own-e.costs[i])
		}
	}
	return higher, own
}

// surplus returns the waiter that a full queue can best do without: the newest of the tenant with the most
// waiters of the lowest priority.
func (o *order) surplus() *entry {
	l := o.levels[len(o.levels)-1]
	l.noteLength(l.fair.first())
	return cmp.Or(l.longest.firsts.newest, l.longest.retries.newest)
}

// flows yields every flow, highest priority first.
func (o *order) flows() iter.Seq[*flow] {
	var all []*flow // a copy, since the caller removes waiters
	for _, l := range o.levels {
		all = append(all, l.fair.heap...)
	}
	return slices.Values(all)
}

func addCosts(sums, costs []float64, sign float64) {
	for i, cost := range costs {
		sums[i] = max(0, sums[i]+sign*cost) // rounding must not make it negative
	}
}
