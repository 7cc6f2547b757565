package limiter

import (
	"math"
	"time"

	"github.com/steady/steady/internal/bucket"
)

const (
	// shelfLife is how long units from the store stay good for calls that had not yet arrived. It
	// bounds the error that reading ahead can make in the fleet's rate.
	shelfLife = 10 * time.Millisecond
	// lateTimer is how much longer they stay good for the calls that were waiting for them.
	lateTimer = 40 * time.Millisecond
	// readAheadShare is the part of a key's use in the last shelfLife that is fetched for calls to
	// come. It bounds what is wasted when they do not come.
	readAheadShare = 0.25
)

// stock is the units that a key has been granted and has not spent. With a store, the key's bucket
// is a copy of the fleet's as last seen, and the stock may be spent once that is out of debt. Others
// only ever take from the fleet's bucket, so a wait that the copy shows cannot turn out shorter.
type stock struct {
	units    float64
	fetched  time.Time
	expires  time.Time
	used     float64 // since usedFrom
	usedFrom time.Time

	// spent is what has been used of the last grant. If the rest of that expired while calls waited, another
	// constraint is the tighter one, and to fetch for the whole queue would waste the fleet's units.
	spent  float64
	wasted bool
}

// expire drops units that have lain unspent for too long, now that the fleet's bucket is in debt for this long.
func (s *stock) expire(now time.Time, debt time.Duration) {
	if debt > 0 {
		s.expires = now.Add(debt).Add(shelfLife) // the rate may have changed
	} else if s.units > 0 && now.Sub(s.expires) > lateTimer {
		s.units, s.wasted = 0, true
	}
}

// fit drops the units that the fleet's bucket has had time to refill. Stock can outlive its shelf life, when a
// later grant renews it or a call gives it back, and would then come on top of a full burst.
func (s *stock) fit(now time.Time, fleet *bucket.Bucket) {
	refilled := max(0, fleet.Level(now)-fleet.Rate()*(shelfLife+lateTimer).Seconds())
	if room := fleet.Burst() - refilled; s.units > room {
		s.units = room
	}
}

// serves reports whether the units are still good for a call that arrived at the given time.
func (s *stock) serves(arrived time.Time) bool { return !arrived.After(s.expires) }

// lacks is how much of amount is not in stock, rounding aside.
func (s *stock) lacks(amount float64) float64 {
	if s.units >= amount*(1-rounding) {
		return 0
	}
	return amount - s.units
}

func (s *stock) spend(now time.Time, cost float64) {
	if now.Sub(s.usedFrom) > shelfLife {
		s.used, s.usedFrom = 0, now
	}
	s.used += cost
	s.spent += cost
	s.units = max(0, s.units-cost)
}

// extra is what to fetch beyond one call's cost, when the calls behind it cost waiting.
func (s *stock) extra(now time.Time, rate, cost, waiting float64) float64 {
	switch {
	case waiting == 0:
		s.wasted = false
	case s.wasted:
		waiting = min(waiting, max(0, s.spent-cost))
	}
	if now.Sub(s.usedFrom) > shelfLife {
		return waiting
	}
	return waiting + cost*math.Floor(readAheadShare*min(s.used, rate*shelfLife.Seconds())/cost)
}

// receive adds units that were asked for at one time, and can be spent from another.
func (s *stock) receive(units float64, asked, usable time.Time) {
	s.units += units
	s.fetched, s.expires, s.spent = asked, usable.Add(shelfLife), 0
}
