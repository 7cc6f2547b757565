package transport

import (
	"context"
	"net/http"
	"strings"
)

// Repeatable says where a request that may already have run can be sent again.
type Repeatable int

// The levels. Each allows more than the one before.
const (
	// RepeatNever is a write that nothing protects.
	RepeatNever Repeatable = iota
	// RepeatAtOrigin is a PUT, a DELETE or a write with an idempotency key. The server that saw it
	// first will not apply it twice, but another server would.
	RepeatAtOrigin
	// RepeatAnywhere is a request that changes nothing, or whose second effect its sender accepts.
	RepeatAnywhere
)

type repeatableKey struct{}

// WithRepeatable gives your word that calls made with the context are repeatable at this level,
// whatever their method. It can only raise a request's level, and it does not follow a redirect
// to another origin.
func WithRepeatable(ctx context.Context, level Repeatable) context.Context {
	return context.WithValue(ctx, repeatableKey{}, level)
}

// RepeatableOf returns the level of req, from its method, its idempotency key and its context.
func RepeatableOf(req *http.Request) Repeatable {
	level := RepeatNever
	switch {
	case isRead(req):
		return RepeatAnywhere
	case req.Method == http.MethodPut, req.Method == http.MethodDelete, hasKey(req.Header):
		level = RepeatAtOrigin
	}
	if given, ok := req.Context().Value(repeatableKey{}).(Repeatable); ok && !leftOrigin(req) {
		return max(level, given)
	}
	return level
}

// isRead must agree with layer.IsRead, which this package cannot import.
func isRead(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY", "PROPFIND":
		return true
	}
	return false
}

// keyHeaders are the names that providers give to an idempotency key, in canonical form.
var keyHeaders = [...]string{
	"Idempotency-Key", "X-Idempotency-Key", "Paypal-Request-Id", "Chargebee-Idempotency-Key", "X-Payout-Idempotency",
}

func hasKey(h http.Header) bool {
	for _, name := range keyHeaders {
		if values := h[name]; len(values) > 0 && strings.TrimSpace(values[0]) != "" {
			return true
		}
	}
	return false
}

// leftOrigin reports whether redirects have led req away from where its call began.
func leftOrigin(req *http.Request) bool {
	for hop := req; hop.Response != nil; {
		hop = hop.Response.Request
		if hop == nil || hop.URL == nil || hop.URL.Scheme != req.URL.Scheme || !strings.EqualFold(hop.URL.Host, req.URL.Host) {
			return true
		}
	}
	return false
}
