package admit

import (
	"cmp"
	"slices"
	"time"

	"github.com/steady/steady/internal/timeline"
)

// waitReasons name a wait in a layer, where the layer's own name would say less.
var waitReasons = map[string]string{"limiter": "rate", "concurrency": "cap", "adaptive": "learned quota"}

func (l *Layer) waitReason() string { return cmp.Or(l.WaitReason, waitReasons[l.Name], l.Name) }

// pauseClock measures how long a queue has been paused by its server, in all.
type pauseClock struct {
	total time.Duration // the part that is still to come included
	until time.Time
}

func (p *pauseClock) read(now time.Time) time.Duration { return p.total - max(0, p.until.Sub(now)) }

// NotePause says that a server has paused the queue's constraint for d. It changes no wait: it lets timelines
// tell the pause from the limit that the constraint otherwise keeps.
func (q *Queue) NotePause(now time.Time, d time.Duration) {
	if until := now.Add(d); until.After(q.paused.until) {
		q.paused = pauseClock{total: q.paused.read(now) + d, until: until}
	}
}

// waitBreakdown divides one waiter's time among the things that held it up. A waiter is not told when its class
// moves from queue to queue, so the breakdown reads the class's clocks as it joins and leaves. It is nil
// unless the call has a timeline.
type waitBreakdown struct {
	call   *timeline.Call
	joined []clocks // for each of the class's queues
	pause  waitShare
	layers []waitShare
}

type clocks struct{ parked, paused time.Duration }

type waitShare struct {
	queue *Queue
	spent time.Duration
}

func newWaitBreakdown(c *Call) *waitBreakdown {
	if call := timeline.CallOf(c.Req.Context()); call != nil {
		return &waitBreakdown{call: call}
	}
	return nil
}

func (a *waitBreakdown) join(c *class, now time.Time) {
	if a == nil {
		return
	}
	a.joined = a.joined[:0]
	for i, q := range c.queues {
		a.joined = append(a.joined, clocks{c.timeIn(i, now), q.paused.read(now)})
	}
}

func (a *waitBreakdown) leave(c *class, now time.Time) {
	if a == nil {
		return
	}
	var longest waitShare
	for i, q := range c.queues {
		if paused := q.paused.read(now) - a.joined[i].paused; paused > longest.spent {
			longest = waitShare{q, paused}
		}
		if slices.IndexFunc(c.queues, func(other *Queue) bool { return other.Layer == q.Layer }) == i {
			a.shareOf(q).spent += c.timeIn(i, now) - a.joined[i].parked
		}
	}
	if longest.queue != nil {
		a.pause = waitShare{longest.queue, a.pause.spent + longest.spent}
	}
}

// shareOf returns the share of q's layer.
func (a *waitBreakdown) shareOf(q *Queue) *waitShare {
	i := slices.IndexFunc(a.layers, func(s waitShare) bool { return s.queue.Layer == q.Layer })
	if i < 0 {
		i, a.layers = len(a.layers), append(a.layers, waitShare{queue: q})
	}
	return &a.layers[i]
}

// report adds the wait to the timeline: any pause, then each layer's time, and last that of the queue in which
// the wait ended. The waiter may have gone back and forth between them, so the order is only the usual one.
func (a *waitBreakdown) report(last *Queue, start, end time.Time) {
	if a == nil || last == nil {
		return
	}
	add := func(reason string, q *Queue, d time.Duration) {
		until := start.Add(min(max(0, d), end.Sub(start)))
		a.call.AddWait(reason, q.Layer.Name, q.Key, start, until)
		start = until
	}
	if q := a.pause.queue; q != nil {
		add("pause", q, a.pause.spent)
		a.shareOf(q).spent -= a.pause.spent
	}
	for _, s := range a.layers {
		if s.queue.Layer != last.Layer {
			add(s.queue.Layer.waitReason(), s.queue, s.spent)
		}
	}
	add(last.Layer.waitReason(), last, end.Sub(start))
}
