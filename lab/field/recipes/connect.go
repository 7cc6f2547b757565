package recipes

import (
	"crypto/tls"
	"net/http"

	"connectrpc.com/connect"

	"github.com/steady/steady"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/transport"
)

// Connect returns the first argument of a generated NewXxxClient. A nil tlsConfig means Go's defaults.
func Connect(tlsConfig *tls.Config, readProcedures ...string) connect.HTTPClient {
	base := transport.NewBase()
	base.TLSClientConfig = tlsConfig
	stack := steady.New(steady.Config{Base: base, Reads: []reads.Rule{reads.Connect(readProcedures...)}})
	return &http.Client{Transport: stack}
}
