package llmwire

import (
	"net/http"
	"strings"
)

// IsSigned reports whether req has a signature or a checksum that a change to its path or body would break.
func IsSigned(req *http.Request) bool {
	for _, name := range [...]string{"Signature", "Content-Digest", "Repr-Digest", "Digest", "Content-Md5", "X-Amz-Content-Sha256"} {
		if len(req.Header[name]) > 0 {
			return true
		}
	}
	scheme, _, _ := strings.Cut(req.Header.Get("Authorization"), " ")
	// Such as AWS4-HMAC-SHA256, AWS4-ECDSA-P256-SHA256 and Tencent's TC3-HMAC-SHA256. Oracle's is Signature.
	return strings.Contains(scheme, "HMAC") || strings.Contains(scheme, "-SHA") || scheme == "Signature" ||
		strings.Contains(req.URL.RawQuery, "X-Amz-Signature=")
}
