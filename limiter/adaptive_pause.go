package limiter

import (
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/transport"
)

// lanePause is what a throttleLane needs for a pause that does not hold all of its calls for the same time.
type lanePause struct {
	// paused is where calls wait for the pause while others need not, so that they are in nobody's way.
	paused admit.Queue
	// certain is a pause that is known to cover its whole endpoint, and so is not tested.
	certain learn.Pause

	alarm   *time.Timer
	alarmAt time.Time // zero unless it is set
}

// reconsiderAt has every waiter ask again what it needs at a time, since a queue asks only its first.
func (t *throttleLane) reconsiderAt(at, now time.Time) {
	const perWaiter = 100 * time.Microsecond // keeps the cost of a long queue to a small share of the time
	wait := max(at.Sub(now), time.Duration(t.Waiting())*perWaiter, time.Millisecond)
	if !t.alarmAt.IsZero() && !t.alarmAt.After(now.Add(wait)) {
		return
	}
	if t.alarmAt = now.Add(wait); t.alarm != nil {
		t.alarm.Reset(wait)
		return
	}
	t.alarm = time.AfterFunc(wait, func() {
		t.Layer.Lock()
		defer t.Layer.Unlock()
		t.alarmAt = time.Time{}
		t.Reconsider()
		t.paused.Reconsider()
	})
}

// pauseClaim is how the pause of a throttleLane bears on one attempt that the lane covers.
type pauseClaim struct {
	scouts *throttleLane // whose pause it goes in spite of, to test how far that reaches
	spared bool          // it waits only until ownEnd
	ownEnd time.Time     // of the wait that was stated for a call which it repeats
}

// left is how much longer the call is held.
func (p *pauseClaim) left(t *throttleLane, now time.Time) time.Duration {
	shared := &t.pause
	if p.spared {
		shared = &t.certain
	}
	return max(shared.Left(now), p.ownEnd.Sub(now))
}

// queueAt returns where the call waits for a lane that covers it, or nil if it goes as a scout.
func (c *attemptClaim) queueAt(t *throttleLane) *admit.Queue {
	p, now := &c.throttle.pauseClaim, c.asked
	p.spared, p.ownEnd = t.blame.Spares(c.traits()), t.blame.PausedUntil(c.traits())
	// A stated wait is rounded up, so a call that passes in its last second shows nothing.
	lastUseful := now.Add(t.pause.Left(now) - time.Second)
	changesAt, goes := p.ownEnd, false
	if !p.spared && lastUseful.After(now) && t.certain.Left(now) == 0 && !p.ownEnd.After(now) {
		goes, changesAt = c.mayScout(t)
	}
	if goes {
		p.scouts = t
		return nil
	} else if p.scouts == t {
		p.scouts = nil
	}
	left := p.left(t, now)
	if left > 0 && !changesAt.Before(now) && (p.spared || changesAt.Before(lastUseful)) {
		t.reconsiderAt(changesAt, now)
	}
	if left > t.pause.Left(now) || left > 0 && t.blame.SparesAny() {
		return &t.paused
	}
	return &t.Queue
}

// mayScout reports whether the call goes as a scout, and if not, when it may.
func (c *attemptClaim) mayScout(t *throttleLane) (goes bool, next time.Time) {
	waiting := c.throttle.needed == t
	switch {
	case c.throttle.scouts == t:
		return true, c.asked
	case !waiting && t.Waiting() > 0 && c.call.InArrivalOrder():
		return false, c.asked // it takes its turn when the waiters are next asked
	}
	return t.blame.Scout(c.traits(), c.asked, waiting)
}

// hearPause holds calls back for the wait that came with a refusal.
func (c *attemptClaim) hearPause(events []transport.Event, t *throttleLane, a *answer) []transport.Event {
	if t.blame.Pause(c.traits(), a.At, a.Pause); a.local {
		t.certain.Extend(a.At, a.Pause)
	}
	if c.throttle.scouts == t && a.Pause <= t.pause.Left(a.At)+time.Second {
		return events // the same wait, rounded anew
	}
	t.paused.NotePause(a.At, min(a.Pause, learn.LongestPause))
	had := len(events)
	if events = t.hold(events, a.At, a.Pause); len(events) > had {
		t.paused.Review()
	}
	return events
}
