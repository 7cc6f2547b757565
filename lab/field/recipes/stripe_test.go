package recipes

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/stripe/stripe-go/v85"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/lab/sdks"
)

func init() { stripe.DefaultLeveledLogger = &stripe.LeveledLogger{Level: stripe.LevelNull} }

func stripeClient(s site, v variant) *stripe.Client {
	if v.steady && !v.ownRetries {
		return sdks.NewStripe(s.plain(), s.url(), dummyKey)
	}
	client := s.plainClient()
	if v.steady {
		client = steady.New(steady.Config{Idem: &idem.Config{}}).WrapClient(client)
	}
	return stripe.NewClient(dummyKey, stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL: stripe.String(s.url()), HTTPClient: client, MaxNetworkRetries: stripe.Int64(int64(ownRetries(v))),
	})))
}

var stripeGo = subject{
	name: "stripe-go", page: "stripe", server: "Model", recipe: "NewStripe", hasRetries: true, shipsRetrying: true,
	refuse: answer(http.StatusTooManyRequests, `{"error": {"type": "invalid_request_error", "code": "rate_limit"}}`),
	start:  startProvider,
	client: func(_ *testing.T, s site, v variant) call {
		client := stripeClient(s, v)
		return func(ctx context.Context, _ int) error {
			payment, err := sdks.Pay(ctx, client, fmt.Sprint("order-", rand.Uint64()), 1, 500, "pm_card_visa")
			if err != nil {
				return err
			}
			return expect(payment.Status, stripe.PaymentIntentStatusSucceeded)
		}
	},
}
