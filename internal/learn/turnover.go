package learn

import (
	"slices"
	"sort"

	"github.com/steady/steady/internal/quota"
)

// turnover is what can be spent with no fresh reading. Windows, buckets and logs all give a unit back within some
// time of its being spent, so a client that is alone on a quota can count on
//
//	level = window − (sent in the last hold)
//
// however long its answers take. Every reading tests that for the whole quota. One that falls short lengthens the
// hold and closes the window. One that bears it out opens the window by a call, as TCP's slow start does.
type turnover struct {
	least  seconds // the hold that readings test: the stated period, or more if they have shown so
	hold   seconds // the shortest that one has borne out
	window float64
	failed float64 // the total that was taken to be back when a reading last fell short
	log    []sends // oldest first
}

// sends is calls that left between two moments, and the total of all sends after them.
type sends struct {
	from, to seconds
	total    float64
}

// The log reaches back longestHold times the least hold, with holdSteps entries for each.
const holdSteps, longestHold = 32, 2

// holdGrowth lengthens a hold that has proved too short.
const holdGrowth = 1.25

// before returns the place in the log of the newest sends that are older than age, or -1.
func (t *turnover) before(now, age seconds) int {
	return sort.Search(len(t.log), func(i int) bool { return now < t.log[i].to+age }) - 1
}

// spend records a call that brings the total of all sends to total. It returns the sends that should be back.
func (t *turnover) spend(now seconds, total float64) (back sends) {
	t.log = slices.Delete(t.log, 0, max(0, t.before(now, longestHold*t.least)))
	if i := t.before(now, t.least+jitter/2); i >= 0 {
		back = t.log[i]
	}
	if last := len(t.log) - 1; last >= 0 && now <= t.log[last].from+t.least/holdSteps {
		t.log[last].to, t.log[last].total = now, total
	} else {
		t.log = append(t.log, sends{now, now, total})
	}
	return back
}

// void takes a call out of the log.
func (t *turnover) void(m Mark) {
	for i := len(t.log) - 1; i >= 0 && t.log[i].to >= m.at; i-- {
		t.log[i].total -= m.cost
	}
}

// wait is the time until the total of all sends may reach total.
func (t *turnover) wait(now seconds, total float64) seconds {
	if t.window > 0 {
		for _, s := range t.log {
			if s.total+t.window >= total {
				return s.to + max(t.hold, t.least+jitter) - now
			}
		}
	}
	return never
}

// expect takes in the period that a reading states, as the reset has corrected it.
func (t *turnover) expect(r *quota.Reading, period seconds) {
	if r.Reset == quota.NoReset { // the reset's period is then a guess that backs off
		period = max(firstHorizon, r.Period.Seconds())
	}
	t.least = max(t.least, period)
}

// observe takes in the most that the supply was when m was sent.
func (t *turnover) observe(m Mark, supply, top float64, outcome Outcome) {
	if outcome == Refused {
		supply -= m.cost // it took nothing
	}
	switch age := m.at - m.back.to; {
	case supply < top+m.back.total:
		if t.window, t.failed = 0, max(t.failed, m.back.total); m.back.to > 0 {
			t.least = max(t.least, age*holdGrowth)
		}
	case m.held && outcome == Passed && m.back.total > t.failed:
		if t.window == 0 || age < t.hold {
			t.hold = age
		}
		t.window = min(t.window+m.cost, m.back.total-t.failed, top)
	}
}
