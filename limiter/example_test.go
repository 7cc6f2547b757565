package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func helloServer() *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
}

// fetchOnce makes one call, and returns its error.
func fetchOnce(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func ExampleNew() {
	server := helloServer()
	defer server.Close()

	client := &http.Client{Transport: steady.New(steady.Config{
		Limiter: &limiter.Config{Rate: 60.0 / 3600, Burst: 2, MaxWait: time.Second}, // 60 an hour
	})}

	for range 3 {
		err := fetchOnce(context.Background(), client, server.URL)
		var refusal *transport.Refusal
		if errors.As(err, &refusal) && errors.Is(err, limiter.ErrLimited) {
			fmt.Println("come back in", refusal.RetryAfter.Round(time.Minute))
			continue
		}
		fmt.Println("sent:", err)
	}
	// Output:
	// sent: <nil>
	// sent: <nil>
	// come back in 1m0s
}

// Each tenant has a bucket of its own, of the size that its plan pays for.
func ExampleNew_tenants() {
	server := helloServer()
	defer server.Close()

	plans := map[string]float64{"acme": 100}
	perTenant := limiter.New(limiter.Config{
		Rate:    5,
		Key:     transport.ByTenant,
		KeyRate: func(tenant string) (rate, burst float64) { return plans[tenant], 0 },
	})
	client := &http.Client{Transport: steady.Chain(nil, perTenant)}

	for _, tenant := range []string{"acme", "corner shop"} {
		ctx := transport.WithTenant(context.Background(), tenant)
		if err := fetchOnce(ctx, client, server.URL); err != nil {
			fmt.Println(err)
		}
	}
	for _, state := range perTenant.Snapshot() {
		fmt.Println(state.Key, state.Rate)
	}
	// Output:
	// acme 100
	// corner shop 5
}

func ExampleLimiter_SetRate() {
	stack := steady.New(steady.Config{Limiter: &limiter.Config{Rate: 50, Burst: 100}})

	if err := stack.Limiter().SetRate(20, 0); err != nil {
		log.Fatal(err)
	}

	state := stack.Limiter().Snapshot()[0]
	fmt.Println(state.Rate, state.Remaining)
	// Output: 20 20
}

func ExampleWithPriority() {
	server := helloServer()
	defer server.Close()
	client := &http.Client{Transport: steady.Chain(nil, limiter.New(limiter.Config{Rate: 50}))}
	ctx := context.Background()

	chat := transport.WithMaxWait(limiter.WithPriority(ctx, 1), 10*time.Second)
	crawl := transport.WithMaxWait(limiter.WithPriority(ctx, -1), time.Hour)

	fmt.Println(fetchOnce(chat, client, server.URL), fetchOnce(crawl, client, server.URL))
	// Output: <nil> <nil>
}

func ExampleNewConcurrency() {
	server := helloServer()
	defer server.Close()

	slots := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 8, Key: transport.ByHost})
	client := &http.Client{Transport: steady.Chain(nil, slots)}

	resp, err := client.Get(server.URL)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("while the body is open:", slots.Snapshot()[0].InFlight)
	resp.Body.Close()
	fmt.Println("afterwards:", slots.Snapshot()[0].InFlight)
	// Output:
	// while the body is open: 1
	// afterwards: 0
}
