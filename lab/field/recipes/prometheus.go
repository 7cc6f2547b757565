package recipes

import (
	"crypto/tls"

	"github.com/prometheus/client_golang/api"

	"github.com/steady/steady"
	"github.com/steady/steady/transport"
)

// Prometheus prepares cfg for api.NewClient. A nil tlsConfig means Go's defaults.
func Prometheus(cfg *api.Config, tlsConfig *tls.Config) {
	base := transport.NewBase()
	base.TLSClientConfig = tlsConfig
	cfg.RoundTripper = steady.New(steady.Config{Base: base})
}
