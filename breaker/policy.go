package breaker

import (
	"cmp"
	"time"
)

const (
	// firstRest is the default rule's wait before the first probe. Each failed probe doubles it.
	firstRest = 100 * time.Millisecond
	// longestHeldRest bounds that wait while calls are being held.
	longestHeldRest = time.Second
)

// policy is a Config with its defaults, and what follows from the fields that were left zero.
type policy struct {
	Config
	fixed  bool // the fixed rule opens circuits, and not the default one
	narrow bool // the calls of one key can fail apart
	// eager has a circuit probe sooner than OpenFor, early in an outage and under heavy traffic.
	eager bool
	// lenient closes a circuit on any sign of life.
	lenient bool
}

func newPolicy(c Config) *policy {
	fixed := c.FailureRatio > 0 || c.MinAttempts != 0 || c.Window != 0 || c.ConsecutiveFailures != 0
	p := &policy{
		fixed: fixed, narrow: !fixed && c.Key == nil, eager: !fixed && c.OpenFor == 0,
		lenient: !fixed && c.Probes == 0 && c.ProbeTimeout == 0,
	}
	if p.eager {
		c.HoldFor = cmp.Or(c.HoldFor, 4*time.Second)
	}
	if p.lenient {
		c.Probes = 1
	}
	c.FailureRatio = cmp.Or(c.FailureRatio, 0.5)
	c.MinAttempts = cmp.Or(c.MinAttempts, 20)
	c.Window = cmp.Or(c.Window, 10*time.Second)
	c.ConsecutiveFailures = cmp.Or(c.ConsecutiveFailures, 20)
	c.OpenFor = cmp.Or(c.OpenFor, 1500*time.Millisecond)
	c.Probes = cmp.Or(c.Probes, 3)
	c.ProbeTimeout = cmp.Or(c.ProbeTimeout, 5*time.Second)
	p.Config = c
	return p
}

// longestHold bounds one call's wait, which probes that tell nothing could otherwise draw out.
func (p *policy) longestHold() time.Duration {
	const day = 24 * time.Hour // keeps the sum from overflowing
	return min(max(0, p.HoldFor), day) + min(p.ProbeTimeout, day) + longestRelease
}

// rest is the wait before the next probe, when so many probes have failed and calls are held for
// holdLeft longer. The last probe of the hold comes at its end.
func (p *policy) rest(failedProbes int, holdLeft time.Duration) time.Duration {
	if !p.eager {
		return p.OpenFor
	}
	rest := min(firstRest<<min(failedProbes, 8), p.OpenFor)
	if holdLeft > 0 {
		return min(rest, longestHeldRest, holdLeft)
	}
	return rest
}
