// Package live lets package settings change a running stack, without steady and llm exporting the means.
// It puts a [Parts] or a [Hook] among the PerCall layers of a config, where their constructors look for it.
package live

import (
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// Parts take the places of the layers in a stack that a reload replaces whole.
type Parts struct {
	marker
	Slow, Total, Attempt Slot
	// Sending has idempotency keys, retries, hedges and pools. They share a slot so that all of a call's attempts
	// meet the same pools, or a write that may have run at one member could be repeated somewhere else.
	Sending Slot
	// Gate is set by steady.New.
	Gate *layer.Gate
}

// Hook gets, from the constructor that takes a C, a function that applies another valid C.
type Hook[C any] struct {
	marker
	Reload func(C)
}

// marker is a layer that does nothing.
type marker struct{}

func (marker) Wrap(next http.RoundTripper) http.RoundTripper { return next }

// Find returns the first of the layers that is a T, or nil.
func Find[T transport.Middleware](layers []transport.Middleware) (found T) {
	for _, l := range layers {
		if t, ok := l.(T); ok {
			return t
		}
	}
	return found
}

// Slot is a run of layers that can be exchanged for another. A call that has entered one stays in it. The zero
// value is empty, and passes calls on.
type Slot struct {
	current atomic.Pointer[[]transport.Middleware]
}

// Set puts the layers that are not nil in the slot, the first outermost. One that was there before keeps its state.
func (s *Slot) Set(layers ...transport.Middleware) {
	layers = slices.DeleteFunc(slices.Clone(layers), func(l transport.Middleware) bool { return l == nil })
	if len(layers) == 0 {
		s.current.Store(nil)
		return
	}
	s.current.Store(&layers)
}

// Snapshot implements transport.Snapshotter.
func (s *Slot) Snapshot() (states []transport.State) {
	if layers := s.current.Load(); layers != nil {
		for _, l := range *layers {
			if source, ok := l.(transport.Snapshotter); ok {
				states = append(states, source.Snapshot()...)
			}
		}
	}
	return states
}

// Wrap implements transport.Middleware.
func (s *Slot) Wrap(next http.RoundTripper) http.RoundTripper {
	return &slotTransport{Inner: layer.Over(next), slot: s}
}

type slotTransport struct {
	layer.Inner
	slot    *Slot
	wrapped atomic.Pointer[wrapping]
}

// wrapping is a slot's layers, and their RoundTripper over the transport beneath it.
type wrapping struct {
	layers *[]transport.Middleware
	http.RoundTripper
}

func (t *slotTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	layers := t.slot.current.Load()
	if layers == nil {
		return t.Next.RoundTrip(req)
	}
	w := t.wrapped.Load()
	if w == nil || w.layers != layers { // two calls may both wrap them, which does no harm
		w = &wrapping{layers, t.Next}
		for _, l := range slices.Backward(*layers) {
			w.RoundTripper = layer.Over(l.Wrap(w.RoundTripper)).Next
		}
		t.wrapped.Store(w)
	}
	return w.RoundTrip(req)
}

// Timeouts returns the layer that goes round a whole call and the one for each attempt. Either may be nil.
func Timeouts(cfg transport.TimeoutConfig) (total, attempt transport.Middleware) {
	if cfg.Total != 0 {
		total = transport.NewTimeout(transport.TimeoutConfig{Total: cfg.Total})
	}
	if cfg.Total = 0; cfg != (transport.TimeoutConfig{}) {
		attempt = transport.NewTimeout(cfg)
	}
	return total, attempt
}

// IfSet returns the layer of a config, or nil if there is no config.
func IfSet[C any, L transport.Middleware](cfg *C, newLayer func(C) L) transport.Middleware {
	if cfg == nil {
		return nil
	}
	return newLayer(*cfg)
}
