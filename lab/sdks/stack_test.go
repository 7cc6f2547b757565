package sdks_test

import (
	"errors"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// These tests put the model SDKs on the plain stack, to which a generation is a write like any other.

var quickRetries = retry.Config{MinBackoff: time.Millisecond}

func plainCaller(s site) caller {
	return caller{steady.New(steady.Config{Base: s.base, Retry: quickRetries}), s.url}
}

func TestAGenerationThatWasTurnedAwayIsRetried(t *testing.T) {
	forEachSDK(t, func(t *testing.T, ask asker, api *steadytest.Provider, site site) {
		api.Script(steadytest.Throttle, steadytest.Throttle)
		text, err := ask(plainCaller(site), t.Context(), "large")
		if ledger := api.Ledger(); err != nil || text != steadytest.Answer("large") || ledger.Requests != 3 || ledger.Billed["large"].Requests != 1 {
			t.Errorf("got %q, %v, and the ledger %+v", text, err, ledger)
		}
	})
}

func TestAGenerationThatMayHaveRunIsNotRepeatedOnAGuess(t *testing.T) {
	forEachSDK(t, func(t *testing.T, ask asker, api *steadytest.Provider, site site) {
		c := plainCaller(site)
		for i, fault := range []steadytest.Fault{steadytest.ErrorAfterWork, steadytest.LostReply} {
			api.Script(fault)
			_, err := ask(c, t.Context(), "large")
			if ledger := api.Ledger(); err == nil || !transport.OutcomeOf(nil, err).MayHaveRun || ledger.Requests != i+1 || ledger.Billed["large"].Requests != i+1 {
				t.Errorf("fault %d: got %v, want one request and one bill for each call in %+v", fault, err, ledger)
			}
		}
	})
}

func TestARepeatableGenerationGetsThroughEveryFault(t *testing.T) {
	forEachSDK(t, func(t *testing.T, ask asker, api *steadytest.Provider, site site) {
		api.Script(steadytest.Throttle, steadytest.ServerError, steadytest.LostReply)
		text, err := ask(plainCaller(site), transport.WithRepeatable(t.Context(), transport.RepeatAtOrigin), "large")
		// The lost answer is billed too: these APIs honour no key.
		if ledger := api.Ledger(); err != nil || text != steadytest.Answer("large") || ledger.Requests != 4 || ledger.Billed["large"].Requests != 2 {
			t.Errorf("got %q, %v, and the ledger %+v", text, err, ledger)
		}
	})
}

// With no stack under the SDK, any second request would be its own.
func TestModelSDKsOwnRetriesAreOff(t *testing.T) {
	forEachSDK(t, func(t *testing.T, ask asker, api *steadytest.Provider, site site) {
		for i, fault := range []steadytest.Fault{steadytest.Throttle, steadytest.ServerError, steadytest.Unavailable, steadytest.LostReply} {
			api.Script(fault)
			_, err := ask(caller{site.base, site.url}, t.Context(), "large")
			if requests := api.Ledger().Requests; err == nil || requests != i+1 {
				t.Fatalf("fault %d: got %v after %d requests in all, want one for each call", fault, err, requests)
			}
		}
	})
}

func TestARefusalShowsThroughEverySDK(t *testing.T) {
	forEachSDK(t, func(t *testing.T, ask asker, api *steadytest.Provider, site site) {
		c := caller{steady.New(steady.Config{Base: site.base, Limiter: &limiter.Config{Rate: 1.0 / 3600}}), site.url}
		if _, err := ask(c, t.Context(), "large"); err != nil {
			t.Fatal(err)
		}
		_, err := ask(c, t.Context(), "large")
		var refusal *transport.Refusal
		if !errors.As(err, &refusal) || transport.OutcomeOf(nil, err).MayHaveRun || api.Ledger().Requests != 1 {
			t.Errorf("got %v after %d requests", err, api.Ledger().Requests)
		}
	})
}
