package rewrite

import (
	"net/http"
	"slices"
	"strings"
)

// credentialEndings are how the names of headers that hold credentials end, in lower case. A bare "key"
// or "token" is not among them: an idempotency key ends so, and losing one could repeat a write.
var credentialEndings = [...]string{
	"authorization", "authentication", "-auth", "cookie", "secret", "password", "signature", "credential", "credentials", "jwt",
	"api-key", "api_key", "apikey", "access-key", "app-key", "application-key", "auth-key", "license-key", "secret-key", "subscription-key",
	"access-token", "api-token", "auth-token", "id-token", "private-token", "security-token", "session-token", "vault-token",
	"sec-websocket-protocol", // some APIs put a key in it
}

// isCredential goes by a header's name. It is on the path of every call to a pool, so it uses no regexp.
func isCredential(name string) bool {
	for _, ending := range credentialEndings {
		if n := len(name) - len(ending); n >= 0 && name[n]|0x20 == ending[0]|0x20 && strings.EqualFold(name[n:], ending) {
			return true
		}
	}
	return false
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
