package admit

import (
	"math"
	"time"
)

// flow is the waiters of one tenant at one priority. Retries go first, since their calls have queued once.
// The rest go oldest first, which absorbs a spike best, unless the overload has proved to be a lasting one.
type flow struct {
	share
	level  *level
	tenant string
	weight float64

	retries, firsts entryList
	head            *entry // the next to go
	length          int
	costs           []float64
	overload        overload
	floors          []float64 // see floor.go; nil until a waiter has expired at a Refiller
}

func (f *flow) listOf(e *entry) *entryList {
	if e.retry {
		return &f.retries
	}
	return &f.firsts
}

func (f *flow) has(e *entry) bool { return e.prev != nil || f.listOf(e).oldest == e }

func (f *flow) add(e *entry) {
	e.flow = f
	f.listOf(e).insert(e)
	f.length++
	addCosts(f.costs, e.costs, 1)
	f.overload.arrived(e, f.length)
}

func (f *flow) remove(e *entry) {
	f.listOf(e).remove(e)
	f.length--
	addCosts(f.costs, e.costs, -1)
}

// pick is adaptive LIFO. With no fresh call to answer quickly, it gives the oldest its last chance.
func (f *flow) pick(now time.Time) *entry {
	switch newest := f.firsts.newest; {
	case f.retries.oldest != nil:
		return f.retries.oldest
	case f.overload.isLasting(now) && newest.isFresh(now):
		return newest
	default:
		return f.firsts.oldest
	}
}

// isFresh reports whether e has used at most a tenth of its longest wait.
func (e *entry) isFresh(now time.Time) bool { return now.Sub(e.arrived) <= e.maxWait/10 }

// overload decides whether a flow has more calls than can ever be served. Some must lose then, and serving
// the newest first at least keeps the winners from waiting.
//
// It begins when the oldest waiter expires. But newest-first makes the oldest expire, so it would never end
// for a fixed set of workers, who could all be served in turn. It therefore runs for a term, after which
// arrival order is tried again. If arrivals then outrun sends, by a CUSUM test, a term twice as long follows.
// If sends outrun arrivals during a term, by the same test, the backlog can be cleared and the term ends early.
type overload struct {
	until  time.Time
	term   time.Duration // zero until there has been one
	excess float64       // arrivals less sends since the term ended, and never negative
	spare  float64       // sends less arrivals since it began, likewise
}

func (o *overload) isLasting(now time.Time) bool { return now.Before(o.until) }

// expired hears of the oldest waiter's end. One that was passed over during a term proves nothing.
func (o *overload) expired(e *entry, now time.Time) {
	if !e.arrived.Before(o.until) {
		o.begin(now, now.Sub(e.arrived))
	}
}

func (o *overload) arrived(e *entry, length int) {
	if o.spare = max(0, o.spare-1); o.term == 0 || o.isLasting(e.arrived) {
		return
	}
	if o.excess++; isBeyondChance(o.excess, length) {
		o.begin(e.arrived, min(e.maxWait, o.term))
	}
}

func (o *overload) served(now time.Time, length int) {
	if o.excess = max(0, o.excess-1); !o.isLasting(now) {
		return
	}
	if o.spare++; isBeyondChance(o.spare, length) {
		o.until = now
	}
}

// isBeyondChance allows three standard deviations of a Poisson count the size of the queue.
func isBeyondChance(count float64, length int) bool { return count > 3*math.Sqrt(float64(length)) }

// begin starts a term. The first is half of the wait, so that it ends before those whom it passes over expire.
func (o *overload) begin(now time.Time, wait time.Duration) {
	const longest = 10 * time.Minute
	o.term = min(max(2*o.term, wait/2), longest)
	o.until, o.excess, o.spare = now.Add(o.term), 0, 0
}

// entryList holds entries in order of arrival. It is linked by hand so that one that leaves is removed in
// constant time, with no allocation.
type entryList struct {
	oldest, newest *entry
	// latest is the entry inserted last. Waiters that change class come in runs, each beside the one before.
	latest *entry
}

func (l *entryList) insert(e *entry) {
	before := l.newest
	if before != nil && before.arrival > e.arrival && l.latest != nil {
		before = l.latest
		for before.next != nil && before.next.arrival < e.arrival {
			before = before.next
		}
	}
	for before != nil && before.arrival > e.arrival {
		before = before.prev
	}
	if e.prev = before; before == nil {
		e.next, l.oldest = l.oldest, e
	} else {
		e.next, before.next = before.next, e
	}
	if e.next == nil {
		l.newest = e
	} else {
		e.next.prev = e
	}
	l.latest = e
}

func (l *entryList) remove(e *entry) {
	if e.prev == nil {
		l.oldest = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.newest = e.prev
	} else {
		e.next.prev = e.prev
	}
	if l.latest == e {
		l.latest = e.prev
	}
	e.prev, e.next = nil, nil
}
