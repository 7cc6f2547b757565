package recipes

import (
	"context"
	"crypto/tls"
	"net/http"

	"google.golang.org/api/option"
	htransport "google.golang.org/api/transport/http"

	"github.com/steady/steady"
	"github.com/steady/steady/transport"
)

// Google returns an option for any NewService. auth has the credentials and the scopes.
func Google(ctx context.Context, tlsConfig *tls.Config, auth ...option.ClientOption) (option.ClientOption, error) {
	base := transport.NewBase()
	base.TLSClientConfig = tlsConfig
	signed, err := htransport.NewTransport(ctx, steady.New(steady.Config{Base: base}), auth...)
	return option.WithHTTPClient(&http.Client{Transport: signed}), err
}
