package sdks

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

// NewStripe returns a client for baseURL, such as [stripe.APIURL]. A nil base means the default.
func NewStripe(base http.RoundTripper, baseURL, key string) *stripe.Client {
	stack := steady.New(steady.Config{
		Base:    base,
		Idem:    &idem.Config{},                                   // Stripe honours keys
		Timeout: transport.TimeoutConfig{Total: 80 * time.Second}, // as in the SDK's own client
	})
	return stripe.NewClient(key, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:               stripe.String(baseURL),
		HTTPClient:        &http.Client{Transport: stack},
		MaxNetworkRetries: stripe.Int64(0),
	})))
}

// Pay charges once for each try at an order, however many processes ask. A new card is a new try.
func Pay(ctx context.Context, client *stripe.Client, order string, try int, cents int64, card string) (*stripe.PaymentIntent, error) {
	ctx = idem.WithOperation(ctx, fmt.Sprintf("%s/payment-%d", order, try))
	return client.V1PaymentIntents.Create(ctx, &stripe.PaymentIntentCreateParams{
		Amount:        stripe.Int64(cents),
		Currency:      stripe.String("usd"),
		PaymentMethod: stripe.String(card),
		Confirm:       stripe.Bool(true),
		Metadata:      map[string]string{"order": order},
	})
}
