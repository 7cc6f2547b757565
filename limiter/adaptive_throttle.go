package limiter

import (
	"maps"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/transport"
)

// maxThrottles bounds the families of one account that are throttled apart. Any more share one lane.
const maxThrottles = 16

// flowingAfter is how many calls in a row can pass even while a limit is still being found.
const flowingAfter = 3

// family is a method and the first telling segment of a path. The zero family is all that found no room.
// Refusals that state a pause are kept apart, so that it holds no call which has only drawn bare ones.
type family struct {
	method endpoint.Trait
	path   uint64
	pauses bool
}

// throttleLane is the refusals of one family that no stated count explains, and the limit learned from them.
// It applies only to the calls that its blame covers.
type throttleLane struct {
	lane
	learn.Throttle
	blame learn.Blame
	lanePause

	opened     time.Time
	refused    bool // by more than what may be a fault
	admitted   bool // a covered call has passed
	othersPass bool // one that is not covered has, and was sent after the first refusal
	flowing    int  // covered calls that have passed since the last refusal
}

func (t *throttleLane) idle(now time.Time) bool {
	return t.lane.idle(now) && !t.paused.InUse() && t.Idle(now)
}

func (c *account) throttleOf(f family) *throttleLane {
	if t := c.throttles[f]; t != nil {
		return t
	}
	return c.throttles[family{}]
}

func (c *account) openThrottle(f family, now time.Time) *throttleLane {
	if t := c.throttleOf(f); t != nil {
		return t
	}
	if len(c.throttles) >= maxThrottles {
		maps.DeleteFunc(c.throttles, func(_ family, t *throttleLane) bool { return t.idle(now) })
	}
	if len(c.throttles) >= maxThrottles {
		f = family{}
	}
	if c.throttles == nil {
		c.throttles = map[family]*throttleLane{}
	}
	t := &throttleLane{lane: c.newLane(""), opened: now}
	t.paused, t.Twin = admit.Queue{Layer: t.Layer, Key: t.Key, Twin: &t.Queue}, &t.paused
	c.throttles[f] = t
	return t
}

// throttleClaim is the constraint of a throttleLane on one attempt.
type throttleClaim struct {
	needed, charged *throttleLane
	ticket          learn.Ticket
	pauseClaim
}

func (c *throttleClaim) Wait(now time.Time, _ float64, _ bool) (time.Duration, error) {
	if left := c.left(c.needed, now); left > 0 {
		return left, nil
	}
	wait := c.needed.Throttle.Wait(now)
	if wait == learn.UntilDone {
		wait = admit.UntilWoken
	}
	return wait, nil
}

func (c *throttleClaim) Charge(now time.Time, _ float64, queued bool) {
	c.charged, c.ticket = c.needed, c.needed.Spend(now, queued)
}

func (c *throttleClaim) Refund(time.Time, float64) { c.end() }

func (c *throttleClaim) Forecast(now time.Time, ahead, _ float64) admit.Forecast {
	f := c.needed.Forecast(now, 0, 0)
	if left := c.left(c.needed, now); left != f.Certain {
		f = admit.Forecast{Certain: left, Likely: left}
		if left > learn.LongestPause-time.Second { // it may have been cut short
			f.Likely = max(left, c.needed.pause.Stated(now))
		}
	}
	f.Likely = max(f.Likely, c.needed.Likely(now, ahead))
	return f
}

func (c *throttleClaim) end() {
	if t := c.charged; t != nil {
		t.Done(&c.ticket)
		t.Wake()
		c.charged, c.ticket = nil, learn.Ticket{}
	}
}

// noteShed tells the lane if the call gave up without being sent.
func (c *attemptClaim) noteShed() {
	t := c.throttle.needed
	if t == nil || c.throttle.charged != nil || c.call.Resp != nil || c.call.Dropped {
		return
	}
	now := time.Now()
	if c.throttle.left(t, now) > 0 {
		return // a stated pause gives nobody a turn, and says nothing of the pace
	}
	t.blame.Shed(c.traits())
	if t.Shed(now) {
		t.Wake()
	}
}

func (c *attemptClaim) family(pauses bool) family {
	return family{c.traits()[endpoint.Method], c.endpoint.Family, pauses}
}

// throttles returns the lanes of the call's family, of which the first that covers it binds it. Either may be nil.
func (c *attemptClaim) throttles() (lanes [2]*throttleLane) {
	if acct := c.account.Value; len(acct.throttles) > 0 {
		if lanes = [...]*throttleLane{acct.throttleOf(c.family(true)), acct.throttleOf(c.family(false))}; lanes[0] == lanes[1] {
			lanes[1] = nil
		}
	}
	return lanes
}

// hearPass tells a lane of the call's family that the call has passed.
func (c *attemptClaim) hearPass(events []transport.Event, t *throttleLane, now time.Time) []transport.Event {
	traits, ticket := c.traits(), &c.throttle.ticket
	if t != c.throttle.charged {
		ticket = new(learn.Ticket)
	}
	if t == c.throttle.scouts {
		t.blame.Spare(*traits)
		t.paused.Reconsider()
	}
	if t.blame.Pass(traits); t.blame.Covers(traits) {
		t.admitted, t.flowing = true, t.flowing+1
		t.Pass(now, ticket)
	} else if c.asked.After(t.opened) {
		t.othersPass = true
	}
	t.Wake()
	return t.announce(events, now, t.View)
}

// hearRefusal learns from a refusal that no stated count explains, and says what that means for a retry.
func (c *attemptClaim) hearRefusal(events []transport.Event, a *answer) []transport.Event {
	t := c.throttle.charged
	if t == nil || a.Pause > 0 {
		t = c.account.Value.openThrottle(c.family(a.Pause > 0), a.At)
	}
	if t != c.throttle.charged {
		c.throttle.end()
	}
	// A refusal can be waited out only if calls like this one pass at other times.
	passes := t.admitted || !t.othersPass && c.adaptive.passed.has(c.call.Req)
	t.NoCap = c.adaptive.cfg.NoCap
	if t.othersPass && !t.blame.Covers(c.traits()) {
		t.Widen(a.At)
	}
	t.blame.Refuse(c.traits(), a.local)
	refusal, spared := a.Answer, !a.local && t.blame.Spares(c.traits())
	if spared {
		refusal.Pause = 0 // to calls that the wait does not hold, it is a refusal like any other
	}
	v := t.Refuse(&c.throttle.ticket, &refusal, passes)
	if a.Pause > 0 && (v.Binds || spared) {
		events = c.hearPause(events, t, a)
	}
	c.call.Paced = c.call.Paced || v.Limit
	// A retry that is refused while others are admitted may be at fault itself.
	atFault := t.flowing > flowingAfter && layer.KindOf(c.call.Req.Context()) == transport.AttemptRetry
	a.temporary = (v.Limit || a.Outcome == learn.Refused) && passes && !atFault
	t.refused, t.flowing = t.refused || a.Outcome == learn.Refused, 0
	t.Wake()
	return t.announce(events, a.At, t.View)
}
