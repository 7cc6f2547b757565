// Package live lets package settings change a running stack, without steady and llm exporting the means.
// It puts a [Parts] or a [Hook] among the PerCall layers of a config, where their constructors look for it.
package live

import (
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// Parts take the places of the layers in a stack that a reload replaces whole.
type Parts struct {
	marker
	Slow, Total, Idem, Retry, Hedge, Attempt Slot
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

// Slot is a layer that can be exchanged for another. A call that has entered one stays in it. The zero
// value is empty, and passes calls on.
type Slot struct {
	current atomic.Pointer[transport.Middleware]
}

// Set puts l in the slot. Nil empties it.
func (s *Slot) Set(l transport.Middleware) {
	if l == nil {
		s.current.Store(nil)
		return
	}
	s.current.Store(&l)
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

// wrapping is a layer, and its RoundTripper over the transport beneath the slot.
type wrapping struct {
	layer *transport.Middleware
	http.RoundTripper
}

func (t *slotTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	l := t.slot.current.Load()
	if l == nil {
		return t.Next.RoundTrip(req)
	}
	w := t.wrapped.Load()
	if w == nil || w.layer != l { // two calls may both wrap it, which does no harm
		w = &wrapping{l, layer.Over((*l).Wrap(t.Next)).Next}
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
