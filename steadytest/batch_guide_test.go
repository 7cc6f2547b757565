package steadytest_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// newJob is the setup of docs/guides/batch.md.
func newJob(ctx context.Context, base http.RoundTripper) (context.Context, *http.Client) {
	client := &http.Client{Transport: steady.New(steady.Config{
		Base:  base, // nil in production
		Retry: retry.Config{MaxAttempts: 8, Budget: retry.Budget{Disabled: true}},
	})}
	ctx = transport.WithMaxWait(ctx, time.Hour)
	ctx = transport.WithRepeatable(ctx, transport.RepeatAnywhere)
	return ctx, client
}

func TestABatchJobKeepsItsItems(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	const items = 1000
	for name, job := range map[string]struct {
		workers  int
		unlucky  int // items that may fail eight times by chance
		provider steadytest.Config
	}{
		"all at once, and bare 429s":   {items, 0, steadytest.Config{Hints: steadytest.NoHints}},
		"all at once, and Retry-After": {items, 0, steadytest.Config{Hints: steadytest.RetryAfter}},
		"three requests in ten fail":   {32, 4, steadytest.Config{ErrorRate: 0.3}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				job.provider.Rate, job.provider.Latency = 20, 100*time.Millisecond
				shop := steadytest.NewProvider(job.provider)
				ctx, client := newJob(t.Context(), steadytest.InMemory(t, shop))

				var next atomic.Int64
				var workers sync.WaitGroup
				for range job.workers {
					workers.Go(func() {
						for item := next.Add(1); item <= items; item = next.Add(1) {
							_ = placeOrder(ctx, client, fmt.Sprint(item)) // the ledger counts what was done
						}
					})
				}
				workers.Wait()
				if ledger := shop.Ledger(); len(ledger.Effects) < items-job.unlucky || ledger.Requests > 3*items {
					t.Errorf("%d of %d items, in %d requests", len(ledger.Effects), items, ledger.Requests)
				}
			})
		})
	}
}
