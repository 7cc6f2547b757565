package admit

import "time"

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

// freshFor is how long e may wait and still be answered quickly.
func (e *entry) freshFor() time.Duration { return e.maxWait / 10 }

func (e *entry) isFresh(now time.Time) bool { return now.Sub(e.arrived) <= e.freshFor() }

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
