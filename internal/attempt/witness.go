package attempt

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// witness notes whether a request was ever given a connection. A dial error alone is no proof: it may
// come from net/http's own second try, after the first was received.
type witness struct {
	context.Context
	trace            httptrace.ClientTrace
	req              http.Request
	sought, resought atomic.Bool
	connections      atomic.Int32
	writing          atomic.Int32
}

// The states of witness.writing.
const (
	unfinished int32 = iota
	writtenWhole
	writeFailed
)

func newWitness(req *http.Request) *witness {
	w := new(witness)
	w.trace.GetConn = func(string) {
		w.sought.Store(true)
		w.resought.Store(w.connections.Load() > 0)
	}
	w.trace.GotConn = func(httptrace.GotConnInfo) { w.connections.Add(1) }
	if req.Body == nil || req.Body == http.NoBody {
		w.writing.Store(writtenWhole)
	} else {
		w.trace.WroteRequest = w.wrote
	}
	w.Context = req.Context()
	if httptrace.ContextClientTrace(w.Context) != nil {
		w.Context = httptrace.WithClientTrace(w.Context, &w.trace) // which makes w.trace call the caller's hooks too
	}
	w.req = *req.WithContext(w)
	return w
}

func (w *witness) wrote(info httptrace.WroteRequestInfo) {
	if info.Err == nil {
		w.writing.Store(writtenWhole)
	} else {
		w.writing.CompareAndSwap(unfinished, writeFailed)
	}
}

// wasResent reports whether net/http sent the request again by itself. An answer speaks only for the last copy.
func (w *witness) wasResent() bool { return w != nil && w.connections.Load() > 1 }

// wasCutShort reports whether the server answered before the request had been sent whole. net/http tells
// of a write only after it, so a fast answer can overtake the news. A write that is still unfinished
// after a pause is waiting for its body or for the server.
func (w *witness) wasCutShort() bool {
	const pause, step = 200 * time.Millisecond, 5 * time.Millisecond
	if w == nil || w.connections.Load() != 1 {
		return false // a transport that calls no hook has proved nothing
	}
	for waited := time.Duration(0); waited < pause && w.writing.Load() == unfinished; waited += step {
		time.Sleep(step)
	}
	return w.writing.Load() != writtenWhole
}

type witnessKey struct{}

// traceKey is httptrace's context key. A witness that answers for it saves each write an allocation.
var traceKey = func() any {
	spy := &keySpy{Context: context.Background()}
	httptrace.ContextClientTrace(spy)
	return spy.key
}()

type keySpy struct {
	context.Context
	key any
}

func (s *keySpy) Value(key any) any {
	s.key = key
	return nil
}

func (w *witness) Value(key any) any {
	switch key {
	case witnessKey{}:
		return w
	case traceKey:
		return &w.trace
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
