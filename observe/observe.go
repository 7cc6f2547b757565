// Package observe shows what a stack does. [New] is the layer that hands each call's events to
// observers; [Zap] and [Slog] are observers that log, and [Counters] is one that counts.
// [TrackTimeline] says where the time of one call went, and [SlowCalls] does so for every call that is slow.
//
// A healthy call logs nothing above debug level, an outage logs a bounded number of lines, and no
// line holds a path, a query, a credential or the text of a transport's error.
//
// OpenTelemetry and the live state page are in sub-packages, so that only a program that uses them
// compiles them.
package observe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/timeline"
	"github.com/steady/steady/transport"
)

const layerName = "observe"

// Layer sends the events of the layers beneath it to its observers, and ends each call with a
// [transport.EventCall]. It belongs outermost.
//
// Where one stack sends through another, an observer gets each event once, and one EventCall: that
// of the outermost Layer that knows it. Observers are told apart with ==, so to share a
// [transport.ObserverFunc] between nested stacks, give both a pointer to it.
type Layer struct {
	observers []transport.Observer
	holder    context.Context // holds the observers and nothing else
	timed     bool            // one of them is a SlowCalls
}

// New returns a layer for the observers. It panics if one of them is nil.
func New(observers ...transport.Observer) *Layer {
	own := slices.Clone(observers)
	for i, o := range own {
		if o == nil {
			panic(fmt.Errorf("observe.New: observer %d is nil", i))
		}
		if !reflect.ValueOf(o).Comparable() {
			own[i] = &struct{ transport.Observer }{o}
		}
	}
	own = union(nil, own)
	return &Layer{observers: own, holder: hold(own), timed: slices.ContainsFunc(own, isSlowCalls)}
}

// Wrap implements [transport.Middleware].
func (l *Layer) Wrap(next http.RoundTripper) http.RoundTripper {
	return &observed{Layer: l, Inner: layer.Over(next)}
}

type observed struct {
	*Layer
	layer.Inner
}

func (o *observed) RoundTrip(req *http.Request) (*http.Response, error) {
	earlier := transport.Observers(req.Context())
	switch {
	case o.timed || slices.ContainsFunc(earlier, isSlowCalls):
		return o.sendTimed(req)
	case len(earlier) == 0 && len(o.observers) == 0:
		return o.Next.RoundTrip(req)
	}
	return o.send(req, earlier)
}

// sendTimed records the call's timeline for the SlowCalls among its observers, except those that an outer
// layer serves.
func (o *observed) sendTimed(req *http.Request) (resp *http.Response, err error) {
	recorded, req := timeline.Begin(req, idFor(req))
	ctx := req.Context()
	earlier := transport.Observers(ctx)
	defer func() {
		if recorded.Running() {
			recorded.End(ctx, nil, timeline.ErrPanicked)
		}
	}()
	resp, err = o.send(req, earlier)
	recorded.End(ctx, resp, err)

	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(resp)
	for _, observer := range union(earlier, o.observers)[observersOfOuterCall(ctx):] {
		if slow, ok := observer.(*SlowCalls); ok {
			slow.watch(recorded, req, resp)
		}
	}
	return guard.Pass(resp, err)
}

// send runs the call with the layer's observers added to the earlier ones of its context.
func (o *observed) send(req *http.Request, earlier []transport.Observer) (*http.Response, error) {
	holder, served := o.holder, 0
	if len(earlier) > 0 {
		holder, served = hold(union(earlier, o.observers)), observersOfOuterCall(req.Context())
	}
	c := newCall(holder, req, idFor(req))
	defer c.ended.Store(true)

	began := time.Now()
	resp, err := o.Next.RoundTrip(&c.req)
	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(resp)
	end := transport.Event{
		Kind: transport.EventCall, Layer: layerName, Status: layer.Status(resp), Err: withContextErr(req.Context(), err),
		Attempt: transport.OutcomeOf(resp, err).Attempts, Duration: time.Since(began),
	}
	if served > 0 {
		c = newCall(hold(transport.Observers(holder)[served:]), req, c.id)
	}
	transport.Emit(&c.req, end)
	return guard.Pass(resp, err)
}

// withContextErr wraps ctx.Err() around an error that is just the context's cause, which is what net/http
// returns over HTTP/1. A shutdown, or the failure of another call in an errgroup, then counts as a
// cancellation and not as the server's failure.
func withContextErr(ctx context.Context, err error) error {
	if err == nil || !layer.EndedBy(ctx, err) || errors.Is(err, ctx.Err()) {
		return err
	}
	if limit := new(transport.TimeoutError); errors.As(err, &limit) {
		return err // an outer stack's limit, which ends a context by cancelling it
	}
	return fmt.Errorf("%w: %w", ctx.Err(), err)
}

// call is the context of an observed call. It holds the request too, so that both take one allocation.
type call struct {
	context.Context
	holder context.Context
	req    http.Request
	id     uint64
	ended  atomic.Bool
}

type callKey struct{}

func newCall(holder context.Context, req *http.Request, id uint64) *call {
	c := &call{Context: req.Context(), holder: holder, id: id}
	c.req = *req.WithContext(c)
	return c
}

func (c *call) Value(key any) any {
	switch key.(type) {
	case callKey:
		return c
	case callctx.URLKey:
		return c.req.URL
	}
	if observers := c.holder.Value(key); observers != nil {
		return observers
	}
	return c.Context.Value(key)
}

func hold(observers []transport.Observer) context.Context {
	return transport.WithObservers(context.Background(), observers...)
}

// observersOfOuterCall counts the observers, at the start of those in ctx, that will get their EventCall from
// an outer layer. A context can outlive its call, in Response.Request. What is sent with it afterwards is a new
// call, so the count is then zero.
func observersOfOuterCall(ctx context.Context) int {
	if outer, ok := ctx.Value(callKey{}).(*call); ok && !outer.ended.Load() {
		return len(transport.Observers(outer.holder))
	}
	return 0
}

// union appends each of added that is not already in earlier. Those in added must be comparable.
func union(earlier, added []transport.Observer) []transport.Observer {
	for _, o := range added {
		if !slices.ContainsFunc(earlier, func(e transport.Observer) bool { return identity(e) == identity(o) }) {
			earlier = append(earlier, o)
		}
	}
	return earlier
}

// identity makes two observers of one logger the same, since each stack builds its own from its config.
func identity(o transport.Observer) any {
	if l, ok := o.(*logObserver); ok {
		return l.sink
	}
	return o
}
