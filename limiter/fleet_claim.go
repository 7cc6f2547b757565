package limiter

import (
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

// fleetClaim is one attempt at a Limiter with a Store. It needs its caller not to be paused, and it needs
// units from the store, for which it is its own admit.Remote.
type fleetClaim struct {
	rateClaim
	fleet   *fleet
	call    *admit.Call
	req     *http.Request
	arrived time.Time

	caller      *caller
	callerEntry *keyed.Entry[*caller] // nil if there was no room for it
	fromStock   bool                  // the last Wait found its units there
}

func (f *fleet) claim(call *admit.Call, rate rateClaim) admit.Claim {
	c := &fleetClaim{rateClaim: rate, fleet: f, call: call, req: call.Req}
	if f.health.claimProbe() {
		c.probe()
	}
	c.arrived = time.Now()
	return c
}

// probe tries a store that is down with an empty claim. It does so outside any queue, so that only this
// call waits.
func (c *fleetClaim) probe() {
	c.fleet.layer.Lock()
	size := c.size()
	caller, entry := c.fleet.callerOf(c.req)
	c.fleet.layer.Unlock()
	if entry != nil {
		defer entry.Release()
	}
	_, _ = c.fleet.take(c.req, caller, Claim{Key: keyed.Shorten(c.key), Rate: size.rate, Burst: size.burst})
}

func (c *fleetClaim) Needs(dst []admit.Need) ([]admit.Need, error) {
	b, err := c.bucket()
	if err != nil {
		return dst, err
	}
	if c.caller == nil {
		c.caller, c.callerEntry = c.fleet.callerOf(c.req)
	}
	dst = append(dst, admit.Need{Queue: &c.caller.queue, Constraint: c.caller})
	if c.cost == 0 {
		return dst, nil
	}
	return append(dst, admit.Need{Queue: &b.queue, Constraint: c, Cost: c.cost, Priced: c.limiter.buckets.cost != nil}), nil
}

func (c *fleetClaim) Answered() bool {
	if resp := c.call.Resp; resp != nil {
		c.fleet.sharePause(c.req, c.caller, resp)
	}
	return false
}

func (c *fleetClaim) End() {
	if c.release(); c.callerEntry != nil {
		c.callerEntry.Release()
	}
}

func (c *fleetClaim) Wait(now time.Time, cost float64, _ bool) (time.Duration, error) {
	b := &c.entry.Value
	if cost > b.tokens.Burst() {
		return admit.UntilWoken, nil
	}
	debt := b.tokens.Wait(now, 0)
	b.stock.expire(now, debt)
	b.stock.fit(now, &b.tokens)
	down := c.fleet.health.down.Load()
	c.fromStock = b.stock.serves(c.arrived) && b.stock.lacks(cost) == 0 && (down || c.caller.heardBy(b.stock.fetched))
	switch {
	case c.fromStock:
		return debt, nil
	case !down:
		return admit.MustFetch, nil
	case c.fleet.outage == RefuseAll:
		return 0, c.fleet.health.refusal(b.queue.Key)
	case c.isLocal():
		return c.localWait(now, 0, cost), nil
	}
	return 0, nil
}

// isLocal reports whether, in an outage, the key's own bucket is the limit.
func (c *fleetClaim) isLocal() bool {
	return c.fleet.outage == LocalShare && c.entry.Value.tokens.Rate() != Unlimited
}

// localWait charges each call n times over, which is to have one nth of the bucket, from the level last seen.
// A call that costs more than a share of the burst goes when the bucket is full.
func (c *fleetClaim) localWait(now time.Time, ahead, cost float64) time.Duration {
	tokens, n := &c.entry.Value.tokens, c.fleet.sharers()
	return tokens.Wait(now, ahead*n+min(cost*n, tokens.Burst()))
}

func (c *fleetClaim) Charge(now time.Time, cost float64, _ bool) {
	if b := &c.entry.Value; c.fromStock {
		b.stock.spend(now, cost)
	} else if c.isLocal() {
		b.tokens.Add(now, -cost*c.fleet.sharers())
	}
}

func (c *fleetClaim) Refund(now time.Time, cost float64) { c.Charge(now, -cost, false) }

func (c *fleetClaim) Forecast(now time.Time, ahead, cost float64) admit.Forecast {
	b := &c.entry.Value
	var wait time.Duration
	switch lacking := b.stock.lacks(ahead + cost); {
	case !c.fleet.health.down.Load() || lacking == 0:
		wait = b.tokens.Wait(now, lacking)
	case c.isLocal():
		wait = c.localWait(now, max(0, lacking-cost), cost)
	}
	return admit.Forecast{Certain: wait, Unknown: wait == 0, Never: cost > b.tokens.Burst()}
}

// Fetch returns nil after most failures too: the next Wait finds the outage, and follows the policy.
func (c *fleetClaim) Fetch(maxWait time.Duration) error {
	b, asked := &c.entry.Value, time.Now()
	claim := c.storeClaim(asked, maxWait)
	grant, err := c.fleet.take(c.req, c.caller, claim)
	if errors.Is(err, ErrBadRecord) {
		return &transport.Refusal{Layer: rateLayer, Key: b.queue.Key, Err: err}
	}
	if err == nil && claim.Cost > 0 {
		c.fleet.layer.Lock()
		defer c.fleet.layer.Unlock()
		now := time.Now()
		if b.tokens.SetLevel(now, grant.Level); grant.Units > 0 {
			b.stock.receive(grant.Units, asked, now.Add(b.tokens.Wait(now, 0)))
		}
	}
	return nil
}

// storeClaim has no cost if the units are in stock, and the call only has to learn whether it is paused.
func (c *fleetClaim) storeClaim(now time.Time, maxWait time.Duration) Claim {
	c.fleet.layer.Lock()
	defer c.fleet.layer.Unlock()
	b := &c.entry.Value
	if !b.stock.serves(c.arrived) {
		b.stock.units = 0
	}
	claim := Claim{Key: b.queue.Key, Rate: b.tokens.Rate(), Burst: b.tokens.Burst(), MaxWait: maxWait}
	if claim.Cost = min(b.stock.lacks(c.cost), claim.Burst); claim.Cost > 0 {
		claim.Extra = min(b.stock.extra(now, claim.Rate, c.cost, max(0, b.queue.Cost()-c.cost)), claim.Burst)
	}
	return claim
}
