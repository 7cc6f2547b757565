package admit

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/layer"
)

// relay is the context of an attempt that has passed one point, and may wait again beneath it: in a layer
// that is not steady's, or at a second point beyond one.
//
// The first point cannot leave its charges to the second, because the layer between may never call it. So if
// the second has to hold the attempt, it takes over the first one's claims: they are refunded, and charged
// again together with its own.
type relay struct {
	context.Context
	admission callctx.Admission
	lock      *Layer
	method    string
	path      string
	outer     *relay       // of a point further out
	passed    atomic.Int32 // how many attempts the next point has let go
	reached   atomic.Bool  // the base
	refunded  atomic.Bool  // and not yet charged again

	// The lock guards these.
	call   *Call   // nil once its attempt has returned
	waiter *waiter // that has taken over its claims
}

type relayKey struct{}

func (r *relay) Value(key any) any {
	switch key.(type) {
	case relayKey:
		return r
	case callctx.AdmissionKey:
		return &r.admission
	}
	return r.Context.Value(key)
}

// relayOf returns the relay of req, or nil. A layer may make calls of its own with the context, such as one
// for a token, and those have none.
func relayOf(req *http.Request) *relay {
	if r, ok := req.Context().Value(relayKey{}).(*relay); ok && r.method == req.Method && r.path == req.URL.Path && !r.admission.Ended.Load() {
		return r
	}
	return nil
}

func (c *Call) sendRelayed() {
	c.Req = layer.TrackWaits(c.Req)
	ctx, lock := c.Req.Context(), c.point.layers[0]
	r := &relay{Context: ctx, lock: lock, method: c.Req.Method, path: c.Req.URL.Path, call: c, outer: c.outer}
	a := &r.admission
	a.At, a.Waited, a.Probe, a.Outer = time.Now(), c.Waited, c.Probe, callctx.AdmissionOf(ctx)
	if deadline, ok := ctx.Deadline(); ok {
		lock.Lock()
		a.Reserve = c.reserve(deadline.Sub(a.At) + c.Waited)
		lock.Unlock()
	}
	defer r.end()
	c.Resp, c.Err = c.point.Next.RoundTrip(c.Req.WithContext(r))
	c.Sent, c.Waited = a.At.Add(a.Held()), c.Waited+a.Held()
	c.Paced, c.neverLeft = layer.IsPaced(c.Resp), c.point.reportsSends && !r.reached.Load()
}

// isUnspent reports whether the charges have yet to pay for any request. A retry or a hedge in the layer between
// must not refund what an earlier attempt has used. hasPassed says that the asker has itself passed the next point.
func (r *relay) isUnspent(hasPassed bool) bool {
	passed := r.passed.Load()
	return !r.reached.Load() && (r.refunded.Load() || passed == 0 || passed == 1 && hasPassed)
}

// handOver refunds the outer point's charges, and adds its claims to those that w waits for.
func (r *relay) handOver(w *waiter) {
	c := r.call
	if c == nil || r.waiter != nil {
		return
	}
	r.waiter, w.call.takenOver = w, append(w.call.takenOver, r)
	for _, n := range c.needs {
		if c.charged {
			n.Constraint.Refund(w.arrived, n.Cost)
			n.Queue.Wake()
		}
	}
	c.charged = false
	r.refunded.Store(true)
}

// releaseOuter gives the outer points their claims back. If the attempt is being sent, they have been charged again.
func (c *Call) releaseOuter() {
	for _, r := range c.takenOver {
		r.waiter = nil
	}
	c.takenOver = nil
}

// end takes the claims back from a waiter that still has them, since the layer between has not waited for it.
func (r *relay) end() {
	r.admission.Ended.Store(true)
	r.lock.Lock()
	defer r.lock.Unlock()
	if w := r.waiter; w != nil {
		w.call.takenOver = slices.DeleteFunc(w.call.takenOver, func(other *relay) bool { return other == r })
		if w.class != nil {
			w.refresh(time.Now())
		}
	}
	r.call, r.waiter = nil, nil
}
