package keyed

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/maphash"
	"net/http"
	"slices"
	"strings"

	"github.com/steady/steady/internal/headerkind"
	"github.com/steady/steady/transport"
)

// Credential is a quick hash of the credentials of req, for keys that stay in this process. It covers
// what transport.Credentials finds, and any other header whose name says that it is a secret. It leaves
// out headers of unknown purpose: were one to differ on every call, no quota could be learnt.
func Credential(req *http.Request) uint64 {
	var sum uint64
	hasOthers := len(req.Header) > 0
	for place, value := range transport.Credentials(req) {
		sum = sum*31 + maphash.String(seed, value)
		if len(req.Header) == 1 && isListed(place) {
			hasOthers = false
		}
	}
	if !hasOthers { // a walk of even a small map costs as much as the rest
		return sum
	}
	for name, values := range req.Header {
		if isUnlistedSecret(name) {
			for _, value := range values {
				sum += maphash.String(seed, value) // a sum, because a map has no order
			}
		}
	}
	return sum
}

// SharedCredential names the host and what [Credential] covers, in the same way in every process. It is
// transport.ByCredential for a request with no other secret.
func SharedCredential(req *http.Request) string {
	var secrets []string
	for name, values := range req.Header {
		if isUnlistedSecret(name) && len(values) > 0 {
			secrets = append(secrets, fmt.Sprintf("%s %q", strings.ToLower(name), values))
		}
	}
	if len(secrets) == 0 {
		return transport.ByCredential(req)
	}
	slices.Sort(secrets)
	sum := sha256.Sum256([]byte(strings.Join(append(secrets, transport.ByCredential(req)), "\n")))
	return transport.ByHost(req) + "#" + hex.EncodeToString(sum[:16])
}

func isUnlistedSecret(name string) bool {
	return !isListed(name) && headerkind.Of(name) == headerkind.Secret
}

// isListed reports whether transport.Credentials reads this header. Its list is fixed for good.
func isListed(name string) bool {
	switch name {
	case "Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Shopify-Access-Token", "Private-Token", "X-Auth-Token":
		return true
	}
	return false
}
