package sdks_test

import (
	"testing"

	"github.com/steady/steady"
	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// stripe-go turns the last 429 into an error of its own, which carries no record of the attempts.
func TestTheTrueOutcomeShowsThroughStripe(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		first   steadytest.Fault
		charges int
	}{"only 429s": {steadytest.Throttle, 0}, "a lost reply, then 429s": {steadytest.LostReply, 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api, site := serveProvider(t, steadytest.Config{})
			api.Script(c.first, steadytest.Throttle, steadytest.Throttle, steadytest.Throttle)
			ctx, outcome := steady.TrackOutcome(t.Context())
			_, err := sdks.Pay(ctx, sdks.NewStripe(site.base, site.url, testKey), "order-1", 1, 1999, "pm_card")
			ledger := api.Ledger()
			if err == nil || ledger.Effects["order-1"] != c.charges {
				t.Fatalf("got %v and %+v, want an error and %d charges", err, ledger, c.charges)
			}
			if want := (transport.Outcome{Attempts: ledger.Requests, MayHaveRun: c.charges > 0}); outcome() != want {
				t.Errorf("tracked %+v, want %+v", outcome(), want)
			}
		})
	}
}
