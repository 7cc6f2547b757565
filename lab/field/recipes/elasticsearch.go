package recipes

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"strings"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// Elasticsearch returns the options for one address. A nil tlsConfig means Go's defaults.
func Elasticsearch(tlsConfig *tls.Config) []elastictransport.Option {
	base := transport.NewBase()
	base.TLSClientConfig = tlsConfig
	stack := steady.New(steady.Config{Base: base, Reads: []reads.Rule{reads.Elasticsearch}})
	return []elastictransport.Option{elastictransport.WithTransport(stack), elastictransport.WithDisableRetry()}
}

// ElasticsearchNodes returns the options for a client that chooses among several nodes.
func ElasticsearchNodes(tlsConfig *tls.Config) []elastictransport.Option {
	base := transport.NewBase()
	base.TLSClientConfig = tlsConfig
	stack := steady.New(steady.Config{
		Base:    base,
		Retry:   retry.Config{CheckRetry: retry.OnlyThrottling},
		Breaker: breaker.Config{HoldFor: transport.NoWait}, // no call waits for a sick node to recover
	})
	return []elastictransport.Option{elastictransport.WithTransport(stack)}
}

// Pinned trusts the certificate with this SHA-256 fingerprint, in hex, and those that it has signed.
func Pinned(fingerprint string) *tls.Config {
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection takes the place of the usual check
		VerifyConnection: func(state tls.ConnectionState) error {
			opts := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
			for _, cert := range state.PeerCertificates {
				opts.Intermediates.AddCert(cert)
				if sum := sha256.Sum256(cert.Raw); strings.EqualFold(hex.EncodeToString(sum[:]), fingerprint) {
					opts.Roots.AddCert(cert)
				}
			}
			_, err := state.PeerCertificates[0].Verify(opts)
			return err
		},
	}
}
