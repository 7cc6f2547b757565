package admit

import (
	"math"
	"time"
)

// overload decides whether a flow has more calls than can ever be served. Some must lose then, and serving
// the newest first at least keeps the winners from waiting.
//
// That has a price: the calls passed over are a backlog that is lost if the overload ends. So, as in the ski rental
// problem, it is paid only once waiters have been expiring for as long as they may wait.
//
// Newest-first makes the oldest expire, so it would never end for a fixed set of workers, who could all be served
// in turn. It therefore runs for a term, after which arrival order is tried again. If arrivals then outrun sends,
// by a CUSUM test, a term twice as long follows. If sends outrun arrivals during a term, the backlog can be
// cleared, and the term ends early.
type overload struct {
	until  time.Time     // the end of the term or, before there is one, the first expiry
	term   time.Duration // zero until there has been one
	excess float64       // arrivals less sends since the term ended, and never negative
	lead   lead
}

// lead is a stretch of a term in which sends have stayed ahead of arrivals.
type lead struct {
	since     time.Time
	sends, by int
}

func (o *overload) isLasting(now time.Time) bool { return o.term > 0 && now.Before(o.until) }

// expired hears of the oldest waiter's end. One that was passed over during a term proves nothing.
func (o *overload) expired(e *entry, now time.Time) {
	if o.until.IsZero() {
		o.until = now
	} else if !e.arrived.Before(o.until) {
		o.begin(now, now.Sub(e.arrived))
	}
}

func (o *overload) arrived(e *entry, length int) {
	if o.lead.by = max(0, o.lead.by-1); o.term == 0 || o.isLasting(e.arrived) {
		return
	}
	if o.excess++; isBeyondChance(o.excess, length) {
		o.begin(e.arrived, min(e.maxWait, o.term))
	}
}

func (o *overload) served(e *entry, now time.Time) {
	if o.excess = max(0, o.excess-1); !o.isLasting(now) {
		return
	}
	l := &o.lead
	if l.by == 0 {
		*l = lead{since: now}
	}
	// A quota that comes in bursts leads for a moment each time.
	if l.sends, l.by = l.sends+1, l.by+1; now.Sub(l.since) > e.freshFor() && isBeyondChance(float64(l.by), l.sends) {
		*o = overload{until: now}
	}
}

// isBeyondChance allows three standard deviations of a Poisson count of the given mean.
func isBeyondChance(count float64, mean int) bool { return count > 3*math.Sqrt(float64(mean)) }

// begin starts a term. The first is half of the wait, so that it ends before those whom it passes over expire.
func (o *overload) begin(now time.Time, wait time.Duration) {
	const longest = 10 * time.Minute
	term := min(max(2*o.term, wait/2), longest)
	*o = overload{until: now.Add(term), term: term}
}
