package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"iter"
	"net/http"
	"strings"
)

// KeyFunc sorts requests into groups that share a bucket or a breaker. Its result appears in
// errors, events and store keys, so it must not hold a secret.
type KeyFunc func(*http.Request) string

// ByHost is a [KeyFunc] that gives each host, with its port, a group of its own.
func ByHost(req *http.Request) string { return strings.ToLower(req.URL.Host) }

// ByTenant is a [KeyFunc] that gives each tenant a group of its own. See [WithTenant].
func ByTenant(req *http.Request) string { return Tenant(req.Context()) }

// ByCredential is a [KeyFunc] that gives each pair of host and credential a group of its own. The
// key is the host, "#", and 128 bits of a SHA-256 of the request's [Credentials], the same in every
// process. A request with no credential has the key of [ByHost].
func ByCredential(req *http.Request) string {
	secret := make([]byte, 0, 256)
	for name, value := range Credentials(req) {
		secret = append(secret, name...)
		secret = binary.BigEndian.AppendUint64(secret, uint64(len(value)))
		secret = append(secret, value...)
	}
	if len(secret) == 0 {
		return ByHost(req)
	}
	sum := sha256.Sum256(secret)
	return ByHost(req) + "#" + hex.EncodeToString(sum[:16])
}

// Credentials are hashed into stored keys. A name added here or to the query's list changes those keys,
// so that a fleet in the middle of an upgrade would send duplicates.
var credentialHeaders = [...]string{
	"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Shopify-Access-Token", "Private-Token", "X-Auth-Token",
}

// Credentials yields the place and value of each secret that tells a server who is calling:
//
//   - the headers Authorization, X-Api-Key, Api-Key, X-Goog-Api-Key, X-Shopify-Access-Token,
//     Private-Token and X-Auth-Token, under those names;
//   - the URL's userinfo, under "@";
//   - the query parameters key, api_key, apikey and access_token, under those names and still escaped.
//
// Of an AWS or OAuth 1 signature, which differs from call to call, it yields only the parts that name
// the signer. Hash the values before they become part of a key.
func Credentials(req *http.Request) iter.Seq2[string, string] {
	return func(yield func(place, value string) bool) { eachCredential(req, yield) }
}

func eachCredential(req *http.Request, yield func(place, value string) bool) {
	for _, name := range credentialHeaders {
		for _, value := range req.Header[name] {
			if !eachSigner(name, value, yield) {
				return
			}
		}
	}
	if user := req.URL.User; user != nil && !yield("@", user.String()) {
		return
	}
	for param := range strings.SplitSeq(req.URL.RawQuery, "&") {
		switch name, value, _ := strings.Cut(param, "="); name {
		case "key", "api_key", "apikey", "access_token":
			if !yield(name, value) {
				return
			}
		}
	}
}

// eachSigner yields the parts of a signature that say who made it, or else the whole value.
func eachSigner(place, value string, yield func(place, value string) bool) bool {
	scheme, params, _ := strings.Cut(value, " ")
	if scheme != "OAuth" && !strings.HasPrefix(scheme, "AWS4-") {
		return yield(place, value)
	}
	named := false
	for param := range strings.SplitSeq(params, ",") {
		switch name, signer, _ := strings.Cut(strings.TrimSpace(param), "="); name {
		case "Credential":
			signer, _, _ = strings.Cut(signer, "/")
			fallthrough
		case "oauth_consumer_key", "oauth_token":
			if named = true; !yield(place, signer) {
				return false
			}
		}
	}
	return named || yield(place, value)
}
