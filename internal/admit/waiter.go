package admit

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

var arrivals atomic.Uint64

type weightKey struct{}

// WithWeight sets the weight of the tenant in fair shares. It must be positive and finite.
func WithWeight(ctx context.Context, weight float64) context.Context {
	return context.WithValue(ctx, weightKey{}, weight)
}

// waiter is an attempt that could not be sent at once. Its methods run under the lock.
type waiter struct {
	entry
	bounds
	call      *Call
	ctx       context.Context
	class     *class // nil unless it is waiting
	spare     []Need // room in which to ask for its needs again
	breakdown *waitBreakdown

	isNew    bool // it has yet to be told that it must wait
	fetching bool
	fetch    Need          // what it is to fetch
	wake     chan struct{} // holds one signal, so that waking never blocks

	// How its wait ended.
	done        bool
	err         error
	last        *Queue // where it was parked
	stillQueued int
}

func newWaiter(c *Call) *waiter {
	ctx := c.Req.Context()
	w := &waiter{call: c, ctx: ctx, isNew: true, bounds: boundsOf(c, time.Now()), wake: make(chan struct{}, 1), breakdown: newWaitBreakdown(c)}
	w.entry = entry{
		waiter: w, arrival: arrivals.Add(1), tenant: transport.Tenant(ctx), weight: 1,
		retry: layer.KindOf(ctx) == transport.AttemptRetry,
	}
	if weight, ok := ctx.Value(weightKey{}).(float64); ok {
		w.weight = weight
	}
	return w
}

// enter puts the waiter in the class of its needs, whose offsets hold its time so far in each layer, negated.
func (w *waiter) enter(now time.Time) {
	needs := w.call.needs
	blocker, _, err := w.blocker(now, nil)
	if err != nil {
		w.finish(err)
		return
	}
	if blocker == nil {
		w.grant(now)
		return
	}
	priority, _ := w.ctx.Value(callctx.PriorityKey{}).(int8)
	w.priority, w.work, w.costs = int(priority), 0, w.costs[:0]
	for i := range needs {
		if w.costs = append(w.costs, needs[i].Cost); needs[i].Priced {
			w.work += needs[i].Cost
		}
		if needs[i].Urgent {
			w.priority = math.MaxInt
		}
	}
	if w.work == 0 {
		w.work = 1
	}
	w.class = classOf(needs, w.call.InArrivalOrder())
	home := blocker.Queue
	if w.class.home != nil {
		home = w.class.home
	}
	for i := range needs {
		needs[i].offset += w.class.timeIn(i, now)
	}
	w.maxWait = w.longestWait(home.Layer, now)
	w.class.add(w, home, now)
	w.breakdown.join(w.class, now)
}

func (w *waiter) leave(why exit, now time.Time) {
	if c := w.class; c != nil {
		w.breakdown.leave(c, now)
		w.last, w.class = c.home, nil
		c.remove(w, why, now)
		w.stillQueued = w.last.Waiting()
	}
}

// refresh asks for the waiter's needs again, and reports whether that took it out of its class.
func (w *waiter) refresh(now time.Time) bool {
	old := w.call.needs
	needs, err := w.call.collect(w.spare[:0])
	if err != nil {
		w.dismiss(err, now)
		return true
	}
	w.call.needs, w.spare = needs, old
	if !w.isInWrongOrder() && slices.EqualFunc(needs, old, func(a, b Need) bool { return a.Queue == b.Queue && a.Urgent == b.Urgent }) {
		for i := range needs {
			needs[i].offset = old[i].offset
		}
		return false
	}
	for i := range needs {
		if j := slices.IndexFunc(old, func(n Need) bool { return n.Queue.Layer == needs[i].Queue.Layer }); j >= 0 {
			needs[i].offset = old[j].offset - w.class.timeIn(j, now)
		}
	}
	w.leave(left, now)
	if w.enter(now); w.class != nil {
		if _, late := w.remainingWait(now, nil); late != nil {
			w.dismiss(late, now)
		}
	}
	return true
}

// isInWrongOrder reports whether a reload has changed the order since the waiter entered its class.
func (w *waiter) isInWrongOrder() bool { return w.class.order.byArrival != w.call.InArrivalOrder() }

// blocker returns the need that the waiter must wait for, and for how long, or nil if it can go. home is the
// queue in which it is first, or nil. It prefers to stay there, and then the longest wait that is known.
func (w *waiter) blocker(now time.Time, home *Queue) (blocker *Need, wait time.Duration, err error) {
	var contended, remote *Need
	for i := range w.call.needs {
		n := &w.call.needs[i]
		d, err := n.Constraint.Wait(now, w.roomFor(i), !w.isNew)
		switch {
		case err != nil:
			return nil, 0, err
		case d == MustFetch:
			remote = n
		case d == 0:
		case blocker == nil, n.Queue == home, blocker.Queue != home && d != UntilWoken && (wait == UntilWoken || d > wait):
			blocker, wait = n, d
		}
		if n.Queue != home && contended == nil && n.Queue.isContended() {
			contended = n
		}
	}
	switch {
	case blocker != nil:
		return blocker, wait, nil
	case contended != nil && (home == nil || w.class.moves == 0 && contended.Queue.Len() > 0):
		return contended, UntilWoken, nil // it takes its turn there once, and does not slip past a larger call
	case remote != nil:
		return remote, MustFetch, nil
	}
	return nil, 0, nil
}

func (w *waiter) grant(now time.Time) {
	w.call.charge(now, !w.isNew)
	if !w.deadline.IsZero() {
		w.call.point.durations.begin(w.call.durationKey(), w.timeout, now)
	}
	w.leave(served, now)
	w.finish(nil)
}

// dismiss ends the wait with an error.
func (w *waiter) dismiss(err error, now time.Time) {
	c, why := w.class, left
	late, isLate := err.(*lateError) //nolint:errorlint // only this package makes one, and never wraps it
	if isLate && !w.isNew && late.reason == nil {
		why = expired
		w.raiseFloor(late.need, now)
	}
	w.leave(why, now)
	if isLate {
		err = w.refusal(c, late, now)
	}
	w.finish(err)
}

// expire ends the wait of a call that is out of time: at late, or if that is nil, where it is parked.
func (w *waiter) expire(late *lateError, now time.Time) {
	if late == nil {
		late = w.lateAtHome(nil)
	}
	w.dismiss(late, now)
}

func (w *waiter) finish(err error) {
	w.done, w.err = true, err
	w.signal()
}

func (w *waiter) mustFetch(n Need) {
	if !n.Queue.fetching {
		n.Queue.fetching, w.fetching, w.fetch = true, true, n
		w.signal()
	}
}

func (w *waiter) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}
