package learn

import (
	"math"

	"github.com/steady/steady/internal/quota"
)

// reset says when a spent count is worth trying again. Servers round a reset either way, so it is due at the
// earlier of two moments that cannot be too soon:
//
//	stated reset + its rounding, by the reading of this window that puts it earliest
//	the supply's last gain + the quota's period
//
// Most servers that state a length of time round it up, and count it from the call's arrival. So nothing is added
// to such a reset until it has proved too short.
//
// One call goes then. Only when a reset has been seen to make the quota whole is the next one spent whole. A refusal
// at a reset puts the next few in doubt. A window that is too short to wait for a probe is then not spent whole.
type reset struct {
	horizon  seconds // the longest reset seen, which stands for the period
	atLeast  seconds // the period, as refusals have shown it
	grain    seconds
	instant  bool    // resets are stated as instants
	short    bool    // a stated length of time has proved too short
	stated   seconds // the newest reading's reset, as a moment
	statedBy seconds // the same, at the latest
	gainedAt seconds
	openedAt seconds // the last gain that a reading showed

	whole     bool    // the last reset gave everything back
	grantedAt seconds // when the last one was taken to have come
	onTime    bool    // that was no sooner than stated
	fresh     bool    // nothing has been sent since
	prompt    bool    // a call was waiting for it, so that it is a fair test
	checking  bool    // no reading has come since
	sentThen  float64 // the total of all sends before it

	doubts    int     // how many more resets are in doubt
	doubtedIn seconds // the opening of the window whose refusal put them so
}

// firstHorizon stands for the period of a quota that states no reset, until a refusal has corrected it.
const firstHorizon seconds = 1

// negligible is the share of a period that may be spent on making sure.
const negligible = 0.05

func (s *reset) due() seconds {
	switch {
	case s.fresh || s.horizon == 0:
		return never
	case s.exact() && !s.whole && s.statedBy < never: // it is never while a probe is unanswered
		return s.statedBy
	}
	return min(s.statedBy, s.gainedAt+s.period()+jitter)
}

// exact reports whether waiting out the rounding of a reset costs a negligible share of the period.
func (s *reset) exact() bool { return s.grain > 0 && negligible*s.horizon > s.grain }

// period is the stated period, or what refusals have shown.
func (s *reset) period() seconds { return max(s.atLeast, s.statedPeriod()) }

// statedPeriod is the horizon, corrected for rounding. An instant that is rounded up makes a short period look a second
// longer, and finding out is worth one refusal. A long period is a round number, which a late call sees less of.
func (s *reset) statedPeriod() seconds {
	switch round := 5 * s.grain; {
	case s.exact():
		return math.Ceil(s.horizon/round) * round
	case s.instant && s.horizon >= 2*s.grain:
		return s.horizon - s.grain
	}
	return s.horizon
}

// left is the time until the reset, as well as it is known.
func (s *reset) left(now seconds) seconds {
	if s.stated > now {
		return max(s.stated-now, s.grain)
	}
	return min(s.horizon, max(s.grain, s.due()-now))
}

// grant returns the level to count on at a reset. A quota that refills all the time has been spent as it did.
func (s *reset) grant(now seconds, stepwise bool, top, unit float64) float64 {
	s.onTime, s.doubts = now >= s.statedBy, max(0, s.doubts-1)
	s.fresh, s.checking, s.statedBy, s.whole = true, true, never, s.whole && stepwise
	if !s.whole {
		return unit
	}
	s.grantedAt = now
	return top
}

// probeWait is how much longer a whole grant waits for the answer to its first call. A window opens when a call
// arrives, so a delay on the way makes the next one late. That should cost one refusal, and not the whole grant.
// A window that is no longer than its rounding may be about to end, so it cannot wait.
func (s *reset) probeWait(now seconds) seconds {
	if !s.whole || !s.checking || s.fresh || s.onTime || s.exact() || s.period() <= s.grain {
		return 0
	}
	return s.gainedAt + negligible*s.period() - now
}

// isSure reports whether the last reset had surely come. Its first call is then refused only if others were quicker.
func (s *reset) isSure() bool {
	return s.onTime && !s.instant && s.grain > 0 && (s.short || s.horizon <= s.grain)
}

// awaits reports whether a reset has yet to be tried by any call, if total is all that has been sent.
func (s *reset) awaits(total float64) bool { return s.checking && total <= s.sentThen }

func (s *reset) spend(now seconds, total float64, queued bool) {
	if s.fresh {
		s.prompt = queued
		s.fresh, s.gainedAt, s.sentThen = false, now, total
	}
}

// observe reports whether the call was sent on the word of a reset that had yet to be confirmed.
func (s *reset) observe(now seconds, m Mark, r *quota.Reading, gained bool, top, refill float64) (unconfirmed bool) {
	if s.checking && !s.fresh && m.at >= s.gainedAt && m.batch != nil {
		s.checking, unconfirmed = false, true
		s.whole = (s.whole || s.prompt) && (s.doubts == 0 || s.grain > 0 && s.statedPeriod() > s.grain) && r.Remaining+m.batch.after-s.sentThen >= top
	}
	if gained {
		s.statedBy = never
	}
	if gained || unconfirmed && r.Remaining > 0 || s.openedAt == 0 {
		s.openedAt = m.at
		s.gainedAt = max(s.gainedAt, m.at)
	}
	left := r.Reset.Seconds()
	switch {
	case r.Reset != quota.NoReset:
		s.grain, s.instant = r.Grain.Seconds(), !r.At.IsZero()
		s.short = s.short || r.Reset == 0 && r.Remaining+1 < top
	case refill > 0:
		left = (top - r.Remaining) / refill
	default:
		s.horizon, s.statedBy = max(s.horizon, firstHorizon, r.Period.Seconds()), never
		return unconfirmed
	}
	s.horizon = max(s.horizon, left, s.grain, jitter)
	s.stated = now + left
	by := s.stated + s.grain
	if r.Reset != quota.NoReset && !s.instant && !s.short && m.at >= s.gainedAt && !s.fresh {
		by = m.at + left + jitter
	}
	if by < s.statedBy || by > s.statedBy+s.grain { // one that has moved by more than its rounding is another reset
		s.statedBy = by
	}
	return unconfirmed
}

// refuse corrects the period after a refusal. early says that the call was sent at a reset. If it led the others,
// nothing had come back. A delay on the way can explain that once, so the period grows only the second time.
func (s *reset) refuse(now seconds, m Mark, r *quota.Reading, pause seconds, early bool) {
	const doubted, longestRetry = 4, 8
	if m.leads && s.grain > 0 && s.horizon > s.grain {
		s.short = s.short || s.onTime && r.Reset.Seconds() <= s.grain+now-m.at
		if s.doubts > 0 && s.doubtedIn < s.openedAt {
			s.atLeast = max(s.atLeast, min(math.Ceil((m.at-s.openedAt)/s.grain)*s.grain, s.horizon+2*s.grain))
		}
	}
	if m.leads || early {
		s.doubts, s.doubtedIn = doubted, s.openedAt
	}
	switch s.whole = false; {
	case s.grain > 0 && early:
		s.gainedAt = min(s.gainedAt, now-s.period()+max(s.grain/4, r.Reset.Seconds()-s.grain))
	case s.grain == 0 && pause == 0: // the period is longer than this, so back off exponentially
		spent := now - s.openedAt
		s.horizon, s.statedBy = max(s.horizon, spent), now+min(max(spent/2, firstHorizon/4), longestRetry)
	case s.grain == 0:
		s.horizon, s.statedBy = max(s.horizon, math.Floor(now+pause-s.openedAt)), now+pause
	}
}
