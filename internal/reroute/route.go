package reroute

import (
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	// badAfter is how many failures in a row make a pool bad. One timeout does so too.
	badAfter = 3
	// An origin may have newPoolBurst new pools at once, and then one in each newPoolInterval, so that
	// a server that is failing everywhere does not also get a storm of handshakes.
	newPoolBurst    = 3
	newPoolInterval = 5 * time.Second
	// redialAfter is how long the current pool gets everything after the spare one failed to connect.
	// What connections it has are then the only ones to be had.
	redialAfter = time.Second
	// routeLife is how long a route outlives its last use. It is longer than a clone's idle connections live.
	routeLife = 2 * time.Minute
)

// pool is one transport's connections to an origin. Its route's lock guards its fields.
type pool struct {
	*http.Transport
	failures int    // since its last answer
	addr     string // of its latest request
}

func (p *pool) bad() bool { return p.failures >= badAfter }

// route chooses between two pools for one origin.
type route struct {
	base     *pool
	hostname string

	mu             sync.Mutex
	current, spare *pool // spare is nil until it is needed
	addresses      addresses
	timedOut       bool      // the latest failure was a timeout
	used           time.Time // when it last did more than pass a healthy call to the base
	noDialUntil    time.Time
	nextPool       time.Time // GCRA's theoretical arrival time
}

func newRoute(base *http.Transport, hostname string) *route {
	r := &route{base: &pool{Transport: base}, hostname: hostname, used: time.Now()}
	r.current = r.base
	if _, err := netip.ParseAddr(hostname); err == nil {
		r.addresses.single = true
	}
	return r
}

// pick returns the pool for a request.
func (r *route) pick(why purpose) *pool {
	var dropped *pool
	defer func() { r.closeIdleOf(dropped) }() // outside the lock, since closing a TLS connection writes to it
	r.mu.Lock()
	defer r.mu.Unlock()
	if why == afterStall {
		r.timedOut = true
		r.current.failures = max(r.current.failures, badAfter)
	}
	// One error from a server's only address is no reason for a new connection.
	leave := r.current.bad() || why >= hedge || why == retry && (r.timedOut || !r.addresses.single)
	if leave || r.current != r.base {
		r.used = time.Now()
	}
	if !leave || r.used.Before(r.noDialUntil) {
		return r.current
	}
	if r.needsSpare(why) {
		dropped = r.replaceSpare()
	}
	if r.spare == nil || r.spare.bad() || why != hedge && r.spare.failures > 0 && r.spare.failures >= r.current.failures {
		return r.current
	}
	return r.spare
}

// needsSpare reports whether a new pool may do better than either of those at hand.
func (r *route) needsSpare(why purpose) bool {
	if r.spare == nil {
		return true
	}
	return r.spare.bad() && (r.current.bad() || why == hedge) ||
		r.spare.failures > 0 && r.current.failures > 0 && r.addresses.untried()
}

// replaceSpare makes a new spare pool if one is allowed, and returns the old one.
func (r *route) replaceSpare() (dropped *pool) {
	now := time.Now()
	if r.nextPool.Before(now) {
		r.nextPool = now
	}
	if r.nextPool.Sub(now) > (newPoolBurst-1)*newPoolInterval {
		return nil
	}
	r.nextPool = r.nextPool.Add(newPoolInterval)
	r.addresses.avoid(r.current.addr, now)
	dropped, r.spare = r.spare, &pool{Transport: r.clone()}
	return dropped
}

// report takes the verdict on a request that p sent to addr, which is "" if it is not known.
func (r *route) report(p *pool, addr string, v verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if addr != "" {
		p.addr = addr
	}
	if v == answered {
		p.failures = 0
		if p == r.spare && r.current.bad() {
			r.current, r.spare = r.spare, r.current
		}
		return
	}
	r.used = time.Now()
	if v == abandoned {
		if p == r.current { // most hedges lose on a healthy pool
			p.failures++
		}
		return
	}
	p.failures++
	if v == unconnected && p == r.spare {
		r.noDialUntil = r.used.Add(redialAfter)
	}
	if r.timedOut = v == timedOut; r.timedOut {
		p.failures = max(p.failures, badAfter)
	}
	if addr != "" {
		r.addresses.avoid(addr, r.used)
	}
}

func (r *route) expired() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.used) > routeLife
}

func (r *route) closeIdle() {
	r.mu.Lock()
	current, spare := r.current, r.spare
	r.mu.Unlock()
	r.closeIdleOf(current)
	r.closeIdleOf(spare)
}

// closeIdleOf spares the base, which has the connections of other origins too.
func (r *route) closeIdleOf(p *pool) {
	if p != nil && p != r.base {
		p.CloseIdleConnections()
	}
}
