package tokenlimit

import (
	"math"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/quota"
)

// sizeTrustedFor is how long after a reading its limit can refuse a call as too large. A call that is refused
// brings no new reading, so a wrong limit would otherwise stay.
const sizeTrustedFor = 2 * time.Minute

// stated is a limit that the provider's headers state. If it is Weighted it counts points or some other unit,
// and the price of a token in that unit is learned.
type stated struct {
	learn.Count
	name, resource string
	readAt         time.Time
}

func (s *stated) inForce(now time.Time) bool { return s.Known(now) && !s.Stale() }

func (s *stated) size(now time.Time) float64 {
	if s.Weighted || s.Limit() == 0 || now.Sub(s.readAt) >= sizeTrustedFor {
		return math.Inf(1)
	}
	return s.Limit()
}

func (s *stated) refill() float64 {
	if !s.Refills() || s.Weighted {
		return 0
	}
	return s.Rate()
}

func (s *stated) idle(now time.Time) bool { return now.Sub(s.readAt) >= sizeTrustedFor }

func (s *stated) need(l *limit, cost float64) float64 {
	need := withHeadroom(s.Cost(cost), s.Limit())
	if l.unit == quota.OutputTokens {
		need += l.unsettled // a reading leaves out what has yet to be generated
	}
	return need
}

func (s *stated) wait(now time.Time, l *limit, cost float64, _ bool) time.Duration {
	return s.Wait(now, s.need(l, cost))
}

// forecast gives no certain wait, since any answer in flight may bring a better reading.
func (s *stated) forecast(now time.Time, l *limit, ahead, cost float64) admit.Forecast {
	_, likely := s.Forecast(now, s.Cost(ahead)+s.need(l, cost))
	return admit.Forecast{Likely: likely}
}

func (s *stated) spend(now time.Time, cost float64, queued bool) learn.Mark {
	return s.Spend(now, cost, queued)
}

func (s *stated) refund(_ time.Time, _ float64, m learn.Mark) { s.Refund(m) }

// settle does nothing: only the readings show whether the provider gives tokens back.
func (s *stated) settle(time.Time, float64, float64) {}

func (s *stated) view(now time.Time) learn.View {
	return learn.View{Source: "headers", Rate: s.Rate(), Remaining: s.Level(now)}
}
