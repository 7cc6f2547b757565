package admit

import (
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/timeline"
	"github.com/steady/steady/transport"
)

// Chain wraps base in the layers, the first outermost. Seeing them all, it can tell each admission point
// whether anything beneath may make an attempt wait. Where nothing can, attempts need no relay.
// Each layer gets the gate, which may be nil.
func Chain(base http.RoundTripper, gate *layer.Gate, layers []transport.Middleware) http.RoundTripper {
	_, isStack := base.(transport.Snapshotter)
	_, isRouter := base.(*transport.Router)
	baseMayWait := isStack || isRouter || layer.IsOurs(base)
	mayWait := baseMayWait

	rt, reporter := base, &sendReporter{Inner: layer.Over(base)}
	if isRouter {
		rt = &routerBase{reporter.Inner}
	} else if !baseMayWait {
		rt, reporter.Gate = reporter, gate
	}
	rt = gate.Onto(rt)
	for _, l := range slices.Backward(layers) {
		inner, _ := rt.(*point)
		rt = l.Wrap(rt)
		_, isTimeout := l.(*transport.Timeout)
		switch p, isPoint := rt.(*point); {
		case !isPoint:
			mayWait = mayWait || inner != nil || !isTimeout && !layer.IsOurs(rt)
		case p != inner:
			p.relays, p.reportsSends = mayWait, !baseMayWait
			reporter.wanted = reporter.wanted || mayWait
		}
		rt = gate.Onto(rt)
	}
	return rt
}

// sendReporter tells the points above when an attempt reaches the base. Time before that is not the
// server's, whether or not the layer that took it has said so.
type sendReporter struct {
	layer.Inner
	wanted bool
}

func (s *sendReporter) RoundTrip(req *http.Request) (*http.Response, error) {
	if s.Gate.Closed() {
		return layer.Refuse(req, layer.Drained())
	}
	if s.wanted {
		ctx := req.Context()
		callctx.AdmissionOf(ctx).HeldUntil(time.Now())
		for r, ok := ctx.Value(relayKey{}).(*relay); ok; r, ok = r.Context.Value(relayKey{}).(*relay) {
			r.reached.Store(true)
		}
	}
	return sendRecorded(s.Next, req)
}

// routerBase records attempts above a router, some of whose routes may be plain transports.
type routerBase struct{ layer.Inner }

func (r *routerBase) RoundTrip(req *http.Request) (*http.Response, error) {
	return sendRecorded(r.Next, req)
}

func sendRecorded(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	if call := timeline.CallOf(req.Context()); call != nil {
		return call.Send(base, req)
	}
	return base.RoundTrip(req)
}
