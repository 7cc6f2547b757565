package pool_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/bucket"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

const (
	baseURL = "https://api.test/v1"
	itemURL = baseURL + "/items"
	latency = 100 * time.Millisecond
)

var healthy = kit.After(latency, kit.Answer(200, "ok"))

var instant = transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
})

// service is a base transport that behaves differently for each API key.
type service struct {
	mu    sync.Mutex
	steps []kit.Step
	sent  []int
}

func newService(keys int) *service {
	return &service{steps: slices.Repeat([]kit.Step{healthy}, keys), sent: make([]int, keys)}
}

func keyHeader(i int) http.Header {
	return http.Header{"Authorization": {fmt.Sprint("Bearer sk-secret-", i)}}
}

func (s *service) members() (members []pool.Member) {
	for i := range s.steps {
		members = append(members, pool.Member{Name: fmt.Sprint("key-", i), Header: keyHeader(i)})
	}
	return members
}

func (s *service) set(key int, step kit.Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.steps[key] = step
}

func (s *service) setAll(step kit.Step) {
	for key := range s.steps {
		s.set(key, step)
	}
}

// counts returns the requests that each key has had since it was last called.
func (s *service) counts() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.sent)
	return slices.Clone(s.sent)
}

func (s *service) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		body, _ := io.ReadAll(req.Body)
		_ = req.Body.Close()
		req = req.Clone(req.Context())
		req.Body = io.NopCloser(bytes.NewReader(body))
	}
	var key int
	if _, err := fmt.Sscanf(req.Header.Get("Authorization"), "Bearer sk-secret-%d", &key); err != nil {
		return kit.Answer(401, "no key")(req)
	}
	s.mu.Lock()
	step := s.steps[key]
	s.sent[key]++
	s.mu.Unlock()
	return step(req)
}

// stack returns cfg's stack over s, with a pool of its keys.
func (s *service) stack(cfg steady.Config) (*steady.Stack, *pool.Pool) {
	p := pool.New(pool.Config{BaseURL: baseURL, Members: s.members()})
	cfg.Base, cfg.Pools = s, []*pool.Pool{p}
	return steady.New(cfg), p
}

// quota is step behind a token bucket that holds a second's worth, and says nothing but 429.
func quota(perSecond float64, step kit.Step) kit.Step {
	var mu sync.Mutex
	tokens := bucket.New(perSecond, perSecond)
	allow := func() bool {
		mu.Lock()
		defer mu.Unlock()
		if tokens.Wait(time.Now(), 1) > 0 {
			return false
		}
		tokens.Add(time.Now(), -1)
		return true
	}
	return func(req *http.Request) (*http.Response, error) {
		if !allow() {
			return kit.After(latency/10, kit.Answer(429, "slow down"))(req)
		}
		return step(req)
	}
}

// roundRobin gives each attempt the next key.
func roundRobin(keys int) transport.Middleware {
	var (
		mu   sync.Mutex
		turn int
	)
	return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			mu.Lock()
			turn++
			key := turn % keys
			mu.Unlock()
			req = req.Clone(req.Context())
			req.Header = keyHeader(key)
			return next.RoundTrip(req)
		})
	})
}

// results are the calls of one load.
type results []kit.Result

// load makes Poisson arrivals for a span of time, each with 30 s to finish.
func load(ctx context.Context, rt http.RoundTripper, perSecond float64, span time.Duration) (all results) {
	var (
		mu     sync.Mutex
		calls  sync.WaitGroup
		random = rand.New(rand.NewPCG(1, 2))
	)
	for end := time.Now().Add(span); time.Now().Before(end); {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
			defer cancel()
			r := kit.Get(ctx, rt, itemURL)
			mu.Lock()
			defer mu.Unlock()
			all = append(all, r)
		})
		time.Sleep(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)))
	}
	calls.Wait()
	return all
}

func (rs results) failed() (n int) {
	for _, r := range rs {
		if r.Err != nil || r.Status != http.StatusOK {
			n++
		}
	}
	return n
}

// percentile is in units of a healthy call's latency.
func (rs results) percentile(p float64) float64 {
	slices.SortFunc(rs, func(a, b kit.Result) int { return int(a.Took.Microseconds() - b.Took.Microseconds()) })
	return float64(rs[int(p*float64(len(rs)-1))].Took) / float64(latency)
}

func post(ctx context.Context, rt http.RoundTripper, header ...string) kit.Result {
	return kit.Do(rt, kit.Request(ctx, http.MethodPost, itemURL, strings.NewReader("order"), header...))
}

func sum(counts []int) (n int) {
	for _, count := range counts {
		n += count
	}
	return n
}

// soleKey returns the one key that has had requests, and fails the test if there is more than one.
func soleKey(t *testing.T, counts []int) int {
	t.Helper()
	key := slices.Index(counts, sum(counts))
	if key < 0 || sum(counts) == 0 {
		t.Fatalf("requests went to %v; want one key", counts)
	}
	return key
}

// virtual runs a named test in virtual time.
func virtual(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

// oneAtATime lets each key have one call in flight.
func oneAtATime() steady.Config {
	return steady.Config{Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 1, Key: transport.ByCredential}}
}

// getEach makes n calls, one after another, and returns how many failed.
func getEach(ctx context.Context, rt http.RoundTripper, n int) int {
	all := make(results, n)
	for i := range all {
		all[i] = kit.Get(ctx, rt, itemURL)
	}
	return all.failed()
}

// asideFor returns why a member is set aside, or "".
func asideFor(p *pool.Pool, key int) string { return p.Snapshot()[1+key].Source }
