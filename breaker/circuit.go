package breaker

import (
	"slices"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/transport"
)

const (
	// callsPerProbe ends a rest early under heavy traffic, so that a recovery loses few calls.
	callsPerProbe = 100
	// slowFailure is how long a failure can take before a probe's verdict is no longer worth a long wait.
	slowFailure = time.Second
	// outlastFactor is how many times longer than the failures a probe must run to count as a success.
	outlastFactor = 4
	// longestRelease bounds the time over which held calls are let go.
	longestRelease = time.Second
)

// circuit is one outage of one group, from the failure that opens it until its held calls have left.
type circuit struct {
	admit.Queue
	*policy
	group *group
	state string
	// openedAfter is the number of the last attempt from before it opened.
	openedAfter int64

	holdUntil    time.Time // calls wait until then for the outage to end
	holdingSince time.Time // when the queue last began to fill

	restBegan, probeAt time.Time
	stopped            int // calls, since the rest began
	failedProbes       int
	probes             []probe // unanswered, oldest first
	passed             int     // probes that have succeeded
	probed             coverage
	trials             int // untried calls that it covers and has let pass

	releaseAt  time.Time // of the next held call, once the circuit has closed
	releaseGap time.Duration
}

type probe struct {
	number int64
	began  time.Time
}

// rest opens the circuit until its next probe.
func (c *circuit) rest(now time.Time) {
	from := now
	if c.probeAt.After(now) && c.eager { // a probe that went early has used that turn
		from = c.probeAt
	}
	c.state, c.restBegan, c.probeAt = Open, now, from.Add(c.policy.rest(c.failedProbes, c.holdUntil.Sub(from)))
	c.stopped, c.probes, c.passed = 0, nil, 0
	c.Wake()
}

// stop counts a call that has met the circuit. Where most calls fail even in good times, so do most probes, and it
// takes that many more of them to find a recovery.
func (c *circuit) stop(now time.Time) {
	c.stopped++
	if due := callsPerProbe / (1 + c.group.usual); c.eager && float64(c.stopped) >= max(due, leastCalls) && c.probeAt.After(now) && now.Sub(c.restBegan) >= firstRest {
		c.probeAt = now
		c.Wake()
	}
}

// untilProbe is how long an open circuit keeps a call from being its probe. A call unlike the latest
// probes may take the next turn early, so that a busy endpoint that stays down cannot take every turn
// from a quiet one that is back.
func (c *circuit) untilProbe(now time.Time, traits *endpoint.Traits) time.Duration {
	wait := c.probeAt.Sub(now)
	if c.eager && c.narrow && now.After(c.holdUntil) && c.isUnlikeProbes(traits) {
		wait -= c.OpenFor / 2
	}
	return max(0, wait)
}

func (c *circuit) isUnlikeProbes(traits *endpoint.Traits) bool {
	return len(c.probed.traits) > 0 && !c.probed.coversWithin(&c.group.coverage, traits)
}

// hasTrialLeft reports whether an untried call may pass. That all the other ids fail says little of one that keeps
// coming, and to find out costs one request.
func (c *circuit) hasTrialLeft() bool { return c.eager && c.lenient && c.trials < mostTraits }

// decide returns 0 if a call may go now, as a probe. Otherwise it returns when to ask again, and whether
// the call should wait that long.
func (c *circuit) decide(now time.Time, traits *endpoint.Traits) (wait time.Duration, hold bool) {
	if c.state == Open {
		return c.untilProbe(now, traits), !c.probeAt.After(c.holdUntil)
	}
	c.probes = slices.DeleteFunc(c.probes, func(p probe) bool { return now.Sub(p.began) >= c.ProbeTimeout })
	if len(c.probes)+c.passed < c.Probes {
		return 0, false
	}
	awaited := c.probes[len(c.probes)-1]
	wait = c.ProbeTimeout - now.Sub(c.probes[0].began)
	if c.eager && c.lenient { // probes that hang must not make probes rarer, or keep calls waiting
		if wait = min(wait, c.OpenFor-now.Sub(awaited.began)); wait <= 0 {
			return 0, false
		}
		awaited = c.probes[0]
	}
	verdictWait := c.ProbeTimeout
	if c.group.isSlow() {
		verdictWait = min(verdictWait, slowFailure)
	}
	hopeLeft := max(awaited.began.Add(verdictWait).Sub(now), c.holdUntil.Sub(now))
	if hopeLeft > 0 {
		wait = min(wait, hopeLeft, c.untilOutlasted(now))
	}
	return max(1, wait), hopeLeft > 0 && c.HoldFor >= 0
}

// untilOutlasted is how long it is until the probe has run so much longer than the failures did that the
// server must be working on it. A model's answer can take a minute, and held calls need not wait for that.
func (c *circuit) untilOutlasted(now time.Time) time.Duration {
	slowest := c.group.slowestQuick
	if !c.lenient || len(c.probes) == 0 || slowest == 0 || c.group.isSlow() || c.group.cut {
		return transport.Forever
	}
	return max(slowFailure, outlastFactor*slowest) - now.Sub(c.probes[0].began)
}

func (c *circuit) beginProbe(now time.Time, number int64, traits *endpoint.Traits) {
	c.state, c.probes = HalfOpen, append(c.probes, probe{number, now})
	if !c.isUnlikeProbes(traits) {
		c.probed = coverage{}
	}
	c.probed.add(traits)
}

func (c *circuit) endProbe(number int64) {
	c.probes = slices.DeleteFunc(c.probes, func(p probe) bool { return p.number == number })
	c.Wake()
}

// close lets the held calls go, evenly over half of the time in which they gathered. A server that has just
// started then sees about three times its usual rate, and not all of them at once.
func (c *circuit) close(now time.Time) {
	c.state, c.releaseAt = Closed, now
	if held := c.Len(); held > 0 {
		c.releaseGap = min(now.Sub(c.holdingSince)/2, longestRelease) / time.Duration(held)
	}
	c.Wake()
}

// retryAfter is when a refused call should come back.
func (c *circuit) retryAfter(now time.Time) time.Duration {
	if c.state == Open && c.probeAt.After(now) {
		return c.probeAt.Sub(now)
	}
	return c.OpenFor // the probes have yet to tell
}

func (c *circuit) refusal(now time.Time) *transport.Refusal {
	return &transport.Refusal{Layer: layerName, Key: c.Key, RetryAfter: c.retryAfter(now), Err: ErrOpen}
}
