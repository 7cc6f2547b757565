package learn

import "slices"

// jitter is how far apart two calls can be sent and still reach the server in either order.
const jitter seconds = 0.01

// sendLog adds up the cost of all that was sent.
type sendLog struct {
	total             float64
	last              seconds
	current, previous *batch
	unsettled         []*batch // oldest first
}

// maxUnsettled bounds the log while no readings come.
const maxUnsettled = 256

// batch is calls that were sent at about the same time. A reading that one of them brings back has counted
// everything up to before, and nothing past after.
type batch struct {
	start         seconds
	first         float64 // the total at start
	before, after float64
}

// Mark is a call's place among the sends of an [Estimator]. The zero Mark stands for a call that left before
// the Estimator existed.
type Mark struct {
	at            seconds
	cost, spilled float64
	weight        float64 // of all the calls of a [Count], up to and with this one
	batch         *batch
	back          sends // what the turnover took to have come back
	held, probe   bool
	leads         bool // it is the first call after a reset
	counted       bool // on room that only another client could have taken
}

func (l *sendLog) add(now seconds, cost float64) *batch {
	if l.current == nil || now > l.current.start+jitter {
		l.previous, l.current = l.current, &batch{start: now, first: l.total, before: l.total}
		l.unsettled = append(slices.Delete(l.unsettled, 0, len(l.unsettled)/maxUnsettled), l.current)
		if now <= l.last+jitter {
			l.current.before = l.previous.first
		} else {
			l.previous = nil
		}
	}
	l.last = now
	l.adjust(cost)
	return l.current
}

// settle forgets the batches that a reading has wholly counted, if its call was sent at the given moment.
func (l *sendLog) settle(at seconds) {
	l.unsettled = slices.DeleteFunc(l.unsettled, func(b *batch) bool { return b.start < at-2*jitter })
}

// void takes a call out of the log, as if it had never been sent. It reports false if that is too late.
func (l *sendLog) void(m Mark) bool {
	i := slices.Index(l.unsettled, m.batch)
	if i < 0 {
		return false
	}
	l.total -= m.cost
	m.batch.after -= m.cost
	for _, b := range l.unsettled[i+1:] {
		if b.before > m.batch.first {
			b.before -= m.cost
		}
		b.first, b.after = b.first-m.cost, b.after-m.cost
	}
	return true
}

func (l *sendLog) adjust(cost float64) {
	l.total += cost
	l.current.after = l.total
	if l.previous != nil {
		l.previous.after = l.total
	}
}
