package orders

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// stripe-go gives every call a random key, which must not be taken for protection between replicas.
func TestTwoStripeReplicasChargeOnce(t *testing.T) {
	for name, c := range map[string]struct {
		keys  *idem.Config
		fault steadytest.Fault
		want  error
	}{
		"a replay":                   {nil, steadytest.None, nil},
		"a lost reply":               {nil, steadytest.LostReply, idem.ErrOutcomeUnknown},
		"a lost reply, derived keys": {&idem.Config{}, steadytest.LostReply, nil},
	} {
		t.Run(name, func(t *testing.T) {
			shop, rdb := steadytest.NewProvider(steadytest.Config{}), redistest.Start(t).Client(t)
			shop.Script(c.fault)
			server := httptest.NewServer(shop)
			defer server.Close()
			pay := func() (*stripe.PaymentIntent, error) {
				store := redisstore.NewDedupe(rdb, redisstore.Config{Timeout: time.Minute})
				stack := steady.New(steady.Config{
					PerCall: []transport.Middleware{idem.NewDedupe(idem.DedupeConfig{Store: store, RepeatWrites: c.keys != nil})},
					Idem:    c.keys,
					Retry:   retry.Config{Disabled: true},
				})
				client := stripe.NewClient("sk_test_fake", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
					URL: &server.URL, HTTPClient: &http.Client{Transport: stack}, MaxNetworkRetries: stripe.Int64(0),
					LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
				})))
				return client.V1PaymentIntents.Create(idem.WithOperation(t.Context(), "order-1/payment-1"), &stripe.PaymentIntentCreateParams{
					Amount: stripe.Int64(100), Currency: stripe.String("usd"),
					Metadata: map[string]string{"order": "1", "a": "1", "b": "2", "c": "3", "d": "4", "e": "5"},
				})
			}
			_, _ = pay()
			intent, err := pay()
			if charges := shop.Ledger().Effects["1"]; !errors.Is(err, c.want) || err == nil && intent.ID != "pi_1" || charges != 1 {
				t.Errorf("the second replica got %v, with %d charges", err, charges)
			}
		})
	}
}
