// Package reads tells a stack which POSTs change nothing, so that they are retried, hedged and sent
// to a fallback as GETs are. Put the rules in steady.Config.Reads.
//
// With no rule, the retry layer still repeats a call whose own protocol proves it a read: a GraphQL
// query, a read of DynamoDB, and a query from Prometheus's Go client.
package reads

import (
	"fmt"
	"net/http"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// Rule is your word that a request is a read. It is asked once a call, unless the method is that of
// a read already. It must not change the request or read its body, and must be safe for concurrent use.
type Rule func(*http.Request) bool

// Wrap implements [transport.Middleware]. It makes the calls that match [transport.RepeatAnywhere].
func (r Rule) Wrap(next http.RoundTripper) http.RoundTripper { return &marker{layer.Over(next), r} }

type marker struct {
	layer.Inner
	isRead Rule
}

func (m *marker) RoundTrip(req *http.Request) (*http.Response, error) {
	if !layer.IsRead(req) && req.URL != nil && m.isRead(req) {
		req = req.WithContext(transport.WithRepeatable(req.Context(), transport.RepeatAnywhere))
	}
	return m.Next.RoundTrip(req)
}

// Patterns matches patterns of [http.ServeMux], such as "POST api.example.com/v1/{index}/search", in
// the way that a [transport.Router] does. It panics if one is malformed or two conflict.
func Patterns(patterns ...string) Rule {
	// The router sends nothing: its transports only tell a match from a miss.
	answer := func(resp *http.Response) http.RoundTripper {
		return transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return resp, nil })
	}
	cfg := transport.RouterConfig{Routes: map[string]http.RoundTripper{}, Default: answer(nil)}
	for _, pattern := range patterns {
		cfg.Routes[pattern] = answer(new(http.Response))
	}
	if err := cfg.Validate(); err != nil {
		panic(fmt.Errorf("reads.Patterns: %w", err))
	}
	router := transport.NewRouter(cfg)
	return func(req *http.Request) bool {
		match, _ := router.RoundTrip(req)
		return match != nil
	}
}
