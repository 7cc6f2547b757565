package steady_test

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

func fetch(ctx context.Context, client *http.Client, url string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	for {
		resp, err := client.Do(req)
		var refusal *transport.Refusal
		if !errors.As(err, &refusal) || refusal.RetryAfter == 0 {
			return resp, err
		}
		select {
		case <-time.After(refusal.RetryAfter):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// A crawler keeps to a polite rate for each host, and comes back for a page that was refused locally.
func Example_crawler() {
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer site.Close()

	crawler := &http.Client{Transport: steady.New(steady.Config{
		Limiter:     &limiter.Config{Rate: 2, Burst: 1, Key: transport.ByHost},
		Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 2, Key: transport.ByHost},
		Timeout:     transport.TimeoutConfig{Attempt: 30 * time.Second, Idle: 30 * time.Second},
	})}

	ctx := transport.WithMaxWait(context.Background(), transport.NoWait) // so the second page is refused at first
	for _, page := range []string{"/a", "/b"} {
		resp, err := fetch(ctx, crawler, site.URL+page)
		if err != nil {
			log.Print(err)
			return
		}
		_ = resp.Body.Close()
		fmt.Println(page, resp.Status)
	}
	// Output:
	// /a 200 OK
	// /b 200 OK
}
