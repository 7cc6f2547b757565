package admit

import (
	"slices"
	"time"
)

// Queue is where the calls that one constraint blocks are parked. Its methods need the layer's lock.
type Queue struct {
	Layer *Layer
	Key   string // as refusals and events show it
	// Twin is another queue before the same limit, if there is one. The two share one MaxQueue.
	Twin *Queue

	waitList *waitList // nil while no waiter needs the constraint
	watches  map[*Watch]struct{}
	fetching bool
	paused   pauseClock
}

// waitList is the state of a Queue that has work.
type waitList struct {
	users  map[classID]*class // that need the constraint, wherever they are parked
	parked fairQueue[*class]
	length int            // waiters in the parked classes
	needed map[*Queue]int // how many of the parked classes need each constraint
	// longest is the longest of the parked classes that were lately added to.
	longest *class

	watchers []*Queue // whose first class waits, in place, for this constraint
	timer    *time.Timer
	woken    bool
	outdated bool // any waiter's needs may have changed
	inGrace  bool // a waiter is staying only to hear the result of a Fetch
}

// Len is the number of calls that are parked here.
func (q *Queue) Len() int {
	if q.waitList == nil {
		return 0
	}
	return q.waitList.length
}

// Waiting is Len, with the calls that are parked in the twin.
func (q *Queue) Waiting() int {
	if q.Twin == nil {
		return q.Len()
	}
	return q.Len() + q.Twin.Len()
}

// InUse reports whether any waiter needs the constraint, even one that is parked elsewhere.
func (q *Queue) InUse() bool { return q.waitList != nil }

// Cost is what the calls that are parked here would cost the constraint.
func (q *Queue) Cost() (sum float64) {
	if q.waitList == nil {
		return 0
	}
	for _, c := range q.waitList.parked.heap {
		i := slices.Index(c.queues, q)
		for _, l := range c.order.levels {
			sum += l.costs[i]
		}
	}
	return sum
}

// Wake has the constraint asked again when the lock is released. Call it after any change that may shorten
// a wait.
func (q *Queue) Wake() {
	if q.watches != nil {
		q.endWatches()
	}
	if l := q.waitList; l != nil && !l.woken {
		s := q.Layer.own.current()
		l.woken, s.woken = true, append(s.woken, q)
	}
}

// WakeUsers is Wake for a change in what this constraint's waiters need, so it also wakes the other queues in
// which they are parked.
func (q *Queue) WakeUsers() {
	if q.waitList != nil {
		for _, c := range q.waitList.users {
			c.home.Wake()
		}
	}
}

// Reconsider is Wake for a change that frees some of the waiters from this constraint, wherever they stand in line.
// It visits them all, so it is for rare changes.
func (q *Queue) Reconsider() {
	if q.waitList != nil {
		q.waitList.outdated = true
	}
	q.Wake()
}

func (q *Queue) refreshAll(now time.Time) {
	var waiters []*waiter
	for _, c := range q.waitList.users {
		for f := range c.order.flows() {
			for _, e := range [...]*entry{f.retries.oldest, f.firsts.oldest} {
				for ; e != nil; e = e.next {
					waiters = append(waiters, e.waiter)
				}
			}
		}
	}
	for _, w := range waiters {
		if w.class != nil && !w.fetching && w.checkSendable(now) == nil {
			w.refresh(now)
		}
	}
}

// Review is Wake for a change that lengthens waits: it also refuses, there and then, every waiter who can no
// longer be served in time. It visits them all, so it is for rare changes.
func (q *Queue) Review() {
	if q.waitList == nil {
		q.Wake() // for its watches
		return
	}
	now := time.Now()
	q.waitList.inGrace = false
	for _, c := range q.waitList.users {
		c.review(now)
	}
	q.Wake()
}

func (q *Queue) isContended() bool {
	return q.waitList != nil && (q.waitList.length > 0 || len(q.waitList.watchers) > 0)
}

func (q *Queue) serveWithWatchers(now time.Time) {
	if l := q.waitList; l != nil {
		watchers := l.watchers
		l.woken, l.watchers = false, nil
		if l.outdated {
			l.outdated = false
			q.refreshAll(now)
		}
		for _, watcher := range watchers {
			watcher.serve(now)
		}
		q.serve(now)
	}
}

// serve sends waiters until the first of them has to wait for this constraint.
func (q *Queue) serve(now time.Time) {
	for q.Len() > 0 {
		c := q.waitList.parked.first()
		w := c.order.first().waiter
		if w.fetching {
			return
		}
		if w.refresh(now) {
			continue
		}
		if err := w.checkSendable(now); err != nil {
			w.dismiss(err, now)
			continue
		}
		blocker, wait, err := w.blocker(now, q)
		switch {
		case err != nil:
			w.dismiss(err, now)
		case blocker == nil:
			w.grant(now)
		case blocker.Queue != q && !c.waitsInPlace(blocker.Queue, wait, now):
			c.moveTo(blocker.Queue, now)
		case w.isNew:
			q.sleep(blocker, wait, UntilWoken, w) // it is judged on arrival, with those ahead of it in view
			return
		default:
			remaining, late := w.remainingWait(now, nil)
			if late == nil && remaining > 0 {
				q.sleep(blocker, wait, remaining, w)
				return
			}
			w.expire(late, now)
		}
	}
}

// sleep arranges for the queue to be served again when the blocker may have room.
func (q *Queue) sleep(blocker *Need, wait, remaining time.Duration, first *waiter) {
	if other := blocker.Queue; other != q {
		if !slices.Contains(other.waitList.watchers, q) {
			other.waitList.watchers = append(other.waitList.watchers, q)
		}
		if c := first.class; !c.keepsPlaceUntil.IsZero() {
			remaining = min(remaining, time.Until(c.keepsPlaceUntil))
		}
	}
	if wait == MustFetch {
		wait = UntilWoken
		first.mustFetch(*blocker)
	}
	switch l, d := q.waitList, min(wait, remaining); {
	case d == UntilWoken:
	case l.timer == nil:
		l.timer = time.AfterFunc(d, func() {
			q.Layer.Lock()
			defer q.Layer.Unlock()
			q.Wake()
		})
	default:
		l.timer.Reset(d)
	}
}

// surplus returns the waiter that this queue, being full, turns out for the sake of newcomer. It may be the
// newcomer. So neither a low priority nor a noisy tenant can fill the queue against the rest.
func (q *Queue) surplus(newcomer *waiter) *waiter {
	const scanned = 32 // classes, from the end of the heap, where low priorities lie
	worst := &newcomer.entry
	consider := func(c *class, home *Queue) {
		if c == nil || c.home != home {
			return
		}
		e := c.order.surplus()
		if e.priority < worst.priority || e.priority == worst.priority && e.flow.length > worst.flow.length && !c.order.byArrival {
			worst = e
		}
	}
	consider(newcomer.class, q)
	for _, full := range [...]*Queue{q, q.Twin} {
		if full == nil || full.Len() == 0 {
			continue
		}
		consider(full.waitList.longest, full)
		classes := full.waitList.parked.heap
		for _, c := range classes[max(0, len(classes)-scanned):] {
			consider(c, full)
		}
	}
	return worst.waiter
}
