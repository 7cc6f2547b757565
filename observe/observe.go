// Package observe shows what a stack does. [New] is the layer that hands each call's events to
// observers; [Zap] and [Slog] are observers that log, and [Counters] is one that counts.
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

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// Layer sends the events of the layers beneath it to its observers, and ends each call with a
// [transport.EventCall]. It belongs outermost.
//
// Where one stack sends through another, an observer gets each event once, and one EventCall: that
// of the outermost Layer that knows it. Observers are told apart with ==, so to share a
// [transport.ObserverFunc] between nested stacks, give both a pointer to it.
type Layer struct {
	observers []transport.Observer
	holder    context.Context // holds the observers and nothing else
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
	return &Layer{observers: own, holder: hold(own)}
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
	holder, served := o.holder, 0
	if earlier := transport.Observers(req.Context()); len(earlier) > 0 {
		holder, served = hold(union(earlier, o.observers)), servedByOuterCall(req.Context())
	} else if len(o.observers) == 0 {
		return o.Next.RoundTrip(req)
	}
	c := newCall(holder, req)
	defer c.ended.Store(true)

	began := time.Now()
	resp, err := o.Next.RoundTrip(&c.req)
	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(resp)
	end := transport.Event{
		Kind: transport.EventCall, Layer: "observe", Status: layer.Status(resp), Err: withEnding(req.Context(), err),
		Attempt: transport.OutcomeOf(resp, err).Attempts, Duration: time.Since(began),
	}
	if served > 0 {
		c = newCall(hold(transport.Observers(holder)[served:]), req)
	}
	transport.Emit(&c.req, end)
	return guard.Pass(resp, err)
}

// withEnding adds how ctx ended to an error that is only its cause, as net/http returns over HTTP/1.
// A shutdown, or the failure of another call in a group, is then not taken for the server's.
func withEnding(ctx context.Context, err error) error {
	if err == nil || !layer.EndedBy(ctx, err) || errors.Is(err, ctx.Err()) {
		return err
	}
	if limit := new(transport.TimeoutError); errors.As(err, &limit) {
		return err // an outer stack's limit, which ends a context by cancelling it
	}
	return fmt.Errorf("%w: %w", ctx.Err(), err)
}

// call is a request and its context in one allocation.
type call struct {
	context.Context
	holder context.Context
	req    http.Request
	ended  atomic.Bool
}

type callKey struct{}

func newCall(holder context.Context, req *http.Request) *call {
	c := &call{Context: req.Context(), holder: holder}
	c.req = *req.WithContext(c)
	return c
}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	if observers := c.holder.Value(key); observers != nil {
		return observers
	}
	return c.Context.Value(key)
}

func hold(observers []transport.Observer) context.Context {
	return transport.WithObservers(context.Background(), observers...)
}

// servedByOuterCall is how many of the first observers in ctx will get their EventCall from an outer
// layer. A context can outlive its call, in Response.Request, and what is sent with it then is a new call.
func servedByOuterCall(ctx context.Context) int {
	if outer, ok := ctx.Value(callKey{}).(*call); ok && !outer.ended.Load() {
		return len(transport.Observers(outer.holder))
	}
	return 0
}

// union appends to earlier those of added, all comparable, that it lacks.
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
