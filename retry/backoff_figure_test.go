package retry_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/figure"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
)

const herd = 1000

// stampede has a herd of clients fail at one moment. After that the server takes ten requests in
// each 10 ms, and a retry that finds its 10 ms full has collided. An answer takes 20 to 30 ms.
func stampede(t *testing.T, backoff retry.Backoff) (requests int, mean, p99 time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		began, taken := time.Now(), map[time.Duration]int{}
		server := kit.Play(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			since, step := time.Since(began), busy
			if slot := since.Truncate(10 * time.Millisecond); since > 0 && taken[slot] < 10 {
				taken[slot]++
				step = ok
			}
			mu.Unlock()
			return kit.After(20*time.Millisecond+rand.N(10*time.Millisecond), step)(req)
		})
		rt := retry.New(retry.Config{Backoff: backoff, MaxAttempts: herd, Budget: retry.Budget{Disabled: true}}).Wrap(server)
		took := make([]time.Duration, herd)
		var wg sync.WaitGroup
		for i := range herd {
			wg.Go(func() {
				r := kit.Get(t.Context(), rt, url)
				r.Want(t, 200, "ok")
				took[i] = r.Took
			})
		}
		wg.Wait()
		slices.Sort(took)
		for _, d := range took {
			mean += d / herd
		}
		requests, p99 = server.Sent(), took[herd*99/100]
	})
	return requests, mean, p99
}

func TestFigureBackoffs(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	rows, sent := [][]string{{"Backoff", "Collision rate", "Requests sent", "Mean time to succeed", "p99"}}, map[string]int{}
	for _, b := range []struct {
		name    string
		backoff retry.Backoff
	}{
		{"Fixed", retry.Fixed}, {"Linear", retry.Linear}, {"Exponential", retry.Exponential},
		{"FullJitter", retry.FullJitter}, {"EqualJitter", retry.EqualJitter}, {"DecorrelatedJitter", retry.DecorrelatedJitter},
	} {
		requests, mean, p99 := stampede(t, b.backoff)
		sent[b.name] = requests
		rows = append(rows, []string{
			"`" + b.name + "`", fmt.Sprintf("%.0f%%", 100*float64(requests-2*herd)/float64(requests-herd)), strconv.Itoa(requests),
			fmt.Sprintf("%.2f s", mean.Seconds()), fmt.Sprintf("%.2f s", p99.Seconds()),
		})
	}
	if jittered := max(sent["FullJitter"], sent["EqualJitter"], sent["DecorrelatedJitter"]); jittered > sent["Exponential"]/2 {
		t.Errorf("jitter does not halve the requests: %v", sent)
	}
	figure.Table(t, "backoffs", rows)
}
