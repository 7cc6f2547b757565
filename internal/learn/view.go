package learn

import (
	"math"
	"time"

	"github.com/steady/steady/internal/quota"
)

// Certain is a wait that only news from the server could shorten: a pause, or a spent window.
func (m *Model) Certain(at time.Time) time.Duration {
	now := m.advance(at)
	wait := m.pausedUntil - now
	for _, g := range m.gauges {
		if g.shape == quota.Window && m.inFlight == 0 && !g.trust.muted && g.spare(now) < 0 {
			wait = max(wait, g.window.end.from-now)
		}
	}
	return duration(wait)
}

// Likely estimates the wait of a call behind ahead others.
func (m *Model) Likely(at time.Time, ahead float64) time.Duration {
	now := m.advance(at)
	wait := m.gaugeWait(now, ahead)
	if m.pacer.alert {
		wait = max(wait, m.pacer.next-now+ahead/m.pacer.curve.rate())
	}
	if now < m.pausedUntil {
		wait = max(wait, m.statedUntil-now)
	}
	return duration(wait)
}

// Idle reports whether forgetting the Model would let no call go that it now holds back, and would
// lose nothing that took refusals to learn.
func (m *Model) Idle(at time.Time) bool {
	now := m.advance(at)
	return m.inFlight == 0 && now >= m.pausedUntil && !m.pacer.pacing(now) && m.gaugeWait(now, 0) <= 0
}

// The sources of a rate.
const (
	FromBucket   = "bucket"
	FromWindow   = "window"
	FromRefusals = "refusals"
)

// View is a Model as a snapshot shows it.
type View struct {
	Source    string  // of the tightest limit; empty if none is known
	Rate      float64 // calls a second
	Remaining float64 // calls; negative if unknown
	InFlight  int
	Pause     time.Duration
}

// View describes the Model. The tightest limit is the one with the fewest calls left, unless
// refusals show a lower rate than that one's.
func (m *Model) View(at time.Time) View {
	now := m.advance(at)
	v := View{Remaining: -1, InFlight: m.inFlight, Pause: duration(m.pausedUntil - now)}
	for _, g := range m.gauges {
		left := max(0, g.tank.level())
		if g.weighted {
			left /= g.perCall()
		}
		if g.trust.muted || v.Source != "" && left >= v.Remaining {
			continue
		}
		v.Source, v.Rate, v.Remaining = FromBucket, g.callRate(), math.Floor(left)
		if g.shape == quota.Window {
			v.Source = FromWindow
		}
	}
	if p := &m.pacer; p.pacing(now) && (v.Source == "" || p.curve.rate() < v.Rate) {
		v.Source, v.Rate, v.Remaining = FromRefusals, p.curve.rate(), -1
	}
	return v
}
