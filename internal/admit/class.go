package admit

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/steady/steady/internal/layer"
)

// class is the waiters that need the same constraints. What blocks one blocks them all, so they are parked,
// and move from queue to queue, together.
type class struct {
	share
	id     classID
	queues []*Queue
	order  order

	home     *Queue // where it is parked; nil once it is empty
	parkedAt time.Time
	spent    []time.Duration // for each constraint, the time parked in its layer before parkedAt

	moves           int // since one of its waiters was sent
	keepsPlaceUntil time.Time
}

// classID is a hash of a class's queues, wide enough for no two to collide.
type classID uint64

var seed = maphash.MakeSeed()

func classOf(needs []Need, byArrival bool) *class {
	var id classID
	if byArrival {
		id = 1
	}
	for i := range needs {
		id = id*31 + classID(maphash.Comparable(seed, needs[i].Queue))
	}
	if l := needs[0].Queue.waitList; l != nil && l.users[id] != nil {
		return l.users[id]
	}
	c := &class{id: id, order: order{byArrival: byArrival}, spent: make([]time.Duration, len(needs))}
	for i := range needs {
		q := needs[i].Queue
		if q.waitList == nil {
			q.waitList = &waitList{users: map[classID]*class{}, needed: map[*Queue]int{}}
		}
		q.waitList.users[id], c.queues = c, append(c.queues, q)
	}
	return c
}

// add puts w in the class. A new class is parked at home.
func (c *class) add(w *waiter, home *Queue, now time.Time) {
	c.order.add(&w.entry)
	if c.home == nil {
		c.park(home, now)
	} else {
		c.home.waitList.length++
		c.reorder()
	}
	if l := c.home.waitList; l.longest == nil || l.longest.home != c.home || c.order.length > l.longest.order.length {
		l.longest = c
	}
	c.home.Wake()
}

func (c *class) remove(w *waiter, why exit, now time.Time) {
	home := c.home
	wasFirst := c.order.first() == &w.entry
	if why == served {
		home.waitList.parked.served(c)
		c.moves, c.keepsPlaceUntil = 0, time.Time{}
	}
	c.order.remove(&w.entry, why, now)
	home.waitList.length--
	if c.order.length > 0 {
		c.reorder()
	} else {
		c.unpark(now)
		c.dissolve()
	}
	if wasFirst && why != served {
		home.Wake()
	}
}

func (c *class) dissolve() {
	for _, q := range c.queues {
		l := q.waitList
		if l == nil { // a chain can have one layer twice
			continue
		}
		if delete(l.users, c.id); len(l.users) == 0 {
			if l.timer != nil {
				l.timer.Stop()
			}
			q.waitList = nil
		}
	}
}

// next describes the class to the queue in which it competes with others. It weighs as much as its tenants.
func (c *class) next() (priority int, work float64, arrival uint64) {
	e := c.order.first()
	if !c.order.byArrival {
		work = e.work / max(e.flow.weight, e.flow.level.weight)
	}
	return e.priority, work, e.arrival
}

func (c *class) reorder() {
	priority, work, arrival := c.next()
	c.home.waitList.parked.update(c, priority, work, arrival)
}

func (c *class) park(home *Queue, now time.Time) {
	c.home, c.parkedAt = home, now
	l := home.waitList
	priority, work, arrival := c.next()
	l.parked.add(c, priority, work, arrival)
	l.length += c.order.length
	for _, q := range c.queues {
		l.needed[q]++
	}
}

func (c *class) unpark(now time.Time) {
	for i := range c.queues {
		c.spent[i] = c.timeIn(i, now)
	}
	l := c.home.waitList
	l.parked.remove(c)
	l.length -= c.order.length
	for _, q := range c.queues {
		if l.needed[q]--; l.needed[q] == 0 {
			delete(l.needed, q)
		}
	}
	c.home = nil
}

func (c *class) moveTo(q *Queue, now time.Time) {
	c.unpark(now)
	c.park(q, now)
	if c.moves++; !c.keepsPlaceUntil.IsZero() {
		c.moves, c.keepsPlaceUntil = 1, time.Time{}
	}
	q.Wake()
}

// timeIn is how long the class has been parked in the layer of constraint i.
func (c *class) timeIn(i int, now time.Time) time.Duration {
	if c.home != nil && c.home.Layer == c.queues[i].Layer {
		return c.spent[i] + now.Sub(c.parkedAt)
	}
	return c.spent[i]
}

// waitsInPlace reports whether the class, which is first at home and is blocked by another constraint, keeps
// its place while it waits for that one.
func (c *class) waitsInPlace(blocker *Queue, wait time.Duration, now time.Time) bool {
	const many = 16
	if parked := c.home.waitList.parked.len(); blocker.Len() == 0 {
		// If many classes are parked here and all need the blocker, each would move there in turn, and all
		// would move back when this constraint next became the tighter one. Staying saves that work.
		c.keepsPlaceUntil = time.Time{}
		return parked > many && c.home.waitList.needed[blocker] == parked
	}
	// A class that has moved twice was first in both queues, and each time found the other constraint taken.
	// That could starve it, so it now holds up this queue until the other has room, if that will be soon.
	if c.moves < 2 {
		return false
	}
	if c.keepsPlaceUntil.IsZero() {
		c.keepsPlaceUntil = now.Add(min(c.order.first().maxWait, layer.DefaultMaxWait) / 10)
	}
	left := c.keepsPlaceUntil.Sub(now)
	return left > 0 && (wait == UntilWoken || wait <= left)
}

// review refuses the waiters that can no longer be served in time.
func (c *class) review(now time.Time) {
	higher := make([]float64, len(c.queues))
	var current *level
	for f := range c.order.flows() {
		if current != nil && f.level != current {
			addCosts(higher, current.costs, 1)
		}
		current = f.level
		ahead := slices.Clone(higher)
		for _, e := range [...]*entry{f.retries.oldest, f.firsts.oldest} {
			for e != nil {
				w := e.waiter
				e = e.next
				if _, late := w.remainingWait(now, ahead); late != nil {
					w.dismiss(late, now)
				} else if !f.overload.isLasting(now) {
					addCosts(ahead, w.costs, 1)
				}
			}
		}
	}
}
