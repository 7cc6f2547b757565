package steady

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// ErrDraining is the reason in the transport.Refusal of a call that [Stack.Drain] turned away. An earlier
// attempt of that call may have run, so after a write ask transport.OutcomeOf.
var ErrDraining = layer.ErrDraining

// Drain shuts the stack down, for good. Nothing more is sent: new calls, and those that wait in a queue or
// a backoff, end with [ErrDraining]. Drain then waits until the calls in flight have ended and their
// response bodies have been read or closed. As with http.Server.Shutdown, it does not wait for upgraded
// connections, and if ctx ends first it cuts nothing and returns an error that wraps ctx.Err().
//
// It covers the transports made by [Stack.Wrap] too. It may be called more than once.
func (s *Stack) Drain(ctx context.Context) error {
	return layer.Drain(ctx, s.gate)
}

// gated is the top of a stack. It keeps each call in the gate's count until its body ends.
type gated struct {
	outermost
	refusing http.RoundTripper // the observers, over a base that refuses
}

// over returns the stack's layers over base.
func (s *Stack) over(base http.RoundTripper) *gated {
	refuse := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return layer.Refuse(req, layer.Drained()) })
	return &gated{outermost: *chain(base, s.gate, s.layers), refusing: chain(refuse, nil, s.layers[:s.observing])}
}

func (g *gated) RoundTrip(req *http.Request) (*http.Response, error) {
	if !g.Gate.Enter() {
		return g.refusing.RoundTrip(req)
	}
	ended := true
	defer func() {
		if ended {
			g.Gate.Leave()
		}
	}()
	resp, err := g.outermost.RoundTrip(req)
	if err == nil && respbody.IsPending(req, resp) {
		resp.Body, ended = &countedBody{ReadCloser: resp.Body, gate: g.Gate}, false
	}
	return resp, err
}

// countedBody does the work of respbody.OnEnd in one small allocation, since healthy calls pay for it.
type countedBody struct {
	io.ReadCloser
	gate  *layer.Gate
	ended atomic.Bool
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.end()
	}
	return n, err
}

func (b *countedBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}

func (b *countedBody) end() {
	if b.ended.CompareAndSwap(false, true) {
		b.gate.Leave()
	}
}
