package learn

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/quota"
)

// Outcome is how a call fared with the server's limits.
type Outcome uint8

// The outcomes.
const (
	// Unknown is a call that may not have reached them.
	Unknown Outcome = iota
	// Passed is a call that the server took on.
	Passed
	// Refused is a call that it turned away for a limit.
	Refused
	// Unavailable is an answer that servers give both for a limit and for a fault, as a bare 503 is.
	Unavailable
)

// Answer is what one response tells.
type Answer struct {
	At       time.Time
	Outcome  Outcome
	Readings []quota.Reading
	Pause    time.Duration // that the server asked for
	Caller   Caller
}

// Usable reports whether r can be followed: it has a limit or a reset beside its count.
func Usable(r quota.Reading) bool { return r.Limit > 0 || r.Reset > 0 || !r.At.IsZero() }

// The sources of a limit, as a snapshot names them.
const (
	FromBucket      = "bucket"
	FromWindow      = "window"
	FromRefusals    = "refusals"
	FromConcurrency = "concurrency"
)

// View is a limit as a snapshot shows it.
type View struct {
	Source    string  // empty if no limit is known
	Rate      float64 // calls a second
	Cap       int     // calls in flight
	Remaining float64 // calls; negative if unknown
}

// Quota is the counts that the answers to one group of endpoints state. A call waits for the tightest.
type Quota struct {
	// RequestsOnly leaves counts of tokens to another layer. They still explain refusals.
	RequestsOnly bool
	counts       []*count
}

func (q *Quota) obeys(c *count) bool { return (!q.RequestsOnly || !c.Weighted) && c.followed() }

// Marks ties an answer to its call's place in each count of a [Quota].
type Marks struct{ each [quota.MaxReadings]Mark }

// count is a Count that is charged by the call.
type count struct {
	Count
	name      string
	partition partition
}

// followed reports whether its readings are of use. If not, refusals set the pace.
func (c *count) followed() bool { return !c.crowd.outdated && !c.partition.found() }

// Wait is how long to wait before asking again, or 0 if a call may go.
func (q *Quota) Wait(now time.Time) (wait time.Duration) {
	for _, c := range q.counts {
		if q.obeys(c) {
			wait = max(wait, c.Wait(now, c.Cost(1)))
		}
	}
	return wait
}

// Spend records a call that is being sent.
func (q *Quota) Spend(now time.Time, queued bool, marks *Marks) {
	for i, c := range q.counts {
		marks.each[i] = c.Spend(now, 1, queued)
	}
}

// Refund undoes a Spend.
func (q *Quota) Refund(marks *Marks) {
	for i, c := range q.counts {
		c.Refund(marks.each[i])
	}
}

// Failed is [Estimator.Failed], for each count.
func (q *Quota) Failed(marks *Marks, abandoned bool) {
	for i, c := range q.counts {
		c.Failed(marks.each[i], abandoned)
	}
}

// Spent reports whether r can be the reason for the refusal of a call that costs about cost. Costs vary, so a
// count of tokens refuses before it is empty.
func Spent(r *quota.Reading, cost float64) bool {
	return r.Remaining < 1 || r.Unit != quota.Requests && r.Remaining < min(4*cost, r.Limit/4)
}

// Observe learns from an answer. It reports whether that is a refusal that one of the counts explains.
func (q *Quota) Observe(marks *Marks, a *Answer) (explained bool) {
	var heard [quota.MaxReadings]bool
	for i := range a.Readings {
		r := &a.Readings[i]
		slot := q.find(r.Name, &heard)
		if slot < 0 {
			if slot = q.add(a.At, r); slot < 0 {
				continue
			}
			marks.each[slot] = Mark{}
		}
		heard[slot] = true
		c, m, outcome := q.counts[slot], marks.each[slot], a.Outcome
		if outcome != Passed {
			if outcome = Unknown; a.Outcome != Unknown && Spent(r, c.Cost(1)) {
				outcome, explained = Refused, explained || c.followed()
			}
		}
		c.Observe(a.At, m, r, outcome, a.Pause)
		c.partition.observe(c.read(a.At), m, r, a.Caller)
	}
	for slot, c := range q.counts {
		if !heard[slot] && a.Outcome == Passed {
			c.Missed(marks.each[slot])
		}
	}
	return explained
}

// find passes over the counts already heard, so that those of one name are told apart by their order.
func (q *Quota) find(name string, heard *[quota.MaxReadings]bool) int {
	for slot, c := range q.counts {
		if c.name == name && !heard[slot] {
			return slot
		}
	}
	return -1
}

// add returns the slot of a new count, or -1 if there is no room.
func (q *Quota) add(now time.Time, r *quota.Reading) int {
	slot := len(q.counts)
	if slot < quota.MaxReadings {
		q.counts = append(q.counts, nil)
	} else if slot = slices.IndexFunc(q.counts, func(c *count) bool { return c.Stale() || !c.Known(now) }); slot < 0 {
		return -1
	}
	q.counts[slot] = &count{name: strings.Clone(r.Name), Count: Count{Weighted: r.Unit != quota.Requests}}
	return slot
}

// Contradicts reports whether the answer shows a count that cannot be this quota's.
func (q *Quota) Contradicts(marks *Marks, a *Answer) bool {
	var heard [quota.MaxReadings]bool
	for i := range a.Readings {
		if slot := q.find(a.Readings[i].Name, &heard); slot >= 0 {
			if heard[slot] = true; q.counts[slot].Contradicts(a.At, marks.each[slot], &a.Readings[i]) {
				return true
			}
		}
	}
	return false
}

// Forecast is that of [Estimator.Forecast], for a call behind ahead others.
func (q *Quota) Forecast(now time.Time, ahead float64) (certain, likely time.Duration) {
	for _, c := range q.counts {
		if q.obeys(c) {
			sure, about := c.Forecast(now, (ahead+1)*c.Cost(1))
			certain, likely = max(certain, sure), max(likely, about)
		}
	}
	return certain, likely
}

// View describes the count that has the fewest calls left.
func (q *Quota) View(now time.Time) View {
	v := View{Remaining: -1}
	for _, c := range q.counts {
		if !q.obeys(c) || !c.Known(now) || c.Stale() {
			continue
		}
		if left := math.Floor(c.Level(now) / c.Cost(1)); v.Source == "" || left < v.Remaining {
			if v = (View{Source: FromWindow, Rate: c.Rate() / c.Cost(1), Remaining: left}); c.Refills() {
				v.Source = FromBucket
			}
		}
	}
	return v
}
