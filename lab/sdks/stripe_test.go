package sdks_test

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func TestStripeChargesOnceThroughFaults(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string][]steadytest.Fault{
		"none":         nil,
		"429s":         {steadytest.Throttle, steadytest.Throttle},
		"5xx":          {steadytest.ServerError, steadytest.Unavailable},
		"lost replies": {steadytest.LostReply, steadytest.LostReply},
		"all three":    {steadytest.Throttle, steadytest.LostReply, steadytest.ServerError},
	} {
		t.Run(name, func(t *testing.T) {
			api, site := serveProvider(t, steadytest.Config{})
			api.Script(faults...)
			payment, err := sdks.Pay(t.Context(), sdks.NewStripe(site.base, site.url, testKey), "order-1", 1, 1999, "pm_card")
			if err != nil || payment.Amount != 1999 {
				t.Fatalf("got %+v, %v", payment, err)
			}
			if ledger := api.Ledger(); ledger.Effects["order-1"] != 1 || ledger.Requests != len(faults)+1 {
				t.Errorf("the ledger is %+v, want one charge in %d requests", ledger, len(faults)+1)
			}
		})
	}
}

func TestStripeDoesNotChargeAgainAfterAStoredFailure(t *testing.T) {
	t.Parallel()
	api, site := serveProvider(t, steadytest.Config{})
	api.Script(steadytest.ErrorAfterWork)
	_, err := sdks.Pay(t.Context(), sdks.NewStripe(site.base, site.url, testKey), "order-1", 1, 1999, "pm_card")
	var failure *stripe.Error
	if !errors.As(err, &failure) || failure.HTTPStatusCode != http.StatusInternalServerError {
		t.Errorf("got %v, want the SDK's own error for the 500", err)
	}
	if ledger := api.Ledger(); ledger.Effects["order-1"] != 1 || ledger.Requests != 2 {
		t.Errorf("the ledger is %+v, want one charge and one replay of its failure", ledger)
	}
}

func TestStripesOwnRetriesAreOff(t *testing.T) {
	t.Parallel()
	api, site := serveProvider(t, steadytest.Config{})
	site.base.DisableKeepAlives = true // or net/http resends by itself
	api.SetOutage(steadytest.Everything, steadytest.LostReply)
	_, err := sdks.Pay(t.Context(), sdks.NewStripe(site.base, site.url, testKey), "order-1", 1, 1999, "pm_card")
	if ledger := api.Ledger(); err == nil || ledger.Requests != 4 || ledger.Effects["order-1"] != 1 {
		t.Errorf("got %v and %+v, want an error after steady's four attempts, and one charge", err, ledger)
	}
}

func TestStripeChargesOnceForOneOperationFromTwoClients(t *testing.T) {
	t.Parallel()
	api, site := serveProvider(t, steadytest.Config{Latency: 5 * time.Millisecond})
	api.Script(steadytest.LostReply, steadytest.ServerError, steadytest.None, steadytest.LostReply)
	clients := [2]*stripe.Client{sdks.NewStripe(site.base, site.url, testKey), sdks.NewStripe(site.base, site.url, testKey)}

	var ids [20][2]string
	var payments sync.WaitGroup
	for order := range ids {
		for i, client := range clients {
			payments.Go(func() {
				// On a stalled machine the twin can hold the key through all four attempts. Asking again is safe.
				for range 5 {
					if payment, err := sdks.Pay(t.Context(), client, fmt.Sprint("order-", order), 1, 1999, "pm_card"); err == nil {
						ids[order][i] = payment.ID
						return
					}
				}
			})
		}
	}
	payments.Wait()
	for order, pair := range ids {
		if pair[0] == "" || pair[0] != pair[1] {
			t.Errorf("order %d has the payments %q", order, pair)
		}
	}
	if ledger := api.Ledger(); len(ledger.Effects) != len(ids) || ledger.Duplicates != 0 {
		t.Errorf("the ledger is %+v, want one charge for each order", ledger)
	}

	if _, err := sdks.Pay(t.Context(), clients[0], "order-0", 2, 1999, "pm_other"); err != nil || api.Ledger().Effects["order-0"] != 2 {
		t.Errorf("a second try with another card was not a new payment: %v", err)
	}
}

func TestARefusalShowsThroughStripe(t *testing.T) {
	t.Parallel()
	api, site := serveProvider(t, steadytest.Config{})
	client := sdks.NewStripe(limiter.New(limiter.Config{Rate: 1.0 / 3600}).Wrap(site.base), site.url, testKey)
	var err error
	for try := range 2 {
		_, err = sdks.Pay(t.Context(), client, "order-1", try, 1999, "pm_card")
	}
	var refusal *transport.Refusal
	if !errors.As(err, &refusal) || transport.OutcomeOf(nil, err).MayHaveRun {
		t.Errorf("got %v, and the ledger %+v", err, api.Ledger())
	}
}
