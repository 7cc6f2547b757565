// Package steady makes any net/http client resilient by swapping its transport:
//
//	client := &http.Client{Transport: steady.New(steady.Config{})}
//
// That stack learns the server's quota and queues calls so that they pass, retries what is safe to
// retry, and stops sending to a server that is down. It never repeats a write on a guess, and it
// needs no Close.
//
// [New] is a [Chain] of the layers in packages retry, breaker, limiter, idem, observe and transport.
// Each of them also works alone.
package steady

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// Chain returns base wrapped in the layers, of which the first is outermost. A nil base means
// transport.NewBase. To use another library's wrapper as a layer, convert it to a
// transport.MiddlewareFunc. Chain panics if a layer is nil.
func Chain(base http.RoundTripper, layers ...transport.Middleware) http.RoundTripper {
	if len(layers) == 0 {
		return orNewBase(base)
	}
	if i := slices.IndexFunc(layers, func(l transport.Middleware) bool { return l == nil }); i >= 0 {
		panic(fmt.Errorf("steady.Chain: layer %d is nil", i))
	}
	return chain(base, nil, layers)
}

func chain(base http.RoundTripper, gate *layer.Gate, layers []transport.Middleware) *outermost {
	return &outermost{layer.Over(admit.Chain(attempt.Guard(orNewBase(base)), gate, layers))}
}

func orNewBase(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		return transport.NewBase()
	}
	return base
}
