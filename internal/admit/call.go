package admit

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// Call is one attempt at one admission point.
type Call struct {
	attempt
	reusable
}

// attempt is the part of a Call that is zeroed for the next one.
type attempt struct {
	Req *http.Request
	// Probe is set by a breaker that sends the attempt as a trial.
	Probe bool

	// Sent is when the attempt left. To spare the clock, it is zero if the attempt needed no constraint.
	Sent time.Time
	// Waited is how long it was held before that.
	Waited time.Duration

	Resp *http.Response
	Err  error
	// Paced is set by a layer that takes Resp for a quota's refusal, and will pace the retry.
	Paced bool
	// Dropped says that the attempt was a [Candidate] that was not chosen. Its call has not given up.
	Dropped bool

	point   *point
	outer   *relay // of the nearest point further out, or nil
	charged bool
	key     durationKey
	sampled time.Time // when it left, if it needed no constraint and is timed even so

	takenOver []*relay // the outer points whose claims this attempt is also waiting for

	bodyOpen  bool // the request's body is still this layer's to close
	neverLeft bool // a layer beneath kept the attempt from the base
	answered  bool
	plain     bool // see signal.IsPlainSuccess
}

func newCall(p *point, req *http.Request) *Call {
	c := calls.Get().(*Call)
	c.point, c.Req, c.outer, c.bodyOpen = p, req, relayOf(req), true
	return c
}

// TimedOutInQueue reports whether the attempt ran out of time after it had been held for longer than the server
// was given, so that the server is not to blame.
func (c *Call) TimedOutInQueue() bool {
	return c.Err != nil && (c.neverLeft || c.Waited > 0 && c.Waited >= time.Since(c.Sent)) && layer.TimedOut(c.Req.Context())
}

// Verdict is signal.Read of Resp, which must not be nil.
func (c *Call) Verdict() signal.Verdict {
	if c.plain {
		return signal.Verdict{}
	}
	return signal.Read(c.Resp)
}

// admit returns nil once every constraint has been charged.
func (c *Call) admit() error {
	err := c.claim()
	if err == nil {
		err = c.await()
	}
	c.bodyOpen = false
	return err
}

func (c *Call) claim() error {
	for _, l := range c.point.layers {
		claim, err := l.Claim(c)
		if err != nil {
			return err
		}
		if claim != nil {
			c.claims = append(c.claims, claim)
		}
	}
	return nil
}

func (c *Call) await() (err error) {
	if c.point.Gate.Closed() {
		return layer.Drained()
	}
	lock := c.point.layers[0]
	if c.outer != nil && c.outer.refunded.Load() { // an earlier attempt was refused here, so this one must pay there too
		return c.queue(lock)
	}
	s := lock.own.lock()
	if c.needs, err = c.collect(c.needs); err != nil || len(c.needs) == 0 {
		c.sample()
		s.unlock()
		return err
	}
	sent, err := c.sendAtOnce()
	s.unlock()
	if sent || err != nil {
		return err
	}
	return c.queue(lock)
}

func (c *Call) collect(dst []Need) (needs []Need, err error) {
	for _, r := range c.takenOver {
		if dst, err = r.call.collectOwn(dst); err != nil {
			return dst, err
		}
	}
	return c.collectOwn(dst)
}

func (c *Call) collectOwn(dst []Need) (needs []Need, err error) {
	for _, claim := range c.claims {
		if dst, err = claim.Needs(dst); err != nil {
			break
		}
	}
	return dst, err
}

func (c *Call) sendAtOnce() (sent bool, err error) {
	if ctx := c.Req.Context(); ctx.Err() != nil { // so that it spends nothing
		return false, layer.Cause(ctx)
	}
	now := time.Now()
	for i := range c.needs {
		n := &c.needs[i]
		if wait, err := n.Constraint.Wait(now, n.Cost, false); wait != 0 || err != nil || n.Queue.isContended() {
			return false, err
		}
	}
	c.charge(now, false)
	return true, nil
}

func (c *Call) charge(now time.Time, queued bool) {
	for i := range c.needs {
		c.needs[i].Constraint.Charge(now, c.needs[i].Cost, queued)
	}
	c.Sent, c.charged = now, true
	for _, r := range c.takenOver { // each call keeps its own needs, in case a third point takes them over
		outer := r.call
		r.refunded.Store(false)
		outer.needs, _ = outer.collectOwn(outer.needs[:0])
		outer.charged, c.needs = true, c.needs[min(len(c.needs), len(outer.needs)):]
	}
}

func (c *Call) queue(lock *Layer) error {
	c.Req = layer.TrackWaits(c.Req)
	w, slept := c.waitForRoom(lock)
	now := time.Now()
	w.breakdown.report(w.last, w.arrived, now)
	if waited := now.Sub(w.arrived); slept && waited > 0 {
		c.Waited = waited
		layer.Waited(c.Req.Context(), waited)
		callctx.AdmissionOf(c.Req.Context()).HeldUntil(now)
		transport.Emit(c.Req, transport.Event{
			Kind: transport.EventQueued, Layer: w.last.Layer.Name, Key: w.last.Key, Duration: waited, Queued: w.stillQueued,
		})
	}
	return w.err
}

func (c *Call) waitForRoom(lock *Layer) (w *waiter, slept bool) {
	for r := c.outer; r != nil; r = r.outer {
		join(lock, r.lock)
	}
	w = newWaiter(c)
	c.point.Gate.Watch(w.wake)
	defer c.point.Gate.Unwatch(w.wake)
	lock.Lock()
	defer lock.Unlock()
	w.arrived = time.Now()
	defer c.releaseOuter()
	for r := c.outer; r != nil && r.isUnspent(r != c.outer); r = r.outer {
		r.handOver(w)
	}
	if c.needs, w.err = c.collect(c.needs[:0]); w.err != nil {
		return w, false
	}
	return w, w.wait(lock, w.arrived)
}

// InArrivalOrder reports whether the call may not pass one that came before it.
func (c *Call) InArrivalOrder() bool {
	return c.point.inArrivalOrder() || slices.ContainsFunc(c.takenOver, func(r *relay) bool { return r.call.point.inArrivalOrder() })
}

// reserve is the time that a call with this much in all needs for its answer. It needs the lock.
func (c *Call) reserve(budget time.Duration) time.Duration {
	if len(c.point.durations) == 0 {
		return 0
	}
	return c.point.durations.reserve(c.durationKey(), budget)
}

// least is the time that the call is sure to need for its answer, or zero. It takes the lock.
func (c *Call) least() time.Duration {
	deadline, ok := c.Req.Context().Deadline()
	if !ok {
		return 0
	}
	c.point.layers[0].Lock()
	defer c.point.layers[0].Unlock()
	return c.point.durations.least(c.durationKey(), c.timeout(deadline, time.Now().Add(-c.Waited)))
}

// timeout is the time that the call had in all, given when this attempt arrived.
func (c *Call) timeout(deadline, arrived time.Time) time.Duration {
	if p := layer.PreviousOf(c.Req.Context()); p != nil && !p.Began.IsZero() {
		return deadline.Sub(p.Began)
	}
	return deadline.Sub(arrived)
}

func (c *Call) durationKey() durationKey {
	if c.key == (durationKey{}) {
		c.key = durationKeyOf(c.Req)
	}
	return c.key
}

func (c *Call) send() {
	if c.outer != nil && !c.point.usesCandidates {
		c.outer.passed.Add(1)
	}
	if c.point.relays {
		c.sendRelayed()
	} else {
		c.Resp, c.Err = c.point.Next.RoundTrip(c.Req)
	}
}

// finish ends the claims that do not wait for the body. It also runs after a panic.
func (c *Call) finish() {
	if c.bodyOpen && c.Req.Body != nil {
		_ = c.Req.Body.Close()
	}
	lock := c.point.layers[0]
	if c.answered && len(c.holding) > 0 && !respbody.IsEmpty(c.Req, c.Resp) {
		held := slices.Clone(c.holding)
		c.made = slices.DeleteFunc(c.made, func(claim Claim) bool { return slices.Contains(held, claim) })
		respbody.OnEndOrCancel(c.Req.Context(), c.Resp, func(error) { endClaims(lock, held) })
	} else if len(c.holding) > 0 {
		c.claims = append(c.claims, c.holding...)
	}
	endClaims(lock, c.claims)
	if sent := cmp.Or(c.Sent, c.sampled); c.answered && !sent.IsZero() {
		c.timeToEnd(sent)
	}
	c.recycle()
}
