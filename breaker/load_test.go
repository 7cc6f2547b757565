package breaker_test

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
)

// site is a server that decides on each request by a function, behind the default retries and breaker.
type site struct {
	*steady.Stack
	server *kit.Script
	began  time.Time
}

func newSite(answer func(req *http.Request, now time.Duration) kit.Step) *site {
	s := &site{began: time.Now()}
	s.server = kit.Play(func(req *http.Request) (*http.Response, error) {
		return kit.After(10*time.Millisecond, answer(req, time.Since(s.began)))(req)
	})
	s.Stack = steady.New(steady.Config{Base: s.server, Adaptive: limiter.AdaptiveConfig{Disabled: true}})
	return s
}

// downBetween answers with failure from one moment to another, and otherwise with success.
func downBetween(from, to time.Duration, failure, success kit.Step) *site {
	return newSite(func(_ *http.Request, now time.Duration) kit.Step {
		if from <= now && now < to {
			return failure
		}
		return success
	})
}

// sentBetween counts the requests that arrived in a span of time.
func (s *site) sentBetween(from, to time.Duration) int {
	return len(slices.DeleteFunc(s.server.Arrivals(), func(a kit.Arrival) bool {
		return a.At.Sub(s.began) < from || a.At.Sub(s.began) >= to
	}))
}

// requester makes the nth request of a load.
type requester func(ctx context.Context, n int) *http.Request

func get(path string) requester {
	return func(ctx context.Context, _ int) *http.Request {
		return kit.Request(ctx, http.MethodGet, url+path, nil)
	}
}

// load is calls at an even rate, each with 15 s to finish.
type load struct {
	wg      sync.WaitGroup
	results []kit.Result
}

func offer(t *testing.T, rt http.RoundTripper, perSecond int, length time.Duration, request requester) *load {
	l := &load{results: make([]kit.Result, perSecond*int(length/time.Second))}
	for n := range l.results {
		l.wg.Add(1)
		time.AfterFunc(time.Duration(n)*time.Second/time.Duration(perSecond), func() {
			defer l.wg.Done()
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
			defer cancel()
			l.results[n] = kit.Do(rt, request(ctx, n))
		})
	}
	return l
}

// failed waits for the calls, and counts those that did not succeed.
func (l *load) failed() (n int) {
	l.wg.Wait()
	for _, r := range l.results {
		if r.Err != nil || r.Status != http.StatusOK {
			n++
		}
	}
	return n
}

// byChance returns failure for a share of the times that it is called, and otherwise success.
func byChance(share float64, failure, success kit.Step) func(*http.Request, time.Duration) kit.Step {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return func(*http.Request, time.Duration) kit.Step {
		mu.Lock()
		defer mu.Unlock()
		if random.Float64() < share {
			return failure
		}
		return success
	}
}
