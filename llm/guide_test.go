package llm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func newBackend(base http.RoundTripper, keys []string, bill func(context.Context, llm.Usage)) *http.Client {
	var members []pool.Member
	for i, key := range keys {
		members = append(members, pool.Member{Name: fmt.Sprint("key-", i), Header: http.Header{"Authorization": {"Bearer " + key}}})
	}
	return &http.Client{Transport: llm.New(llm.Config{
		Stack: steady.Config{
			Base:  base, // nil in production
			Pools: []*pool.Pool{pool.New(pool.Config{BaseURL: "https://api.openai.com/v1", Members: members})},
		},
		Models: []string{"large", "small"},
		Prices: map[string]llm.Price{ // for a million tokens
			"large": {Input: llm.Dollars(2.50), Output: llm.Dollars(10)},
			"small": {Input: llm.Dollars(0.15), Output: llm.Dollars(0.60)},
		},
		Budgets: llm.BudgetConfig{For: func(tenant string) llm.Budget {
			if tenant == "unpaid" {
				return llm.Budget{Day: -1} // nothing
			}
			return llm.Budget{Day: 20 * llm.Dollar}
		}},
		StreamUsage: true,
		OnUsage:     bill,
	})}
}

func forTenant(ctx context.Context, tenant string, background bool) (context.Context, context.CancelFunc) {
	ctx = transport.WithTenant(ctx, tenant)
	if background {
		return context.WithCancel(transport.WithMaxWait(limiter.WithPriority(ctx, -1), time.Hour))
	}
	return context.WithTimeout(ctx, time.Minute)
}

func statusFor(err error) int {
	var refusal *transport.Refusal
	switch {
	case !errors.As(err, &refusal):
		return http.StatusBadGateway
	case errors.Is(err, llm.ErrNoPrice): // waiting will not help: add the model to Prices
		return http.StatusInternalServerError
	case errors.Is(err, llm.ErrOverBudget) && refusal.RetryAfter > time.Second: // a second means reserved, not spent
		return http.StatusPaymentRequired
	case errors.Is(err, breaker.ErrOpen): // the provider is down
		return http.StatusServiceUnavailable
	default:
		log.Print("come back in ", refusal.RetryAfter)
		return http.StatusTooManyRequests
	}
}

func askAs(ctx context.Context, client *http.Client, tenant string) (string, error) {
	ctx, cancel := forTenant(ctx, tenant, false)
	defer cancel()
	const prompt = `{"model":"large","messages":[{"role":"user","content":"Hello"}]}`
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://api.openai.com/v1/chat/completions", strings.NewReader(prompt))
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return string(answer), err
}

func TestATenantIsAnsweredAndBilledWhileAModelIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := steadytest.NewProvider(steadytest.Config{})
		provider.SetOutage("large", steadytest.Overloaded)
		var billed llm.Usage
		client := newBackend(steadytest.InMemory(t, provider), []string{"sk-1", "sk-2"}, func(_ context.Context, u llm.Usage) { billed = u })

		answer, err := askAs(t.Context(), client, "acme")
		if err != nil || !strings.Contains(answer, steadytest.Answer("small")) {
			t.Errorf("%s, %v", answer, err)
		}
		if billed.Tenant != "acme" || billed.Cost <= 0 {
			t.Errorf("billed %+v", billed)
		}
		if _, err := askAs(t.Context(), client, "unpaid"); statusFor(err) != http.StatusPaymentRequired {
			t.Errorf("a tenant with no budget got %v", err)
		}
	})
}

func TestOnlyASpentBudgetAsksForPayment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider := steadytest.NewProvider(steadytest.Config{Latency: time.Second})
		client := newBackend(steadytest.InMemory(t, provider), []string{"sk-1"}, func(context.Context, llm.Usage) {})
		status := func(path, body string) int {
			resp, err := client.Post("https://api.openai.com/v1"+path, "application/json", strings.NewReader(body))
			if err != nil {
				return statusFor(err)
			}
			defer resp.Body.Close()
			return resp.StatusCode
		}
		if got := status("/embeddings", `{"model":"unpriced"}`); got != http.StatusInternalServerError {
			t.Errorf("a model with no price got %d", got)
		}

		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { status("/chat/completions", `{"model":"large","max_tokens":2000000}`) })
		synctest.Wait()
		if got := status("/chat/completions", `{"model":"large"}`); got != http.StatusTooManyRequests {
			t.Errorf("a budget that is only reserved got %d", got)
		}
	})
}
