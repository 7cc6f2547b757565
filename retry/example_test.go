package retry_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// failing starts a server that answers with the statuses in turn, and then with 200.
func failing(statuses ...int) *httptest.Server {
	var requests atomic.Int32
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if n := int(requests.Add(1)); n <= len(statuses) {
			w.WriteHeader(statuses[n-1])
		}
	}))
}

func report(resp *http.Response, err error) {
	if err != nil {
		fmt.Println(err)
		return
	}
	_ = resp.Body.Close()
	fmt.Printf("%d %+v\n", resp.StatusCode, transport.OutcomeOf(resp, err))
}

func Example() {
	server := failing(429, 500, 500)
	defer server.Close()

	retrier := retry.New(retry.Config{MaxAttempts: 5, MinBackoff: 10 * time.Millisecond})
	client := &http.Client{Transport: retrier.Wrap(nil)}

	report(client.PostForm(server.URL, nil)) // the 429 is retried, but the 500 may have run
	report(client.Get(server.URL))
	// Output:
	// 500 {Attempts:2 MayHaveRun:true}
	// 200 {Attempts:2 MayHaveRun:true}
}

func ExampleDefaultCheckRetry() {
	server := failing(404)
	defer server.Close()

	retrier := retry.New(retry.Config{
		CheckRetry: func(ctx context.Context, resp *http.Response, err error) (bool, error) {
			if err == nil && resp.StatusCode == http.StatusNotFound {
				return true, nil // this store is eventually consistent
			}
			return retry.DefaultCheckRetry(ctx, resp, err)
		},
	})
	report((&http.Client{Transport: retrier.Wrap(nil)}).Get(server.URL))
	// Output: 200 {Attempts:2 MayHaveRun:true}
}

func ExampleConfig_retryablehttp() {
	server := failing(502)
	defer server.Close()
	old := retryablehttp.NewClient()
	old.RetryWaitMin = time.Millisecond

	cfg := retry.Config{
		MaxAttempts: old.RetryMax + 1,
		MinBackoff:  old.RetryWaitMin,
		MaxBackoff:  old.RetryWaitMax,
		CheckRetry:  old.CheckRetry,
		Backoff:     old.Backoff,
	}
	report((&http.Client{Transport: retry.New(cfg).Wrap(nil)}).Get(server.URL))
	// Output: 200 {Attempts:2 MayHaveRun:true}
}

func ExampleNewHedge() {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			<-r.Context().Done() // the first copy is stuck
		}
	}))
	defer server.Close()

	hedge := retry.NewHedge(retry.HedgeConfig{Delay: 200 * time.Millisecond})
	client := &http.Client{Transport: hedge.Wrap(nil)}

	report(client.Get(server.URL))
	// Output: 200 {Attempts:2 MayHaveRun:true}
}
