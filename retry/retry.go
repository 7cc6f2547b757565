// Package retry sends a failed call again, when that can help and cannot do harm.
//
// A read, a PUT, a DELETE or a write with an idempotency key is retried after any transient failure.
// Any other write is retried only on proof that the server did not act: no connection was made, or
// the answer turned it away. A budget holds retries to a share of the calls, a server's stated wait
// is obeyed, and when nothing more can be done the caller gets the server's last real answer.
// transport.OutcomeOf tells how many attempts were made, and whether one may have run.
//
// [NewHedge] is a second layer, which sends a copy of a slow call without waiting for it to fail.
package retry

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// Retrier is the retry layer. Transports that it wraps share its budgets.
type Retrier struct {
	cfg      Config
	hosts    *keyed.Map[*host]
	overflow host
	unset    unset
}

// unset says what the user left to the defaults, which adapt in ways that a set value must not.
type unset struct{ budget, attempts, backoff bool }

// host is the state of one host and scope.
type host struct {
	account
	balances atomic.Pointer[balances] // the account's lock guards what it points to
	asleep   atomic.Int64
}

// New returns a retry layer. It panics if cfg is not valid.
func New(cfg Config) *Retrier {
	check.Must(cfg.Validate())
	r := &Retrier{cfg: cfg.withDefaults(), unset: unset{
		budget: cfg.Budget == Budget{}, attempts: cfg.MaxAttempts == 0, backoff: cfg.Backoff == nil && cfg.MinBackoff == 0 && cfg.MaxBackoff == 0,
	}}
	r.hosts = keyed.New(cfg.MaxKeys,
		func(keyed.Key) *host { return new(host) },
		func(h *host) bool { return h.idle(&r.cfg.Budget) })
	return r
}

// Wrap implements transport.Middleware.
func (r *Retrier) Wrap(next http.RoundTripper) http.RoundTripper {
	inner := layer.Over(next)
	if r.cfg.Disabled {
		return inner.Next
	}
	return &retryTransport{Retrier: r, Inner: layer.Over(attempt.Guard(inner.Next))}
}

type retryTransport struct {
	*Retrier
	layer.Inner
}

func (t *retryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.run(req, nil)
}

// run makes the attempts of a call. With a cut, req asks for the rest of a download, and the cut
// stands for its first attempt.
func (t *retryTransport) run(req *http.Request, cut *interruption) (*http.Response, error) {
	var c call // a literal would be built elsewhere and copied
	c.Config, c.req, c.host, c.gate, c.unset = &t.cfg, layer.TrackWaits(req), &t.overflow, t.Gate, t.unset
	if entry := t.hosts.AcquireHost(req.URL.Host, transport.Scope(req.Context())); entry != nil {
		defer entry.Release()
		c.host = entry.Value
	}
	req = c.replay.Start(c.req, c.MaxBody)
	defer c.replay.Finish()

	if cut != nil {
		c.retries = cut.retries
		best := c.retry(t.Next, result{err: cut.err, Outcome: transport.Outcome{Attempts: 1}})
		cut.retries = c.retries
		return best.deliver()
	}
	c.host.deposit(&c.Budget)
	if _, ok := req.Context().Deadline(); ok {
		c.began = time.Now()
	}
	resp, err := attempt.Send(t.Next, req)
	if err == nil && c.CheckRetry == nil && signal.IsPlainSuccess(resp) && !layer.FollowsWrite(req) && !layer.FollowsWrite(resp.Request) {
		c.host.note(c.req, false)
		t.makeResumable(c.req, resp)
		return resp, nil // there is nothing to judge, and nothing to add to its outcome
	}
	best := c.retry(t.Next, resultOf(req, resp, err))
	t.makeResumable(c.req, best.resp)
	return best.deliver()
}

// retry follows the first attempt with as many more as are wanted and allowed, and returns the call's result.
func (c *call) retry(next http.RoundTripper, latest result) result {
	var guard respbody.Guard
	defer guard.Close()
	best, previous := latest, latest
	for ; ; c.retries++ {
		guard.Hold(latest.resp) // earlier answers have been detached
		again, err := c.check(c.req, latest)
		if err == nil && again {
			again, err = c.backOff(latest)
		} else if latest.err == nil {
			c.host.note(c.req, false)
		}
		if err != nil {
			best = best.failed(err)
			break
		}
		if !again {
			break
		}
		if isCancelled(c.req) {
			c.refund()
			break
		}
		if !previous.MayHaveRun {
			previous = latest
		}
		ctx := layer.WithKind(c.req.Context(), transport.AttemptRetry)
		req, err := c.replay.Next(layer.WithPrevious(ctx, layer.Previous{Resp: previous.resp, Err: previous.err, Began: c.began}))
		if err != nil {
			c.refund()
			c.emit(transport.Event{Kind: transport.EventGiveUp, Reason: reasonBody}, latest)
			break
		}
		if latest = send(next, req); latest.isLocal() {
			c.refund()
		}
		if best = best.then(latest, req); latest.isDrained() {
			best = best.failed(latest.err)
			break
		}
	}
	guard.Hold(nil)
	return best
}

func hostKey(req *http.Request) keyed.Key {
	return keyed.Key{Name: transport.ByHost(req), Scope: transport.Scope(req.Context())}
}

// The reasons of transport.EventGiveUp.
const (
	reasonMayHaveRun = "may_have_run"
	reasonAttempts   = "attempts"
	reasonBody       = "body"
	reasonWait       = "wait"
	reasonQueueFull  = "queue_full"
	reasonBudget     = "budget"
)

// call is the state of one RoundTrip.
type call struct {
	*Config
	req         *http.Request
	host        *host
	gate        *layer.Gate
	replay      reqbody.Replay
	retries     int
	unset       unset
	firstFailed time.Time
	quotaWait   quotaWait
	began       time.Time // zero if it has no deadline
	// withdrew is set if the latest retry was paid for from the budget.
	withdrew bool
}

// backOff sleeps after a transient failure, or reports false if there is to be no retry.
func (c *call) backOff(failed result) (bool, error) {
	defer c.host.asleep.Add(-1)
	wait, objection := c.plan(failed, c.host.asleep.Add(1))
	if objection != "" {
		c.emit(transport.Event{Kind: transport.EventGiveUp, Reason: objection}, failed)
		return false, nil
	}
	c.emit(transport.Event{Kind: transport.EventRetry, Duration: wait}, failed)
	ctx, timer := c.req.Context(), time.NewTimer(wait)
	defer timer.Stop()
	if failed.resp != nil {
		respbody.Detach(failed.resp)
	}
	if c.gate.Sleep(ctx, timer) {
		layer.Waited(ctx, wait)
	} else if ctx.Err() == nil {
		return false, c.drained(failed)
	}
	return true, layer.Cause(ctx)
}

// plan returns the wait before a retry, or the reason against one. The budget comes last, because
// asking it spends it.
func (c *call) plan(failed result, asleep int64) (wait time.Duration, objection string) {
	ctx := c.req.Context()
	c.discount(ctx, failed)
	switch {
	case failed.MayHaveRun && !c.mayRepeat():
		return 0, reasonMayHaveRun
	case c.retries+1-c.quotaWait.uncounted >= c.maxAttempts(ctx):
		return 0, reasonAttempts
	case !c.replay.Possible():
		return 0, reasonBody
	case c.gate.Closed():
		return 0, reasonDraining
	}
	room := layer.MayWait(ctx, c.MaxWait)
	if deadline, ok := ctx.Deadline(); ok {
		room = min(room, time.Until(deadline)-max(layer.ReserveOf(failed.resp), time.Millisecond))
	}
	switch wait, fits := c.wait(c.retries-max(0, c.quotaWait.uncounted-uncountedBackoffs), failed.resp, room); {
	case !fits:
		return 0, reasonWait
	case asleep > int64(c.MaxQueue):
		return 0, reasonQueueFull
	case !c.pay(failed):
		return 0, reasonBudget
	default:
		return wait + c.untilRestarted(failed, room-wait), ""
	}
}

// pay draws on the budget. A retry that a limiter will pace adds no load, so by default it is free.
func (c *call) pay(failed result) bool {
	switch {
	case !c.unset.budget:
		c.withdrew = c.host.withdraw(&c.Budget)
	case layer.IsPaced(failed.resp):
		c.withdrew = false
		return true
	default:
		c.withdrew = c.host.withdrawFor(c.req, &c.Budget)
		c.host.note(c.req, true)
	}
	return c.withdrew
}

// refund takes back the payment for a retry that never left.
func (c *call) refund() {
	if c.withdrew {
		c.host.refund()
	}
}

func (c *call) emit(e transport.Event, failed result) {
	e.Layer, e.Attempt, e.Status, e.Err = "retry", c.retries+1, layer.Status(failed.resp), failed.err
	transport.Emit(c.req, e)
}
