package layer

import (
	"context"
	"net/http"

	"github.com/steady/steady/transport"
)

// Gate lets a breaker stop a call that it has already let into a queue.
type Gate interface {
	// Shut returns a refusal if the call should no longer be sent. It runs under a queue's lock.
	Shut() *transport.Refusal
}

// Queueing is a RoundTripper in which calls may wait. A gate is handed to it as an argument, which
// unlike a context value costs no allocation.
type Queueing interface {
	RoundTripGated(req *http.Request, gate Gate) (*http.Response, error)
}

type gateKey struct{}

// SendGated sends req to the layer beneath, so that any queue down there can consult gate.
func (i Inner) SendGated(req *http.Request, gate Gate) (*http.Response, error) {
	if _, direct := i.Next.(Queueing); gate != nil && !direct {
		req = req.WithContext(context.WithValue(req.Context(), gateKey{}, gate))
	}
	return i.SendLast(req, gate)
}

// SendLast is SendGated for the layer that is normally the last queue of a stack. It hands the gate
// only to a queue directly beneath.
func (i Inner) SendLast(req *http.Request, gate Gate) (*http.Response, error) {
	if queue, ok := i.Next.(Queueing); ok {
		return queue.RoundTripGated(req, gate)
	}
	return i.Next.RoundTrip(req)
}

// GateOf returns the gate that SendGated put in ctx, or nil.
func GateOf(ctx context.Context) Gate {
	gate, _ := ctx.Value(gateKey{}).(Gate)
	return gate
}
