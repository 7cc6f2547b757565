package recipes

import (
	"crypto/tls"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/transport"
)

// AWS puts a stack under every client that is made from cfg. A nil tlsConfig means Go's defaults.
func AWS(cfg *aws.Config, tlsConfig *tls.Config) {
	base := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.TLSClientConfig = tlsConfig })
	stack := steady.New(steady.Config{
		Base:    transport.RoundTripperFunc(base.Do),
		Breaker: breaker.Config{HoldFor: 20 * time.Second}, // the SDK's longest backoff
	})
	cfg.HTTPClient = smithyhttp.ClientDoFunc(stack.RoundTrip)
}
