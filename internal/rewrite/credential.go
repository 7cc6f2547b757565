package rewrite

import (
	"net/http"
	"slices"

	"github.com/steady/steady/internal/headerkind"
)

// isCredential goes by a header's name.
func isCredential(name string) bool {
	switch http.CanonicalHeaderKey(name) {
	case "Cookie", "X-Amz-Security-Token", "Sec-Websocket-Protocol": // some APIs put a key in the last
		return true
	case "X-Amz-Client-Token", "X-Amzn-Client-Token": // idempotency keys: to lose one could repeat a write
		return false
	}
	kind := headerkind.Of(name)
	return kind == headerkind.Secret || kind == headerkind.Signature
}

// withoutCredentials returns a copy of h without the caller's credentials.
func (r *Rule) withoutCredentials(h http.Header) http.Header {
	rest := make(http.Header, len(h)+len(r.Header))
	for name, values := range h {
		if !isCredential(name) && !hasName(r.Private, name) || hasName(r.Keep, name) {
			rest[name] = slices.Clone(values)
		}
	}
	return rest
}
