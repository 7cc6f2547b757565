package attempt

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// witness notes whether a request was ever given a connection. A dial error alone is no proof: it may
// come from net/http's own second try, after the first was received.
type witness struct {
	context.Context
	trace            httptrace.ClientTrace
	req              http.Request
	sought, resought atomic.Bool
	connections      atomic.Int32
}

func newWitness(req *http.Request) *witness {
	w := new(witness)
	w.trace.GetConn = func(string) {
		w.sought.Store(true)
		w.resought.Store(w.connections.Load() > 0)
	}
	w.trace.GotConn = func(httptrace.GotConnInfo) { w.connections.Add(1) }
	w.Context = httptrace.WithClientTrace(req.Context(), &w.trace)
	w.req = *req.WithContext(w)
	return w
}

type witnessKey struct{}

func (w *witness) Value(key any) any {
	if key == (witnessKey{}) {
		return w
	}
	return w.Context.Value(key)
}

// mayHaveRun revises what is believed of an attempt that ended in err.
func (w *witness) mayHaveRun(believed bool, err error) bool {
	connections := w.connections.Load()
	if connections == 0 {
		return believed && !w.sought.Load() // a transport that calls neither hook has proved nothing
	}
	// net/http resends some requests by itself, and the error tells of the last connection only.
	return connections > 1 || w.resought.Load() || believed && !unprocessed(err)
}

// acquit tells every witness in ctx that the latest connection provably did nothing.
func acquit(ctx context.Context) {
	for w, ok := ctx.Value(witnessKey{}).(*witness); ok; w, ok = w.Context.Value(witnessKey{}).(*witness) {
		w.connections.Add(-1)
	}
}
