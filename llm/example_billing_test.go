package llm_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func ExampleParsePrices() {
	server := httptest.NewServer(steadytest.NewProvider(steadytest.Config{}))
	defer server.Close()
	file := []byte(`{"groq/small": {"input_cost_per_token": 1.5e-7, "output_cost_per_token": 6e-7}}`)

	prices, err := llm.ParsePrices(file, "groq") // "groq/NAME" also prices "NAME"
	if err != nil {
		log.Print(err) // it names each bad entry, and prices has the rest
	}

	stack := llm.New(llm.Config{
		Prices: prices,
		OnUsage: func(_ context.Context, u llm.Usage) {
			fmt.Println(u.Tenant, u.Model, u.Input, u.Output, u.Cost, u.Estimated)
		},
	})

	_, _ = ask(transport.WithTenant(context.Background(), "acme"), &http.Client{Transport: stack}, server.URL, "Hello?")
	// Output: acme small 17 10 $0.00000855 false
}

func ExampleBudgetConfig() {
	server := httptest.NewServer(steadytest.NewProvider(steadytest.Config{}))
	defer server.Close()
	prices := map[string]llm.Price{"small": {Output: 100 * llm.Dollar}}

	stack := llm.New(llm.Config{
		Prices: prices,
		Budgets: llm.BudgetConfig{For: func(tenant string) llm.Budget {
			if tenant == "trial" {
				return llm.Budget{Day: llm.Dollars(0.05)}
			}
			return llm.Budget{Day: 20 * llm.Dollar, Month: 300 * llm.Dollar}
		}},
	})

	for _, tenant := range []string{"acme", "trial"} {
		_, err := ask(transport.WithTenant(context.Background(), tenant), &http.Client{Transport: stack}, server.URL, "Hello?")
		fmt.Println(tenant, errors.Is(err, llm.ErrOverBudget))
	}
	// Output:
	// acme false
	// trial true
}
