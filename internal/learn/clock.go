package learn

import (
	"math"
	"time"
)

// seconds is a length of time, or a moment on a clock.
type seconds = float64

const (
	// LongestPause is the longest that a stated pause holds calls back.
	LongestPause = 5 * time.Minute
	// memory is how long an estimate outlives its last use.
	memory seconds = 600
)

var never = math.Inf(1)

// clock turns times into seconds since its first use. No moment is near zero, so a zero moment is long ago.
type clock struct{ origin time.Time }

func (c *clock) read(at time.Time) seconds {
	if c.origin.IsZero() {
		c.origin = at.Add(-24 * time.Hour)
	}
	return at.Sub(c.origin).Seconds()
}

// duration rounds up, so that a caller who sleeps this long has waited enough.
func duration(s seconds) time.Duration {
	const tick, year = 1e-6, 366 * 24 * 3600
	if !(s > tick/10) {
		return 0
	}
	return time.Duration(math.Ceil(min(s, year)/tick)) * time.Microsecond
}

// Pause is a wait that the server asked for. The zero value holds nobody back.
type Pause struct{ until, stated time.Time }

// Extend holds calls back for d from now, or for LongestPause. It reports whether that is news: no pause was
// in force, or this one is longer by a second.
func (p *Pause) Extend(now time.Time, d time.Duration) (news bool) {
	if d <= 0 {
		return false
	}
	until := now.Add(min(d, LongestPause))
	news = !now.Before(p.until) || until.Sub(p.until) > time.Second
	if until.After(p.until) {
		p.until, p.stated = until, now.Add(d)
	}
	return news
}

// Left is how much longer calls are held back.
func (p *Pause) Left(now time.Time) time.Duration { return max(0, p.until.Sub(now)) }

// Stated is what is left of the server's own figure, while the pause is in force.
func (p *Pause) Stated(now time.Time) time.Duration {
	if p.Left(now) == 0 {
		return 0
	}
	return p.stated.Sub(now)
}
