package learn

import (
	"time"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/quota"
)

// partition finds that readings which look alike are of different counts, as when each tenant or id has its own.
// Other clients can explain a count that falls, but nothing explains one that comes back sooner than it said:
//
//	remaining ≤ earlier remaining + (limit − earlier remaining) × time between / earlier reset
//
// Readings that break this for different callers, and not for the same one, cannot be followed as one count. Refusals
// then set the pace, and their [Blame] finds whom it is for. Families are told apart by [Quota.Contradicts].
type partition struct {
	// The earlier reading.
	call             Caller
	remaining, limit float64
	sentAt, heardAt  seconds
	wholeIn          seconds // at the soonest

	leaps int
	until seconds // when they are forgotten
}

// Caller is what a server may keep a count for, within a family of endpoints. An id may be a word, and so part of
// the route.
type Caller struct {
	family         uint64
	tenant, target endpoint.Trait
}

// CallerOf returns the Caller of a call to e.
func CallerOf(e endpoint.ID, call *endpoint.Traits) Caller {
	return Caller{e.Family ^ uint64(call[endpoint.Method]), call[endpoint.Tenant], call[endpoint.Target]}
}

func (p *partition) found() bool { return p.leaps >= manyValues }

// observe compares a reading with the earlier one, unless their calls may have arrived in either order.
func (p *partition) observe(now seconds, m Mark, r *quota.Reading, call Caller) {
	if m.batch == nil || m.at < p.heardAt {
		return
	}
	leapt := p.wholeIn > 0 && call.family == p.call.family && r.Limit == p.limit &&
		r.Remaining > p.remaining+(p.limit-p.remaining)*(now-p.sentAt)/p.wholeIn
	switch {
	case leapt && call != p.call:
		p.leaps, p.until = p.leaps+1, now+memory
	case leapt || now > p.until:
		p.leaps = 0
	}
	p.call, p.remaining, p.limit, p.sentAt, p.heardAt, p.wholeIn = call, r.Remaining, r.Limit, m.at, now, 0
	// Tokens come back when a call proves cheap, and a server that names a quota has said what it covers.
	if r.Reset != quota.NoReset && r.Unit == quota.Requests && r.Resource == "" {
		p.wholeIn = (r.Reset - r.Grain).Seconds()
		if !r.At.IsZero() { // it is counted from a Date of whole seconds
			p.wholeIn -= time.Second.Seconds()
		}
	}
}
