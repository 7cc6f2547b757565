package rewrite

import (
	"net/http"
	"slices"
	"strings"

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
	for i, referer := range rest["Referer"] { // after a redirect it is the caller's URL, whose query may hold a key
		rest["Referer"][i], _, _ = strings.Cut(referer, "?")
	}
	return rest
}

// RejectedKey is the context key under which a pool says, as a bool, that the answer to a request rejects a
// credential which the pool put in.
type RejectedKey struct{}

// IsRejected reports whether resp, which must have a Request, has that mark.
func IsRejected(resp *http.Response) bool {
	rejected, _ := resp.Request.Context().Value(RejectedKey{}).(bool)
	return rejected
}
