package limiter

import (
	"hash/maphash"
	"net/http"
	"strings"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

func accountKey(req *http.Request) keyed.Key {
	credential := signerOf(req.Header.Get("Authorization"))
	if credential == 0 {
		credential = keyed.Credential(req)
	}
	return keyed.Key{Name: transport.ByHost(req), Scope: transport.Scope(req.Context()), Credential: credential}
}

var signerSeed = maphash.MakeSeed()

// signerOf hashes the part of an AWS or OAuth 1 signature that says who made it, or returns 0. The
// rest differs from call to call, and would give each call an account of its own.
func signerOf(authorization string) (sum uint64) {
	scheme, params, _ := strings.Cut(authorization, " ")
	if scheme != "OAuth" && !strings.HasPrefix(scheme, "AWS4-") {
		return 0
	}
	for param := range strings.SplitSeq(params, ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(param), "="); name {
		case "Credential":
			accessKey, _, _ := strings.Cut(value, "/")
			sum += maphash.String(signerSeed, accessKey)
		case "oauth_consumer_key", "oauth_token":
			sum += maphash.String(signerSeed, value)
		}
	}
	return sum
}
