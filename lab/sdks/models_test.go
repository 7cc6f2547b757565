package sdks_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// nanoPerToken is the recipe's prices for input, cached input and output, in billionths of a dollar.
var nanoPerToken = map[string][3]int{"large": {2500, 1250, 10_000}, "small": {150, 75, 600}}

// wantLedgersAgree holds the stack's report against the server's own account.
func wantLedgersAgree(t *testing.T, report llm.Report, ledger steadytest.Ledger) {
	t.Helper()
	counted, unknown, cost := map[string]steadytest.Usage{}, map[string]int{}, 0
	for _, row := range report.Rows {
		u := counted[row.Model]
		u.Input += int(row.Input)
		u.Output += int(row.Output)
		u.Cached += int(row.Cached)
		u.Reasoning += int(row.Reasoning)
		counted[row.Model] = u
		unknown[row.Model] += int(row.Unknown)
	}
	for model, price := range nanoPerToken {
		want := ledger.Reported[model]
		if unseen := ledger.Billed[model].Requests - want.Requests; unknown[model] < unseen {
			t.Errorf("%s: %d attempts were billed unseen, and only %d are unknown", model, unseen, unknown[model])
		}
		if want.Requests = 0; counted[model] != want {
			t.Errorf("%s: the report has %+v, and the server %+v", model, counted[model], want)
		}
		cost += (want.Input-want.Cached)*price[0] + want.Cached*price[1] + want.Output*price[2]
	}
	total, errors := report.Total, ledger.Throttled+ledger.Failed+ledger.Lost
	if total.Cost != llm.Money(cost) || int(total.Requests) != ledger.Requests || int(total.Errors) != errors {
		t.Errorf("want %v, %d requests and %d errors in\n%v", llm.Money(cost), ledger.Requests, errors, report)
	}
}

func TestModelSDKsKeepAnswering(t *testing.T) {
	type faults = []steadytest.Fault
	for name, c := range map[string]struct {
		script       faults
		large, small steadytest.Fault
		target       string
		requests     int
	}{
		"healthy":             {target: "large", requests: 1},
		"429s":                {script: faults{steadytest.Throttle, steadytest.Throttle}, target: "large", requests: 3},
		"5xx and lost reply":  {script: faults{steadytest.ErrorAfterWork, steadytest.LostReply}, target: "large", requests: 3},
		"overload in a 200":   {script: faults{steadytest.OverloadedStream}, target: "large", requests: 2},
		"outage":              {large: steadytest.Overloaded, target: "small", requests: 5},
		"spent credit":        {large: steadytest.SpentCredit, target: "small", requests: 2},
		"outage of them both": {large: steadytest.OverloadedStream, small: steadytest.ServerError, target: fallback.LastResort, requests: 8},
	} {
		t.Run(name, func(t *testing.T) {
			forEachSDK(t, func(t *testing.T, ask asker, api *steadytest.Provider, site site) {
				api.Script(c.script...)
				api.SetOutage("large", c.large)
				api.SetOutage("small", c.small)
				want := steadytest.Answer(c.target)
				if c.target == fallback.LastResort {
					want = sdks.Apology
				}

				stack := sdks.NewModelStack(site.base)
				ctx, source := fallback.Track(t.Context())
				text, err := ask(caller{stack, site.url}, ctx, "large")
				if err != nil || text != want || source() != (fallback.Answer{Target: c.target, Degraded: c.target != "large"}) {
					t.Errorf("got %q, %v from %+v, want %q", text, err, source(), want)
				}
				if got := api.Ledger().Requests; got != c.requests {
					t.Errorf("%d requests, want %d", got, c.requests)
				}
				wantLedgersAgree(t, stack.Report(), api.Ledger())
			})
		})
	}
}

func TestModelSDKsSeeTheirOwnMistakes(t *testing.T) {
	forEachSDK(t, func(t *testing.T, ask asker, api *steadytest.Provider, site site) {
		api.Script(steadytest.BadRequest)
		_, err := ask(caller{sdks.NewModelStack(site.base), site.url}, t.Context(), "large")
		if got := fmt.Sprintf("%+v", err); !strings.Contains(got, "400") || api.Ledger().Requests != 1 {
			t.Errorf("got %s after %d requests, want the 400 after one", got, api.Ledger().Requests)
		}
	})
}

func TestAStreamThatBreaksOffIsNotRepeated(t *testing.T) {
	t.Parallel()
	for name, ask := range askers {
		if !strings.HasSuffix(name, "stream") {
			continue
		}
		api, site := serveProvider(t, steadytest.Config{})
		api.Script(steadytest.CutShort)
		stack := sdks.NewModelStack(site.base)
		text, err := ask(caller{stack, site.url}, t.Context(), "large")
		if whole := steadytest.Answer("large"); err == nil || text == "" || text == whole || !strings.HasPrefix(whole, text) {
			t.Errorf("%s: got %q, %v, want the start of the answer and an error", name, text, err)
		}
		if total := stack.Report().Total; api.Ledger().Requests != 1 || total.Unknown != 1 {
			t.Errorf("%s: %d requests, and the report %+v", name, api.Ledger().Requests, total)
		}
	}
}

func TestOneStackAccountsForEverySDKAtOnce(t *testing.T) {
	t.Parallel()
	api, site := serveProvider(t, steadytest.Config{Rate: 200, Burst: 20, Hints: steadytest.NoHints, ErrorRate: 0.05, LostRate: 0.05})
	api.Script(steadytest.Throttle) // a slow machine might never reach the quota
	stack := sdks.NewModelStack(site.base)
	var users sync.WaitGroup
	for name, ask := range askers {
		ctx := transport.WithTenant(t.Context(), name)
		for range 4 {
			users.Go(func() {
				for range 5 {
					if text, err := ask(caller{stack, site.url}, ctx, "large"); err != nil || text == "" {
						t.Errorf("%s: got %q, %v", name, text, err)
					}
				}
			})
		}
	}
	users.Wait()
	ledger := api.Ledger()
	if ledger.Throttled == 0 || ledger.Failed == 0 || ledger.Lost == 0 {
		t.Errorf("a kind of fault is missing from %+v", ledger)
	}
	wantLedgersAgree(t, stack.Report(), ledger)
}
