package fallback

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// share is how long a target has to begin its answer, when left remains of the call's deadline and
// some targets remain after it. Zero is no limit of this layer's.
func share(left, timeout time.Duration, remaining int, lastResort bool) time.Duration {
	most := left - min(left/10, time.Second)
	switch {
	case left <= 0 || remaining == 0 && !lastResort:
		return timeout
	case remaining == 0:
		return min(cmp.Or(timeout, most), most)
	}
	return min(cmp.Or(timeout, left/2), most)
}

// turn is the context of one target's share of the time. Queues and backoffs see its deadline, and
// give up rather than outwait it. Unlike that of context.WithDeadline, the deadline is lifted when an
// answer begins, so that it never cuts a body. A nil turn has no limit.
type turn struct {
	context.Context
	cancel   context.CancelCauseFunc
	deadline time.Time
	timer    *time.Timer
	timeout  transport.TimeoutError

	state             atomic.Int32
	sought, connected atomic.Bool
	handedOver        bool
}

// The states of a turn.
const (
	running int32 = iota
	lifted
	cut
)

// beginTurn starts the clock. A call that is not free to go elsewhere after doubt gains nothing by
// being cut in mid-request, so it is cut only while it has yet to get its first connection.
func beginTurn(parent context.Context, limit time.Duration, free bool) (context.Context, *turn) {
	if limit == 0 {
		return parent, nil
	}
	t := &turn{deadline: time.Now().Add(limit), timeout: transport.TimeoutError{Limit: "target", After: limit}}
	if !free {
		parent = httptrace.WithClientTrace(parent, &httptrace.ClientTrace{
			GetConn: func(string) { t.sought.Store(true) },
			GotConn: func(httptrace.GotConnInfo) { t.connected.Store(true) },
		})
	}
	t.Context, t.cancel = context.WithCancelCause(parent)
	t.timer = time.AfterFunc(limit, func() {
		if !free && (!t.sought.Load() || t.connected.Load()) {
			t.state.CompareAndSwap(running, lifted)
		} else if t.state.CompareAndSwap(running, cut) {
			t.cancel(&t.timeout)
		}
	})
	return t, t
}

func (t *turn) Deadline() (time.Time, bool) {
	outer, ok := t.Context.Deadline()
	if t.state.Load() == lifted || ok && outer.Before(t.deadline) {
		return outer, ok
	}
	return t.deadline, true
}

// explain replaces the error of a target that was cut, which may say only "context canceled".
func (t *turn) explain(err error) error {
	var refusal *transport.Refusal
	if t == nil || t.state.Load() != cut || errors.As(err, &refusal) {
		return err
	}
	return &t.timeout
}

// handOver lifts the limit and leaves the turn to end with the body of resp. It returns an error if
// the cut came first.
func (t *turn) handOver(resp *http.Response) error {
	if t == nil {
		return nil
	}
	t.timer.Stop()
	t.state.CompareAndSwap(running, lifted)
	t.handedOver = true
	respbody.OnEnd(resp, func(error) { t.cancel(nil) })
	return t.explain(nil)
}

func (t *turn) endUnlessHandedOver() {
	if t != nil && !t.handedOver {
		t.timer.Stop()
		t.cancel(nil)
	}
}
