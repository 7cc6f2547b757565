package retry

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// race is one hedged call. The first copy runs on the caller's goroutine and the second on a
// timer's, and both have ended when run returns.
type race struct {
	next    http.RoundTripper
	req     *http.Request
	budget  *Budget
	account *account

	first, second runner
	winner        atomic.Pointer[runner]
}

type runner struct {
	result
	cancel context.CancelFunc
	panic  any // of the second copy, to be raised on the caller's goroutine
}

// run returns the result for the caller, and whether it is a good answer. A delay of zero means that
// there is no second copy.
func (r *race) run(delay time.Duration) (result, bool) {
	if delay == 0 {
		only := send(r.next, r.req)
		return only, isGood(only)
	}
	r.sendBoth(delay)
	kept, dropped := &r.first, &r.second
	if winner := r.winner.Load(); winner == dropped || winner == nil && kept.err != nil && dropped.resp != nil {
		kept, dropped = dropped, kept
	}
	dropped.drop()
	if kept.resp == nil {
		kept.cancel()
	} else {
		respbody.OnEnd(kept.resp, func(error) { kept.cancel() })
	}
	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(kept.resp)
	if r.second.Attempts > 0 {
		reason := "lost"
		if r.winner.Load() == &r.second {
			reason = "won"
		}
		transport.Emit(r.req, transport.Event{Kind: transport.EventHedge, Layer: "hedge", Reason: reason, Duration: delay})
	}
	guard.Hold(nil)
	both := result{kept.resp, kept.err, kept.plus(dropped.result)}
	if dropped.MayHaveRun && mayBeOwnConflict(r.req, kept.resp) {
		return both.asOwnConflict(dropped.err), false
	}
	return both, r.winner.Load() != nil
}

func (r *race) sendBoth(delay time.Duration) {
	var firstCtx, secondCtx context.Context
	firstCtx, r.first.cancel = context.WithCancel(r.req.Context())
	secondCtx, r.second.cancel = context.WithCancel(r.req.Context())
	ended, returned := make(chan struct{}), false
	timer := time.AfterFunc(delay, func() {
		defer close(ended)
		defer func() { r.second.panic = recover() }()
		r.sendSecond(secondCtx)
	})
	defer func() {
		if !returned {
			r.second.cancel()
		}
		if !timer.Stop() {
			<-ended
		}
		if !returned || r.second.panic != nil {
			r.first.drop()
			r.second.drop()
		}
		if r.second.panic != nil {
			panic(r.second.panic)
		}
	}()
	r.send(&r.first, &r.second, r.req.WithContext(firstCtx))
	returned = true
}

func (r *race) sendSecond(ctx context.Context) {
	if ctx.Err() != nil || !r.account.withdraw(r.budget) {
		return
	}
	req := r.req.Clone(layer.WithKind(ctx, transport.AttemptHedge))
	if req.Body != nil && req.Body != http.NoBody {
		req.Body, _ = req.GetBody() // in memory, so it cannot fail
	}
	if r.send(&r.second, &r.first, req); r.second.isLocal() {
		r.account.refund()
	}
}

func (r *race) send(this, other *runner, req *http.Request) {
	this.result = send(r.next, req)
	// A conflict may be with the other copy, whose answer is then the true one.
	switch good := isGood(this.result) && !mayBeOwnConflict(req, this.resp); {
	case good && r.winner.CompareAndSwap(nil, this):
		other.cancel()
	case !good && this.resp != nil:
		respbody.Peek(this.resp) // frees its connection and slot, and keeps it whole, while the other copy runs
	}
}

func (r *runner) drop() {
	r.cancel()
	r.discard()
}

func isGood(r result) bool { return r.err == nil && signal.Read(r.resp).Kind == signal.Final }
