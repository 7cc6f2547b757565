package recipes

import (
	"crypto/tls"
	"net/http"

	"github.com/Khan/genqlient/graphql"

	"github.com/steady/steady"
	"github.com/steady/steady/transport"
)

// GraphQL returns a client for genqlient's generated functions. A nil tlsConfig means Go's defaults.
func GraphQL(endpoint string, tlsConfig *tls.Config) graphql.Client {
	base := transport.NewBase()
	base.TLSClientConfig = tlsConfig
	return graphql.NewClient(endpoint, &http.Client{Transport: steady.New(steady.Config{Base: base})})
}
