package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

const (
	// fetchGrace is how long past its longest wait a caller stays to learn whether there is a wait at all.
	fetchGrace = time.Second
	// minRetryAfter keeps refused callers from coming straight back where no wait can be foretold.
	minRetryAfter = 100 * time.Millisecond
	// minReserve makes a waiter leave just ahead of its deadline, so that it sees a refusal and not a timeout.
	minReserve = time.Millisecond
)

// bounds are what limits an attempt's wait, apart from each layer's MaxWait.
type bounds struct {
	deadline time.Time     // zero if there is none
	timeout  time.Duration // from the call's beginning to then
	// allowance replaces the layers' MaxWait, if hasAllowance.
	allowance    time.Duration
	hasAllowance bool
}

func boundsOf(c *Call, now time.Time) (b bounds) {
	ctx := c.Req.Context()
	b.deadline, _ = ctx.Deadline()
	b.timeout = c.timeout(b.deadline, now)
	if layer.KindOf(ctx) == transport.AttemptHedge {
		b.hasAllowance = true
	} else if _, b.hasAllowance = transport.MaxWait(ctx); b.hasAllowance {
		b.allowance = layer.MayWait(ctx, 0)
	}
	return b
}

// lateError says which of a waiter's needs could not be met, and stands for a refusal until it has left.
type lateError struct {
	need   int
	reason error // nil if it ran out of time
}

func (*lateError) Error() string { return ErrLimited.Error() }

func (w *waiter) lateAtHome(reason error) *lateError {
	return &lateError{slices.Index(w.class.queues, w.class.home), reason}
}

// untilTooLate is how long it is until the attempt could no longer finish before its deadline.
func (w *waiter) untilTooLate(now time.Time) time.Duration {
	if w.deadline.IsZero() {
		return transport.Forever
	}
	least := w.call.point.durations.least(w.call.durationKey(), w.timeout)
	return w.deadline.Sub(now) - max(w.call.reserve(w.deadline.Sub(w.arrived)), least, minReserve)
}

// mayBeTooLate reports whether the attempt has used much of its time, and nothing says how much it needs.
func (w *waiter) mayBeTooLate(now time.Time) bool {
	return w.timeout-w.deadline.Sub(now) > w.timeout/10 && w.isOfUnknownLength(now)
}

func (w *waiter) isOfUnknownLength(now time.Time) bool {
	return !w.deadline.IsZero() && !w.call.point.durations.knows(w.call.durationKey(), w.timeout, now)
}

func (w *waiter) maxWaitOf(l *Layer) time.Duration {
	return max(0, cmp.Or(l.MaxWait, w.call.point.Gate.MaxWait(), layer.DefaultMaxWait))
}

// longestWait is how long the attempt could wait in l, counted from its arrival.
func (w *waiter) longestWait(l *Layer, now time.Time) time.Duration {
	allowed := w.allowance
	if !w.hasAllowance {
		allowed = w.maxWaitOf(l)
	}
	waited := now.Sub(w.arrived)
	return min(allowed-waited, w.untilTooLate(now)) + waited
}

// checkSendable returns an error if the attempt must not be sent, even though there may be room.
func (w *waiter) checkSendable(now time.Time) error {
	switch ended := w.ctx.Err() != nil; {
	case !ended && w.call.point.Gate.Closed():
		return layer.Drained()
	case ended && (w.deadline.IsZero() || now.Before(w.deadline)):
		return layer.Cause(w.ctx)
	case ended, now.After(w.arrived) && !w.isNew && w.untilTooLate(now) <= 0:
		return w.lateAtHome(nil)
	}
	return nil
}

// remainingWait returns how much longer the attempt can stay where it is parked, or the need that is sure to
// come too late. ahead is the cost before it at each constraint, or nil for none.
func (w *waiter) remainingWait(now time.Time, ahead []float64) (remaining time.Duration, late *lateError) {
	useful := max(0, w.untilTooLate(now))
	for i := range w.call.needs {
		n, before := &w.call.needs[i], 0.0
		if ahead != nil {
			before = ahead[i]
		}
		f := n.Constraint.Forecast(now, before, w.roomFor(i))
		if f.Never {
			return 0, &lateError{i, ErrTooLarge}
		}
		left := w.allowance - now.Sub(w.arrived)
		if !w.hasAllowance {
			left = w.maxWaitOf(n.Queue.Layer) - (w.class.timeIn(i, now) - n.offset)
		}
		if f.Unknown && left <= 0 {
			left += fetchGrace
			n.Queue.waitList.inGrace = true
		}
		if left = min(max(0, left), useful); f.Certain > useful || f.Certain-w.overlap(n, now) > left {
			return 0, &lateError{need: i}
		}
		if n.Queue == w.class.home {
			remaining = left
		}
	}
	return remaining, nil
}

// overlap is how much of a certain wait for n does not count towards its layer's MaxWait, because another layer
// is what holds the class. A backlog for slots grows past a rate's burst without any call exceeding the rate, so
// the rate is credited with the time in which the backlog has gathered.
func (w *waiter) overlap(n *Need, now time.Time) time.Duration {
	if w.hasAllowance || n.Queue.Layer == w.class.home.Layer {
		return 0
	}
	oldest := cmp.Or(w.flow.firsts.oldest, &w.entry)
	return max(now.Sub(oldest.arrived), now.Sub(w.class.order.first().arrived))
}

// judgeArrival refuses a newcomer whose turn is sure to come too late, or for which the queue has no room. If
// only its tenant's backlog makes it late, one of that tenant's calls has to be refused. That is the oldest
// waiter, if it is no longer fresh and has less time left than the newcomer.
func (w *waiter) judgeArrival(now time.Time) {
	higher, all := make([]float64, len(w.costs)), make([]float64, len(w.costs))
	for i := range all {
		higher[i], all[i] = w.class.order.ahead(&w.entry, i)
		all[i] += higher[i]
	}
	remaining, late := w.remainingWait(now, all)
	if late != nil && !w.class.order.byArrival {
		if left, hopeless := w.remainingWait(now, higher); hopeless == nil && left > 0 {
			oldest := w.flow.firsts.oldest
			if oldest != nil && !oldest.isFresh(now) && oldest.maxWait-now.Sub(oldest.arrived) <= left {
				oldest.waiter.expire(&lateError{need: late.need}, now)
				remaining, late = left, nil
			} else if w.flow.overload.isLasting(now) {
				remaining, late = left, nil
			}
		}
	}
	switch home := w.class.home; {
	case late != nil || remaining == 0:
		w.expire(late, now)
	case home.Waiting() > home.Layer.Capacity():
		surplus := home.surplus(w)
		surplus.dismiss(surplus.lateAtHome(ErrQueueFull), now)
	}
}

// refusal describes why the waiter, which has left c, was not sent.
func (w *waiter) refusal(c *class, late *lateError, now time.Time) *transport.Refusal {
	n := &w.call.needs[late.need]
	higher, own := c.order.ahead(&w.entry, late.need)
	f := n.Constraint.Forecast(now, higher+own, n.Cost)
	r := &transport.Refusal{Layer: n.Queue.Layer.Name, Key: n.Queue.Key, Err: cmp.Or(late.reason, f.Reason, ErrLimited)}
	if !f.Never {
		r.RetryAfter = max(f.Certain, f.Likely, minRetryAfter)
	}
	return r
}
