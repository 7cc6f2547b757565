package queue

import (
	"cmp"
	"slices"
)

// level is the waiters of one rank, first come first served. It is linked by hand so that a waiter
// who leaves is removed in constant time, with no allocation beside its own.
type level struct {
	rank        int
	first, last *stay
	cost        float64
}

// line orders waiters by rank, highest first. There are few ranks, however many waiters there are.
type line struct {
	levels []*level
	length int
}

func (l *line) head() *stay {
	if len(l.levels) == 0 {
		return nil
	}
	return l.levels[0].first
}

// tail is the waiter who would be served last. The line must not be empty.
func (l *line) tail() *stay { return l.levels[len(l.levels)-1].last }

// all lists the waiters in the order of service.
func (l *line) all() []*stay {
	waiters := make([]*stay, 0, l.length)
	for _, lv := range l.levels {
		for w := lv.first; w != nil; w = w.next {
			waiters = append(waiters, w)
		}
	}
	return waiters
}

// costAhead is the cost of the waiters who would be served before a newcomer of this rank.
func (l *line) costAhead(rank int) (cost float64) {
	for _, lv := range l.levels {
		if lv.rank < rank {
			break
		}
		cost += lv.cost
	}
	return cost
}

func (l *line) find(rank int) (int, bool) {
	return slices.BinarySearchFunc(l.levels, rank, func(lv *level, rank int) int { return cmp.Compare(rank, lv.rank) })
}

func (l *line) add(w *stay) {
	i, found := l.find(w.rank)
	if !found {
		l.levels = slices.Insert(l.levels, i, &level{rank: w.rank})
	}
	lv := l.levels[i]
	w.level, w.prev = lv, lv.last
	if lv.last == nil {
		lv.first = w
	} else {
		lv.last.next = w
	}
	lv.last = w
	lv.cost += w.cost
	l.length++
}

func (l *line) remove(w *stay) {
	lv := w.level
	if w.prev == nil {
		lv.first = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		lv.last = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.prev, w.next, w.level = nil, nil, nil
	lv.cost = max(0, lv.cost-w.cost) // rounding must not make it negative
	l.length--
	if lv.first == nil {
		i, _ := l.find(lv.rank)
		l.levels = slices.Delete(l.levels, i, i+1)
	}
}
