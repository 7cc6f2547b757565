// Package conntrace records whether a request ever got a connection. A request that got none cannot have
// reached the server. A dial error alone does not prove that: it may come from net/http's own second try,
// after the first was received.
package conntrace

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
)

// Trace is a context that counts the connections of the requests made with it. It may be embedded. Call Start
// before any other method.
type Trace struct {
	context.Context
	hooks               httptrace.ClientTrace
	sought, soughtAgain atomic.Bool
	connections         atomic.Int32
}

// Start derives the trace from parent, whose own httptrace hooks still run. wrote may be nil.
func (t *Trace) Start(parent context.Context, wrote func(httptrace.WroteRequestInfo)) {
	t.hooks.GetConn = func(string) {
		t.sought.Store(true)
		t.soughtAgain.Store(t.connections.Load() > 0)
	}
	t.hooks.GotConn = func(httptrace.GotConnInfo) { t.connections.Add(1) }
	t.hooks.WroteRequest = wrote
	t.Context = parent
	if httptrace.ContextClientTrace(parent) != nil {
		t.Context = httptrace.WithClientTrace(parent, &t.hooks) // this makes t.hooks call the parent's too
	}
}

// Connections is how many connections have been obtained.
func (t *Trace) Connections() int { return int(t.connections.Load()) }

// NeverConnected reports whether a connection was sought and none was obtained. It is false for a transport
// that calls no httptrace hook, since that proves nothing.
func (t *Trace) NeverConnected() bool { return t.connections.Load() == 0 && t.sought.Load() }

// SoughtAgain reports whether net/http looked for another connection after it had got one.
func (t *Trace) SoughtAgain() bool { return t.soughtAgain.Load() }

// Discount takes the latest connection off every trace in ctx. Call it on proof that the server did not
// process what was sent there.
func Discount(ctx context.Context) {
	for t, ok := ctx.Value(traceKey{}).(*Trace); ok; t, ok = t.Context.Value(traceKey{}).(*Trace) {
		t.connections.Add(-1)
	}
}

type traceKey struct{}

// Value answers for httptrace's key itself, which saves each write the allocation of httptrace.WithClientTrace.
func (t *Trace) Value(key any) any {
	switch key {
	case traceKey{}:
		return t
	case httptraceKey:
		return &t.hooks
	}
	return t.Context.Value(key)
}

// httptraceKey is not exported by httptrace, so it is taken from a lookup.
var httptraceKey = func() any {
	r := &keyRecorder{Context: context.Background()}
	httptrace.ContextClientTrace(r)
	return r.key
}()

type keyRecorder struct {
	context.Context
	key any
}

func (r *keyRecorder) Value(key any) any {
	r.key = key
	return nil
}
