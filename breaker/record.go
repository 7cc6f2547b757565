package breaker

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/layer"
)

// observation is what one attempt showed. It needs no response, so it can be recorded at any time.
type observation struct {
	verdict verdict
	number  int64 // in order of sending
	traits  endpoint.Traits
	repeat  bool          // a retry or a hedge, and so not a call of its own
	took    time.Duration // zero if it was not timed
	cut     bool          // it failed after its headers
	expired bool          // it failed because its own deadline passed

	// The circuit of which it was a probe, and how many probes of that had failed before.
	probeOf *circuit
	round   int
}

// report is record for a caller that does not hold the lock.
func (h *host) report(req *http.Request, o *observation) {
	h.breaker.layer.Lock()
	h.record(time.Now(), o)
	h.breaker.layer.Unlock()
	h.announce(req)
}

// reportAtEnd judges a stream by its end, since its status is 200 even if it then breaks off.
func (h *host) reportAtEnd(stream *layer.Stream, req *http.Request, o observation) {
	stream.OnEnd(func(failed bool) {
		o.verdict, o.cut = failureIf(failed), failed
		h.report(req, &o)
	})
}

// record takes in what an attempt showed.
func (h *host) record(now time.Time, o *observation) {
	if h.rule != nil && o.number > h.rule.since {
		h.rule.ended++
	}
	for g := range h.groupsOf(&o.traits) {
		g.ended(o.number)
	}
	switch c := o.probeOf; {
	case h.forced != "":
	case c != nil && c.state == HalfOpen && c.failedProbes == o.round:
		h.recordProbe(now, c, o)
	case h.rule != nil:
		h.recordByFixedRule(now, o)
	case o.verdict == success:
		h.recordSuccess(now, o)
	case o.verdict == failure:
		h.recordFailure(now, o)
	}
}

// recordProbe counts a failed probe against its own group alone, whose trouble is already known.
func (h *host) recordProbe(now time.Time, c *circuit, o *observation) {
	c.endProbe(o.number)
	switch {
	case o.verdict == failure:
		c.group.fail(now, o)
		c.failedProbes++
		c.rest(now)
		h.note(c)
	case o.verdict == success, o.verdict == throttled && c.lenient:
		if c.passed++; c.passed >= c.Probes {
			h.close(now, c.group)
			h.recordSuccess(now, o)
		}
	}
}

func (h *host) recordByFixedRule(now time.Time, o *observation) {
	switch {
	case h.whole.circuit != nil, o.number <= h.closedAfter:
	case o.verdict == success:
		h.rule.succeed()
	case o.verdict == failure:
		h.beTroubled()
		if h.whole.fail(now, o); h.rule.fail(&h.breaker.policy.Load().Config, o.number) {
			h.open(now, &h.whole)
		}
	}
}

func (h *host) recordSuccess(now time.Time, o *observation) {
	if run := &h.whole.streak; run.attempts >= leastAttempts && o.number >= run.first {
		h.closeOutrun(now, run)
	}
	for g := range h.groupsOf(&o.traits) {
		// Where the user has set how a circuit closes, only a call that it does not stop can close it early.
		if c := g.circuit; c == nil || c.lenient || c.narrow && !g.coverage.covers(&o.traits) {
			h.succeed(now, g, o.number)
		}
	}
}

// closeOutrun hears that a run of the calls that were let pass has ended in a success. An earlier run that was no
// longer may have been chance too. Its circuit opens again if the run goes on for longer than is now usual.
func (h *host) closeOutrun(now time.Time, run *streak) {
	for _, g := range h.groups {
		if c := g.circuit; c != nil && c.eager && c.lenient && c.openedAfter < run.first && g.attempts <= run.attempts {
			h.close(now, g)
		}
	}
}

func (h *host) succeed(now time.Time, g *group, number int64) {
	if g.succeed(number) {
		g.coverage = coverage{traits: g.coverage.traits[:0]}
		h.close(now, g)
	}
}

func (h *host) recordFailure(now time.Time, o *observation) {
	if h.beTroubled(); h.breaker.policy.Load().narrow && o.traits[0] != 0 { // it has none if it began under fixed counts
		h.addGroups(&o.traits)
	}
	var widest *group
	for g := range h.groupsOf(&o.traits) {
		if !g.fail(now, o) {
			continue
		}
		g.coverage.add(&o.traits)
		// A group with little history is judged by that of the whole key.
		if widest == nil && g.circuit == nil && g.isOutage(o.number) && g.attempts >= h.whole.enough() {
			widest = g
		}
	}
	if widest != nil && h.circuitOf(now, &o.traits, 0, false) == nil {
		h.open(now, widest)
	}
}
