package limiter

import (
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/transport"
)

const (
	// shelfLife is how long units from the store stay good for calls that had not yet arrived. It
	// bounds the error that reading ahead can make in the fleet's rate.
	shelfLife = 10 * time.Millisecond
	// readAheadShare is the part of a key's use in the last shelfLife that is fetched for calls to
	// come. It bounds what is wasted when they do not come.
	readAheadShare = 0.25
)

// stock is the units that a lane has been granted and has not spent. With a store, the lane's bucket
// is a copy of the fleet's as last seen, and the stock may be spent once that is out of debt. Others
// only ever take from the fleet's bucket, so a wait that the copy shows cannot turn out shorter.
type stock struct {
	units    float64
	fetched  time.Time
	expires  time.Time
	used     float64 // since usedFrom
	usedFrom time.Time
}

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
	s.units = max(0, s.units-cost)
}

// readAhead is what to fetch for calls that have not arrived. It is zero unless calls come very fast.
func (s *stock) readAhead(now time.Time, rate, cost float64) float64 {
	if now.Sub(s.usedFrom) > shelfLife {
		return 0
	}
	return cost * math.Floor(readAheadShare*min(s.used, rate*shelfLife.Seconds())/cost)
}

// turn is one call's view of a lane whose units come from the store. It is a queue.Remote.
type turn struct {
	fleet   *fleet
	lane    *lane
	caller  *caller
	req     *http.Request
	cost    float64
	arrived time.Time
	paused  bool // it left the lane with nothing, to wait out a pause
}

func (t *turn) Take(now time.Time, cost float64, _ bool) time.Duration {
	bucket, stock := &t.lane.bucket, t.lane.stock
	if cost > bucket.Burst() {
		return queue.UntilWoken
	}
	if t.paused = t.caller.pauseLeft() > 0; t.paused {
		return 0
	}
	if t.arrived.After(stock.expires) {
		stock.units = 0
	}
	down := t.fleet.health.down.Load()
	if stock.lacks(cost) == 0 && (down || t.caller.heardBy(stock.fetched)) {
		wait := bucket.Wait(now, 0)
		if wait == 0 {
			stock.spend(now, cost)
		}
		return wait
	}
	switch {
	case !down || t.fleet.outage == RefuseAll:
		return queue.MustFetch
	case t.fleet.outage == AllowAll || bucket.Rate() == Unlimited:
		return 0
	}
	// To charge each call n times over is to have one nth of the bucket, from the level last seen.
	wait := t.localWait(now, 0, cost)
	if wait == 0 {
		bucket.Add(now, -cost*t.fleet.sharers())
	}
	return wait
}

// localWait lets a call that costs more than a share of the burst go when the bucket is full.
func (t *turn) localWait(now time.Time, ahead, cost float64) time.Duration {
	bucket, n := &t.lane.bucket, t.fleet.sharers()
	return bucket.Wait(now, ahead*n+min(cost*n, bucket.Burst()))
}

func (t *turn) Forecast(now time.Time, ahead, cost float64) queue.Forecast {
	bucket, lacking := &t.lane.bucket, t.lane.stock.lacks(ahead+cost)
	var wait time.Duration
	switch {
	case !t.fleet.health.down.Load() || lacking == 0:
		wait = bucket.Wait(now, lacking)
	case t.fleet.outage == LocalShare && bucket.Rate() != Unlimited:
		wait = t.localWait(now, max(0, lacking-cost), cost)
	}
	return queue.Forecast{Certain: wait, Unknown: wait == 0, Never: cost > bucket.Burst()}
}

// Fetch returns nil after most failures too: the next Take finds the outage, and follows the policy.
func (t *turn) Fetch(patience time.Duration) error {
	if health := &t.fleet.health; health.down.Load() {
		if t.fleet.outage == RefuseAll {
			return health.refusal(t.lane.Key)
		}
		return nil
	}
	asked := time.Now()
	claim := t.claim(asked, patience)
	grant, err := t.fleet.take(t.req, t.caller, claim)
	switch {
	case errors.Is(err, ErrBadRecord):
		return &transport.Refusal{Layer: rateLayer, Key: t.lane.Key, Err: err}
	case err == nil && claim.Cost > 0:
		t.receive(asked, grant)
	}
	return nil
}

// claim has no cost if the units are in stock, and the call only has to learn whether it is paused.
func (t *turn) claim(now time.Time, patience time.Duration) Claim {
	ln := t.lane
	ln.Lock()
	defer ln.Unlock()
	claim := ln.emptyClaim()
	claim.MaxWait = patience
	if claim.Cost = min(ln.stock.lacks(t.cost), claim.Burst); claim.Cost > 0 {
		claim.Extra = min(max(0, ln.Cost()-t.cost)+ln.stock.readAhead(now, claim.Rate, t.cost), claim.Burst)
	}
	return claim
}

// emptyClaim needs the lock.
func (ln *lane) emptyClaim() Claim {
	return Claim{Key: ln.Key, Rate: ln.bucket.Rate(), Burst: ln.bucket.Burst()}
}

func (t *turn) receive(asked time.Time, grant Grant) {
	ln := t.lane
	ln.Lock()
	defer ln.Unlock()
	now := time.Now()
	ln.bucket.SetLevel(now, grant.Level)
	if grant.Units > 0 {
		ln.stock.units += grant.Units
		ln.stock.fetched, ln.stock.expires = asked, now.Add(ln.bucket.Wait(now, 0)).Add(shelfLife)
	}
}
