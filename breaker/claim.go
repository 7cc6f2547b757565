package breaker

import (
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// claim is the breaker's part in one attempt. On a troubled host it is also the attempt's constraint.
type claim struct {
	call  *admit.Call
	entry *keyed.Entry[*host]
	host  *host
	observation

	counted   bool // in host.calls
	described bool // traits, and the two fields below, are set
	isHedge   bool
	mayWait   bool
	recurs    bool // the same call came lately
	untried   bool // and has not failed

	circuit *circuit // the latest that has stopped the attempt
	running bool     // it has been charged, and not yet recorded
	// provesByHeaders is set for a probe after failures that all came before any headers.
	provesByHeaders bool
}

// describe is put off until a host is troubled, so that a healthy call does not pay for it.
func (c *claim) describe() {
	if c.described {
		return
	}
	req := c.call.Req
	if c.host.breaker.policy.Load().narrow {
		c.traits = endpoint.TraitsOf(req)
		c.traits[endpoint.Route] += endpoint.Trait(endpoint.QueryNames(req.URL.RawQuery))
	}
	kind := layer.KindOf(req.Context())
	c.described, c.repeat, c.isHedge = true, kind != transport.AttemptFirst, kind == transport.AttemptHedge
	c.mayWait = !c.isHedge && !layer.HasFallback(req.Context())
}

// Needs implements admit.Claim.
func (c *claim) Needs(dst []admit.Need) ([]admit.Need, error) {
	h := c.host
	if !c.counted {
		c.counted = true
		h.calls++
	}
	if h.forced == Open {
		return dst, forcedRefusal(h.key)
	}
	if !h.troubled.Load() && h.rule == nil {
		h.numbered++
		c.number, c.circuit = h.numbered, nil
		return dst, nil
	}
	need := admit.Need{Queue: &h.breaker.passing, Constraint: c}
	if c.findCircuit(); c.circuit != nil {
		need.Queue, need.Urgent = &c.circuit.Queue, c.circuit.state != Closed // only a probe can leave
	}
	return append(dst, need), nil
}

// findCircuit leaves a call that was held with the circuit that held it, to be let go in its turn.
func (c *claim) findCircuit() {
	h := c.host
	if !h.troubled.Load() {
		c.circuit = nil
		return
	}
	now := time.Now()
	h.breaker.sweep(now)
	if !c.described {
		c.describe()
		c.recurs = !c.repeat && h.breaker.recent.add(identityOf(&c.traits))
	}
	c.untried = c.recurs && !h.hasFailed(&c.traits)
	var timeLeft time.Duration
	if deadline, ok := c.call.Req.Context().Deadline(); ok && c.mayWait {
		timeLeft = deadline.Sub(now)
	}
	switch found := h.circuitOf(now, &c.traits, timeLeft, c.untried); {
	case found != nil && found != c.circuit:
		found.stop(now)
		c.circuit = found
	case found == nil && c.circuit != nil && c.circuit.state != Closed:
		c.circuit = nil
	}
}

// Wait implements admit.Constraint.
func (c *claim) Wait(now time.Time, _ float64, _ bool) (time.Duration, error) {
	circuit := c.circuit
	switch {
	case circuit == nil:
		return 0, nil
	case circuit.state == Closed:
		return max(0, circuit.releaseAt.Sub(now)), nil
	}
	wait, hold := circuit.decide(now, &c.traits)
	if c.isHedge || wait > 0 && (!hold || !c.mayWait) {
		return 0, circuit.refusal(now)
	}
	if circuit.Len() == 0 {
		circuit.holdingSince = now
	}
	return wait, nil
}

// Forecast implements admit.Constraint.
func (c *claim) Forecast(now time.Time, _, _ float64) admit.Forecast {
	f := admit.Forecast{Reason: ErrOpen}
	if circuit := c.circuit; circuit != nil && circuit.state != Closed {
		if f.Likely = circuit.retryAfter(now); circuit.state == Open {
			f.Certain = circuit.untilProbe(now, &c.traits)
		}
	}
	return f
}

// Charge implements admit.Constraint.
func (c *claim) Charge(now time.Time, _ float64, _ bool) {
	h := c.host
	h.numbered++
	c.number, c.running = h.numbered, true
	for g := range h.groupsOf(&c.traits) {
		if g.sent(c.number); c.untried && g.circuit != nil && g.coverage.covers(&c.traits) {
			g.circuit.trials++
		}
	}
	switch circuit := c.circuit; {
	case circuit == nil:
	case circuit.state == Closed:
		circuit.releaseAt = circuit.releaseAt.Add(circuit.releaseGap)
	default:
		wasOpen := circuit.state == Open
		if circuit.beginProbe(now, c.number, &c.traits); wasOpen {
			h.note(circuit)
		}
		c.call.Probe, c.probeOf, c.round = true, circuit, circuit.failedProbes
		c.provesByHeaders = !circuit.group.cut
	}
}

// Refund implements admit.Constraint.
func (c *claim) Refund(now time.Time, _ float64) {
	c.host.record(now, &c.observation)
	c.call.Probe, c.probeOf, c.provesByHeaders, c.running, c.number = false, nil, false, false, 0
}

// Answered implements admit.Claim. A success on a healthy host is left to End, which has the lock anyway.
func (c *claim) Answered() bool {
	if c.number == 0 {
		return false // it was refunded, which recorded its end
	}
	h := c.host
	c.verdict = h.breaker.policy.Load().judge(c.call)
	stream := layer.StreamOf(c.call.Resp)
	if c.verdict != failure && stream == nil && !c.running && !h.troubled.Load() {
		return false
	}
	c.describe()
	if !c.call.Sent.IsZero() {
		c.took = max(1, time.Since(c.call.Sent))
	}
	c.expired = c.call.Err != nil && layer.PastDeadline(c.call.Req.Context())
	o, req := c.observation, c.call.Req
	c.verdict, c.running = noEvidence, false
	if stream != nil && o.verdict == success && !c.provesByHeaders {
		h.reportAtEnd(stream, req, o)
	} else {
		h.report(req, &o)
	}
	return false
}

// End implements admit.Claim.
func (c *claim) End() {
	h := c.host
	switch {
	case c.running: // a layer beneath has panicked
		h.record(time.Now(), &c.observation)
	case c.verdict == success:
		h.whole.succeeded = max(h.whole.succeeded, c.number)
	}
	if c.counted {
		h.calls--
	}
	c.entry.Release()
	c.reset()
}

// reset zeroes the claim. One that met no trouble has set few fields, and those cost less than the whole.
func (c *claim) reset() {
	if c.described || c.running {
		*c = claim{}
		return
	}
	c.call, c.entry, c.host = nil, nil, nil
	c.counted, c.number, c.verdict = false, 0, noEvidence
}
