package settings_test

import (
	"context"
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
)

func (a *app) chat(ctx context.Context) kit.Result {
	const body = `{"model":"asked","max_tokens":1000,"messages":[{"role":"user","content":"Hello"}]}`
	return kit.Do(a, kit.Request(ctx, http.MethodPost, "http://api.test/v1/chat/completions", strings.NewReader(body), "Content-Type", "application/json"))
}

// uses answers that a call took a thousand tokens each way.
var uses = kit.Answer(200, `{"choices":[],"usage":{"prompt_tokens":1000,"completion_tokens":1000}}`, "Content-Type", "application/json")

func (a *app) spent() llm.Money {
	a.t.Helper()
	stack, err := a.LLM("default")
	if err != nil {
		a.t.Fatal(err)
	}
	return stack.Report().Total.Cost
}

func TestAPriceOf3IsThreeDollars(t *testing.T) {
	a := start(t, always(uses), defaultStack("llm: {prices: {asked: {input: 3, output: $15}}}"))
	if a.chat(t.Context()); a.spent() != llm.Dollars(0.018) {
		t.Errorf("spent %v", a.spent())
	}
}

func TestAPriceFileIsReadAgain(t *testing.T) {
	a := start(t, always(uses), defaultStack("llm: true"))
	prices := filepath.Join(filepath.Dir(a.file), "prices.json")
	for _, c := range []struct {
		perToken, more string
		want           float64
	}{{"1e-6", "", 0.001}, {"2e-6", "", 0.003}, {"2e-6", ", prices: {asked: {input: 10, output: 0}}", 0.013}} {
		write(t, prices, `{"vendor/asked": {"input_cost_per_token": `+c.perToken+`, "output_cost_per_token": 0}}`)
		a.reload(defaultStack("llm: {price_file: prices.json, price_providers: [vendor]" + c.more + "}"))
		if a.chat(t.Context()); a.spent() != llm.Dollars(c.want) {
			t.Errorf("spent %v, want %v", a.spent(), c.want)
		}
	}
}

func TestModelsFollowAReload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := steadytest.NewProvider(steadytest.Config{})
		provider.SetOutage("down", steadytest.ServerError)
		a := start(t, steadytest.InMemory(t, provider), defaultStack("llm: true"))
		for section, want := range map[string]string{
			"true": steadytest.Answer("asked"), "{models: [down, small]}": steadytest.Answer("small"),
			"{models: [down], last_resort: Try later.}": "Try later.",
		} {
			a.reload(defaultStack("llm: " + section))
			if got := a.chat(t.Context()); !strings.Contains(got.Body, want) {
				t.Errorf("with %s, got %+v", section, got)
			}
		}
		a.reload(defaultStack("llm: {tiers: {free: [tiny]}}"))
		if got := a.chat(llm.WithTier(t.Context(), "free")); !strings.Contains(got.Body, steadytest.Answer("tiny")) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestWhatHasBeenSpentCarriesOver(t *testing.T) {
	file := func(limits string) string { // a call costs $1
		return defaultStack("llm: {prices: {asked: {input: 1000, output: 0}}, " + limits + "}")
	}
	synctest.Test(t, func(t *testing.T) {
		a := start(t, always(uses), file(""))
		for _, c := range []struct {
			limits, tenant string
			want           error
		}{
			{"budgets: {default: {day: $1}}", "acme", nil},
			{"budgets: {default: {day: $1}}", "acme", llm.ErrOverBudget},
			{"budgets: {default: {day: $1}, tenants: {acme: {day: $2}}}", "acme", nil},
			{"budgets: {default: {day: $1}, tenants: {acme: {day: $2}}}", "acme", llm.ErrOverBudget},
			{"budgets: {tenants: {new: {month: $0}}}", "new", llm.ErrOverBudget},
			{"budgets: {default: {day: $0}, tenants: {acme: {}}}", "acme", nil},
			{"max_spend: $3", "acme", llm.ErrMaxSpend},
			{"max_spend: $3.50", "acme", nil},
			{"", "acme", nil},
		} {
			a.reload(file(c.limits))
			if err := a.chat(a.asTenant(c.tenant)).Err; !errors.Is(err, c.want) {
				t.Errorf("with %s, got %v; want %v", c.limits, err, c.want)
			}
		}
	})
}

func TestABudgetAppliesToAWaitingCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const models = "llm: {prices: {asked: {input: 1, output: 1}}"
		a := start(t, always(uses), defaultStack("rate: 1/min", models+"}"))
		results := begin(2, func() kit.Result { return a.chat(a.asTenant("acme")) })
		a.reload(defaultStack("rate: 1/min", models+", budgets: {tenants: {acme: {day: $0}}}}"))
		if got := results(); got[0].Err != nil || !errors.Is(got[1].Err, llm.ErrOverBudget) {
			t.Errorf("got %+v", got)
		}
	})
}

func TestAWaitingCallIsJudgedByTheNewPricesAndBudget(t *testing.T) {
	const prices = "prices: {asked: {input: 1000, output: 0}}" // a call costs $1
	for name, c := range map[string]struct {
		before, after string
		want          float64
	}{
		"prices come with a cap":    {"", prices + ", max_spend: $10", 1},
		"prices come with a budget": {"", prices + ", budgets: {default: {day: $10}}", 1},
		"a higher budget":           {prices + ", budgets: {default: {day: $1}}", prices + ", budgets: {default: {day: $10}}", 2},
		"no more budget":            {prices + ", budgets: {default: {day: $1}}", prices, 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := start(t, always(kit.After(time.Second, uses)), defaultStack("rate: 1/min", "llm: {"+c.before+"}"))
				results := begin(2, func() kit.Result { return a.chat(t.Context()) })
				a.reload(defaultStack("rate: 1/min", "llm: {"+c.after+"}"))
				if err := results()[1].Err; err != nil || a.spent() != llm.Dollars(c.want) {
					t.Errorf("the waiting call got %v, and %v is spent; want $%v", err, a.spent(), c.want)
				}
			})
		})
	}
}

func TestTokenQuotasApplyToWaitingCalls(t *testing.T) {
	for name, c := range map[string]struct {
		before, after   string
		atLeast, atMost time.Duration
	}{
		"unchanged": {"llm: {quotas: {asked: 3000/min}}", "llm: {quotas: {asked: 3000/min}}", 30 * time.Second, 2 * time.Minute},
		"higher":    {"llm: {quotas: {asked: 3000/min}}", "llm: {quotas: {'*': 300k/min}}", 0, 3 * time.Second},
		"removed":   {"llm: {quotas: {asked: 3000/min}}", "llm: true", 0, 0},
		"added":     {"llm: true\n    rate: 1/min", "llm: {quotas: {asked: 2000/min}}", 15 * time.Second, 61 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := start(t, always(uses), defaultStack(c.before))
				results := begin(3, func() kit.Result { return a.chat(t.Context()) })
				a.reload(defaultStack(c.after))
				var slowest time.Duration
				for _, r := range results() {
					if slowest = max(slowest, r.Took); r.Err != nil {
						t.Error(r.Err)
					}
				}
				if slowest < c.atLeast || slowest > c.atMost {
					t.Errorf("the slowest call took %v", slowest)
				}
			})
		})
	}
}
