package llm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// ask stands for a vendor's SDK that was given the client.
func ask(ctx context.Context, client *http.Client, baseURL, question string) (string, error) {
	body := fmt.Sprintf(`{"model":"small","messages":[{"role":"user","content":%q}]}`, question)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, baseURL+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	return gjson.GetBytes(answer, "choices.0.message.content").Str, err
}

func Example() {
	api := steadytest.NewProvider(steadytest.Config{})
	server := httptest.NewServer(api)
	defer server.Close()
	api.Script(steadytest.LostReply)

	stack := llm.New(llm.Config{})
	client := &http.Client{Transport: stack}

	fmt.Println(ask(context.Background(), client, server.URL, "Hello?"))
	total := stack.Report().Total
	fmt.Println(total.Requests, "attempts,", total.Output, "tokens of output")
	// Output:
	// Hello from small, how can I help? <nil>
	// 2 attempts, 10 tokens of output
}

func Example_modelFallback() {
	api := steadytest.NewProvider(steadytest.Config{})
	server := httptest.NewServer(api)
	defer server.Close()

	stack := llm.New(llm.Config{
		Models:     []string{"small", "medium"},
		Tiers:      map[string][]string{"accurate": {"large", "medium"}},
		LastResort: llm.Reply("We are busy. Please try again in a minute."),
	})
	client := &http.Client{Transport: stack}

	chat := func(ctx context.Context) {
		ctx, answered := fallback.Track(ctx)
		text, err := ask(ctx, client, server.URL, "Hello?")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(answered().Target, answered().Degraded, text)
	}
	ctx := context.Background()
	chat(llm.WithTier(ctx, "accurate"))
	api.SetOutage("small", steadytest.SpentCredit)
	chat(ctx)
	api.SetOutage("medium", steadytest.SpentCredit)
	chat(ctx)
	// Output:
	// large false Hello from large, how can I help?
	// medium true Hello from medium, how can I help?
	// last-resort true We are busy. Please try again in a minute.
}

func ExampleQuota() {
	server := httptest.NewServer(steadytest.NewProvider(steadytest.Config{}))
	defer server.Close()

	stack := llm.New(llm.Config{
		Quotas: map[string]llm.Quota{
			"small":      {Tokens: 30_000},
			llm.AnyModel: {Input: 400_000, Output: 80_000},
		},
	})

	_, err := ask(context.Background(), &http.Client{Transport: stack}, server.URL, strings.Repeat("word", 50_000))
	var refusal *transport.Refusal
	if errors.Is(err, limiter.ErrTooLarge) && errors.As(err, &refusal) {
		fmt.Println(refusal.Err)
	}
	// Output: it costs more than the limit ever allows: about 50000 tokens, against 30000 a minute
}

func ExampleStack_Report() {
	server := httptest.NewServer(steadytest.NewProvider(steadytest.Config{}))
	defer server.Close()

	stack := llm.New(llm.Config{
		Prices: map[string]llm.Price{ // for a million tokens
			"small": {Input: llm.Dollars(0.15), Cached: llm.Dollars(0.075), Output: llm.Dollars(0.60)},
		},
		MaxSpend:    50 * llm.Dollar,
		StreamUsage: true,
	})
	client := &http.Client{Transport: stack}

	for _, tenant := range []string{"acme", "acme", "globex"} {
		ctx := transport.WithTenant(context.Background(), tenant)
		if _, err := ask(ctx, client, server.URL, "Hello?"); err != nil {
			fmt.Println(err)
		}
	}
	fmt.Print(stack.Report())
	// Output:
	// model  tenant  requests  errors  input  cached  output  reasoning  unknown  cost
	// small  acme    2         0       34     8       20      6          0        $0.0000165
	// small  globex  1         0       17     4       10      3          0        $0.00000825
	// total  -       3         0       51     12      30      9          0        $0.00002475
}
