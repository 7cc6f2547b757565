package learn

import (
	"math"
	"time"

	"github.com/steady/steady/internal/quota"
)

// Level is how many units can be spent now.
func (e *Estimator) Level(at time.Time) float64 { return min(max(0, e.level(e.read(at))), e.top) }

// Limit is the limit as the server states it, or zero.
func (e *Estimator) Limit() float64 { return e.limit }

// Rate is how many units a second the quota allows, for all its clients together.
func (e *Estimator) Rate() float64 {
	if f := &e.refill; f.rate() > 0 {
		return max(f.known(), f.likely, min(f.least, f.leastBefore))
	}
	return max(e.limit, e.top) / e.reset.horizon
}

// Refills reports whether the count comes back all the time, and not only at a reset.
func (e *Estimator) Refills() bool { return e.refill.rate() > 0 }

// Stale reports whether calls have kept passing against the count's word.
func (e *Estimator) Stale() bool { return e.stale.overdraft() > 0 }

// Forecast estimates the wait until need, which may be that of many calls, has been spent. certain is a wait
// that only an answer still to come could shorten.
func (e *Estimator) Forecast(at time.Time, need float64) (certain, likely time.Duration) {
	if !e.Known(at) {
		return 0, 0
	}
	now := e.read(at)
	short := need - e.level(now)
	switch {
	case short <= 0:
		return 0, duration(e.wait(now, need))
	case e.Refills():
		return 0, duration(short/e.refill.rate() + jitter)
	}
	first := min(e.reset.due()-now, e.reset.horizon+2*e.reset.grain)
	if e.level(now) < 1 && e.probeAt() > now {
		certain = duration(first - 2*e.reset.grain)
	}
	return certain, duration(first + (math.Ceil(short/e.top)-1)*e.reset.horizon)
}

// Contradicts reports whether a reading is too far from this count to be of the same one.
func (e *Estimator) Contradicts(at time.Time, m Mark, r *quota.Reading) bool {
	if !e.Known(at) || m.batch == nil || e.reset.checking || m.at < e.newest.at {
		return false
	}
	room := e.top/4 + 2*e.unit + e.crowd.others(e.read(at))/8
	most := e.sure
	if b := e.newest.batch; b != nil { // its call may have been the last of a batch to arrive
		most = max(most, e.remaining+b.after)
	}
	return r.Remaining+m.batch.after < e.sure-room ||
		r.Remaining+m.batch.before > most+room+e.Rate()*(m.at-e.newest.at) && e.read(at) < e.reset.stated-2*e.reset.grain
}
