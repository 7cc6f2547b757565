package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

const callersPerProcess = 16

type job struct {
	Provider, Redis, Prefix string
	Orders                  int
	Rate                    float64
}

// report counts a process's calls. Those that were replayed are among the answered.
type report struct{ Answered, Replayed, Failed int }

// newClient is the part to copy. The two stores are all that makes the processes a fleet.
func newClient(work job) *http.Client {
	dedupe := idem.DedupeConfig{TTL: 10 * time.Minute}
	limit := limiter.Config{Rate: work.Rate, Burst: max(1, work.Rate/10)}
	if work.Redis != "" {
		rdb := redis.NewClient(&redis.Options{Addr: work.Redis})
		// The timeout is long because the fleet, the provider and Redis all share this machine.
		shared := redisstore.Config{Prefix: work.Prefix, Timeout: 5 * time.Second}
		dedupe.Store, limit.Store = redisstore.NewDedupe(rdb, shared), redisstore.NewLimiter(rdb, shared)
	}
	return &http.Client{Transport: steady.New(steady.Config{
		PerCall: []transport.Middleware{idem.NewDedupe(dedupe)},
		Limiter: &limit,
	})}
}

// replica sends every order, and prints its report.
func replica(ctx context.Context, jobText string) error {
	var work job
	if err := json.Unmarshal([]byte(jobText), &work); err != nil {
		return err
	}
	var (
		client  = newClient(work)
		callers sync.WaitGroup
		mu      sync.Mutex
		total   report
	)
	for first := range callersPerProcess {
		callers.Go(func() {
			for n := first; n < work.Orders; n += callersPerProcess {
				placed, replayed := place(ctx, client, work.Provider, fmt.Sprint("order-", n))
				mu.Lock()
				total.count(placed, replayed)
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	return json.NewEncoder(os.Stdout).Encode(total)
}

func (r *report) count(placed, replayed bool) {
	if !placed {
		r.Failed++
		return
	}
	if r.Answered++; replayed {
		r.Replayed++
	}
}

// place reports whether it got the answer to this very order.
func place(ctx context.Context, client *http.Client, base, order string) (placed, replayed bool) {
	body := strings.NewReader(fmt.Sprintf(`{"order":%q}`, order))
	req, err := http.NewRequestWithContext(idem.WithOperation(ctx, order), http.MethodPost, base+"/orders", body)
	if err != nil {
		return false, false
	}
	resp, err := client.Do(req)
	if err != nil {
		return false, false
	}
	defer resp.Body.Close()
	var answer struct{ Order string }
	return json.NewDecoder(resp.Body).Decode(&answer) == nil && answer.Order == order, idem.Replayed(resp)
}
