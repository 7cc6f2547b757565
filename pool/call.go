package pool

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

const (
	// maxSkipped bounds the members that one call finds to be of no use.
	maxSkipped = 16
	// maxThrottles is how many members may throttle one call before it is left to the retry layer's backoff.
	maxThrottles = 3
)

// call is one request's way through the pool.
type call struct {
	pool               *Pool
	beneath, admission http.RoundTripper

	req      *http.Request
	replay   reqbody.Replay
	body     []byte // nil unless it is held for a RewriteBody
	scope    string
	free     bool    // it may go elsewhere even after it may have run
	key      uint64  // the hash of its idempotency key, or zero
	affinity uint64  // the hash of its affinity key, or zero
	luck     float64 // it prefers members that are at least this warm

	// The lock guards these.
	history    *history
	skipped    []*health
	refusal    error // why the first of them was skipped
	rejections []rejection

	throttles int
	kept      attempt.Result // what the caller gets if nothing better comes, with the outcome of all attempts
}

// newCall also returns the request for the first attempt. After an error the body is closed.
func (t *roundTripper) newCall(req *http.Request) (c *call, first *http.Request, err error) {
	ctx := req.Context()
	c = &call{
		pool: t.Pool, beneath: t.beneath, admission: t.admission, scope: transport.Scope(ctx), luck: rand.Float64(),
		free: transport.RepeatableOf(req) == transport.RepeatAnywhere, history: t.historyOf(req),
	}
	if !c.free {
		c.key = keyOf(req)
	}
	if key, _ := ctx.Value(affinityKey{}).(string); key != "" && layer.KindOf(ctx) != transport.AttemptHedge {
		c.affinity = stableHash(key)
		c.luck = unit(c.affinity) // so that a key returns to its member once, and stays
	}
	if t.set.Load().rewritesBody {
		if req, c.body, _, err = reqbody.Buffer(req, t.maxBody); err != nil {
			return nil, nil, err
		}
	}
	c.req = req
	first = c.replay.Start(req, t.maxBody)
	return c, first, nil
}

// try makes one attempt, and reports whether the call moves on to another member.
func (c *call) try(req *http.Request) bool {
	v := &visit{Context: req.Context(), pool: c.pool, call: c}
	resp, err := attempt.Send(c.admission, reqbody.Watch(req.WithContext(v)))
	outcome := transport.OutcomeOf(resp, err)
	outcome.MayHaveRun = outcome.MayHaveRun || errors.Is(err, ErrMemberGone)
	if resp != nil {
		v.receive(resp)
	}
	c.keep(attempt.Result{Resp: resp, Err: err, Outcome: outcome})
	if v.result.verdict == served && c.free && c.kept.Attempts == 1 {
		return false
	}

	var movesOn bool
	v.locked(func(now time.Time) {
		mayLeave := v.settle(outcome)
		movesOn = mayLeave && c.replay.Possible() && v.Err() == nil && c.movesOn(v, now, isUnreachable(err, outcome))
		if !movesOn {
			v.weighRejections(now)
		}
	})
	if v.announce(); movesOn && v.sent != nil {
		transport.Emit(c.req, transport.Event{
			Kind: transport.EventRetry, Layer: layerName, Key: v.member.name, Attempt: c.kept.Attempts, Status: layer.Status(resp), Err: err,
		})
	}
	return movesOn
}

// movesOn decides whether to try another member at once. It does where the fault is this member's own. Where
// the whole service may be unwell, it leaves the call to the retry layer, which has a backoff and a budget.
func (c *call) movesOn(v *visit, now time.Time, unreachable bool) bool {
	m, r := v.member, v.result
	if m == nil || r.forbidden {
		return false
	}
	if r.verdict == failed || r.verdict == throttled {
		c.history.add(m.health)
	}
	switch r.verdict {
	case noCredential, noCredit:
		return c.movesOnFromRejection(m, now)
	case throttled:
		c.throttles++
		return c.key == 0 && c.throttles < maxThrottles && slices.ContainsFunc(c.pool.set.Load().members, func(other *member) bool {
			return c.fitnessOf(other, now) <= secondary && !slices.Contains(c.history.failed, other.health)
		})
	case failed:
		const mostlyWell = 0.25
		isFirst := c.kept.Attempts == 1 && layer.KindOf(v) == transport.AttemptFirst
		if !unreachable && (!isFirst || c.key != 0 || c.pool.failureRateBeside(m) > mostlyWell) {
			return false
		}
		c.skip(m, nil)
		return c.hasMember(now, suspect)
	default:
		return false
	}
}

// skip rules m out for this call. It needs the lock.
func (c *call) skip(m *member, why error) {
	c.skipped, c.refusal = append(c.skipped, m.health), cmp.Or(c.refusal, why)
}

// keep makes an attempt's result the caller's, unless it says less than an earlier one.
func (c *call) keep(r attempt.Result) {
	sum := transport.Outcome{Attempts: c.kept.Attempts + r.Attempts, MayHaveRun: c.kept.MayHaveRun || r.MayHaveRun}
	if r.Replaces(c.kept, c.req) {
		c.drop()
		c.kept = r
	}
	c.kept.Outcome = sum
}

func (c *call) drop() {
	if c.kept.Resp != nil {
		_ = c.kept.Resp.Body.Close()
	}
	c.kept.Resp, c.kept.Err = nil, nil
}

// again returns the caller's request with a fresh body, or nil if it cannot be resent.
func (c *call) again() *http.Request {
	if c.kept.Resp != nil {
		respbody.Detach(c.kept.Resp) // its slot in a limiter may be the one that the next attempt needs
	}
	ctx := c.req.Context()
	if layer.KindOf(ctx) != transport.AttemptHedge {
		ctx = layer.WithKind(ctx, transport.AttemptRetry)
	}
	req, _ := c.replay.Next(ctx)
	return req
}

func (c *call) finish() (*http.Response, error) {
	resp, err := c.kept.Resp, c.kept.Err
	if c.kept.Resp = nil; err != nil && (c.kept.Attempts > 0 || c.history.ranAt != "") {
		err = &memberError{err, c.history}
	}
	return c.kept.Record(resp, err)
}

// end releases what the call still holds, which after a panic includes a response.
func (c *call) end() {
	c.drop()
	c.replay.Finish()
}

// memberError carries a call's history to its retry.
type memberError struct {
	error
	history *history
}

func (e *memberError) Unwrap() error { return e.error }

// Timeout is here because url.Error asks only the error directly beneath it.
func (e *memberError) Timeout() bool {
	var cause net.Error
	return errors.As(e.error, &cause) && cause.Timeout()
}

// Temporary completes [net.Error].
func (e *memberError) Temporary() bool { return e.Timeout() }
