package keyed

import (
	"net/http"
	"strings"
	"testing"

	"github.com/steady/steady/transport"
)

func requestWith(header ...string) *http.Request {
	req, _ := http.NewRequest(http.MethodGet, "https://api.example.com/", nil)
	for i := 0; i < len(header); i += 2 {
		req.Header[header[i]] = []string{header[i+1]}
	}
	return req
}

func TestWhichHeadersTellCredentialsApart(t *testing.T) {
	const signed = "AWS4-HMAC-SHA256 Credential=alice/20261226, Signature="
	for apart, names := range map[bool]string{
		true:  "X-Api-Key x-api-key Ocp-Apim-Subscription-Key X-Vault-Token",
		false: "Traceparent X-Request-Id Date Idempotency-Key X-Signature X-Csrf-Token X-Amz-Security-Token X-Acme",
	} {
		for name := range strings.FieldsSeq(names) {
			for _, pair := range [][2]*http.Request{
				{requestWith(name, "1"), requestWith(name, "2")},
				{requestWith(name, "1", "Authorization", signed+"1"), requestWith(name, "2", "Authorization", signed+"2")},
			} {
				a, b := pair[0], pair[1]
				if here, shared := Credential(a) != Credential(b), SharedCredential(a) != SharedCredential(b); here != apart || shared != apart {
					t.Errorf("%v: told apart in this process: %v, and in a store: %v", a.Header, here, shared)
				}
			}
		}
	}
}

// Replicas of two releases share a pause only if they name its caller alike.
func TestSharedCredentialKeepsTheNameOfListedCredentials(t *testing.T) {
	for name := range strings.FieldsSeq("Authorization X-Api-Key Api-Key X-Goog-Api-Key X-Shopify-Access-Token Private-Token X-Auth-Token") {
		if req := requestWith(name, "k", "Accept", "*/*"); SharedCredential(req) != transport.ByCredential(req) {
			t.Errorf("%s gives %s", name, SharedCredential(req))
		}
	}
}

func BenchmarkCredential(b *testing.B) {
	for name, req := range map[string]*http.Request{
		"alone": requestWith("Authorization", "Bearer k"),
		"usual": requestWith("Authorization", "Bearer k", "Content-Type", "text/plain", "User-Agent", "go", "X-Request-Id", "1"),
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				Credential(req)
			}
		})
	}
}
