package learn

// jitter is how far apart two calls can be sent and still reach the server in either order.
const jitter seconds = 0.01

// sendLog adds up the cost of all that was sent.
type sendLog struct {
	total             float64
	last              seconds
	current, previous *batch
}

// batch is calls that were sent at about the same time. A reading that one of them brings back has counted
// everything up to before, and nothing past after.
type batch struct {
	start         seconds
	first         float64 // the total at start
	before, after float64
	next          *batch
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
		if l.previous, l.current = l.current, (&batch{start: now, first: l.total, before: l.total}); l.previous != nil {
			l.previous.next = l.current
		}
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

// void takes a call out of the log, as if it had never been sent.
func (l *sendLog) void(m Mark) {
	l.total -= m.cost
	m.batch.after -= m.cost
	for b := m.batch.next; b != nil; b = b.next {
		if b.before > m.batch.first {
			b.before -= m.cost
		}
		b.first, b.after = b.first-m.cost, b.after-m.cost
	}
}

func (l *sendLog) adjust(cost float64) {
	l.total += cost
	l.current.after = l.total
	if l.previous != nil {
		l.previous.after = l.total
	}
}
