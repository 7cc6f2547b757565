package limiter

import (
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/transport"
)

// pauseClaim is how the stated pause of a throttleLane bears on one attempt that the lane covers.
type pauseClaim struct {
	scouts  *throttleLane // whose pause it goes in spite of, to test how far that reaches
	spared  bool          // it waits only until ownEnd
	ownEnd  time.Time
	scoutAt time.Time // when it may become a scout
}

// queueAt returns where the call waits for a lane that covers it, or nil if it goes as a scout.
func (c *attemptClaim) queueAt(t *throttleLane) *admit.Queue {
	p, now, left := &c.throttle.pauseClaim, c.asked, t.pause.Left(c.asked)
	if p.scouts == t && left > time.Second {
		return nil
	} else if p.scouts == t {
		p.scouts = nil
	}
	switch p.spared, p.scoutAt = left > 0 && t.blame.Spares(c.traits()), (time.Time{}); {
	case p.spared:
		p.ownEnd = t.blame.PausedUntil(c.traits())
	case left > time.Second: // a stated wait is rounded up, so a call that passes in its last second shows nothing
		var goes bool
		if goes, p.scoutAt = t.blame.Scout(c.traits(), now, c.throttle.needed == t); goes {
			p.scouts = t
			return nil
		}
	}
	if p.left(t, now) > 0 && t.blame.SparesAny() {
		return &t.paused
	}
	return &t.Queue
}

// left is how much longer the pause holds the call.
func (p *pauseClaim) left(t *throttleLane, now time.Time) time.Duration {
	if p.spared {
		return min(max(0, p.ownEnd.Sub(now)), t.pause.Left(now))
	}
	return t.pause.Left(now)
}

// hearPause holds calls back for the wait that came with a refusal.
func (c *attemptClaim) hearPause(events []transport.Event, t *throttleLane, a *answer) []transport.Event {
	t.blame.Pause(c.traits(), a.At.Add(a.Pause))
	if c.throttle.scouts == t && a.Pause <= t.pause.Left(a.At)+time.Second {
		return events // the same wait, rounded anew
	}
	t.paused.NotePause(a.At, a.Pause)
	t.paused.Wake()
	return t.hold(events, a.At, a.Pause)
}
