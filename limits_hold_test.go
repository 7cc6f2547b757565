package steady_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/limitertest"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// The property: whatever limits are combined, in whatever order and with whatever between them, and whatever
// the server does, it never sees more than a configured rate or cap allows.
func TestConfiguredLimitsHoldInRandomStacks(t *testing.T) {
	for seed := range uint64(80) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 9))
				server := &meteringServer{t: t, random: rand.New(rand.NewPCG(seed, 10))}
				chain := randomLayers(random, server)
				stacks := []http.RoundTripper{steady.Chain(server, chain...), steady.Chain(server, chain...)}
				if served := randomTraffic(t, random, stacks); served == 0 {
					t.Error("no call was served")
				}
			})
		})
	}
}

// meter is one configured limit, as the server can check it.
type meter struct {
	key         transport.KeyFunc
	cost        func(*http.Request) float64
	rate, burst float64 // a cap has no rate, and its burst is its size
	used        map[string]float64
	at          map[string]time.Time
}

func headerCost(req *http.Request) float64 {
	cost, _ := strconv.ParseFloat(req.Header.Get("Cost"), 64)
	return cost
}

func randomLayers(random *rand.Rand, server *meteringServer) []transport.Middleware {
	inner := []transport.Middleware{limiter.NewAdaptive(limiter.AdaptiveConfig{}), breaker.New(breaker.Config{})}
	for range 1 + random.IntN(4) {
		m := &meter{
			key:  []transport.KeyFunc{func(*http.Request) string { return "" }, transport.ByHost, transport.ByTenant}[random.IntN(3)],
			cost: []func(*http.Request) float64{func(*http.Request) float64 { return 1 }, headerCost}[random.IntN(2)],
			used: map[string]float64{}, at: map[string]time.Time{}, burst: float64(3 + random.IntN(8)),
		}
		server.meters = append(server.meters, m)
		byArrival := random.IntN(4) == 0
		if random.IntN(2) == 0 {
			inner = append(inner, limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: int(m.burst), Key: m.key, Cost: m.cost, ArrivalOrder: byArrival}))
			continue
		}
		m.rate = float64(2 + random.IntN(20))
		cfg := limiter.Config{Rate: m.rate, Burst: m.burst, Key: m.key, Cost: m.cost, ArrivalOrder: byArrival}
		if random.IntN(3) == 0 {
			cfg.Store = limitertest.NewMemory()
			m.burst += m.rate * 0.05 // units from a store stay good for 50 ms
		}
		inner = append(inner, limiter.New(cfg))
	}
	for range random.IntN(3) {
		inner = append(inner, layers["foreign"]())
	}
	random.Shuffle(len(inner), func(i, j int) { inner[i], inner[j] = inner[j], inner[i] })
	outer := []transport.Middleware{retry.New(retry.Config{}), retry.NewHedge(retry.HedgeConfig{Delay: 300 * ms})}
	return append(outer[:random.IntN(3)], inner...)
}

func randomTraffic(t *testing.T, random *rand.Rand, stacks []http.RoundTripper) (served int) {
	var (
		wg sync.WaitGroup
		mu sync.Mutex
	)
	for range 150 {
		ctx := transport.WithTenant(limiter.WithPriority(t.Context(), int8(random.IntN(2))), strconv.Itoa(random.IntN(3)))
		ctx, cancel := context.WithTimeout(ctx, sec<<random.IntN(8))
		req := kit.Request(ctx, http.MethodGet, fmt.Sprintf("http://host%d.test/", random.IntN(2)), nil, "Cost", strconv.Itoa(1+random.IntN(3)))
		stack := stacks[random.IntN(len(stacks))]
		wg.Go(func() {
			defer cancel()
			if kit.Do(stack, req).Status == http.StatusOK {
				mu.Lock()
				defer mu.Unlock()
				served++
			}
		})
		time.Sleep(time.Duration(random.IntN(3)) * 50 * ms)
	}
	wg.Wait()
	return served
}

// meteringServer misbehaves at random, and fails the test if it sees too much.
type meteringServer struct {
	t      *testing.T
	meters []*meter

	mu       sync.Mutex
	random   *rand.Rand
	stalled  time.Time // until when
	inFlight []*http.Request
}

func (s *meteringServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	defer s.leave(req)
	return s.arrive(req)(req)
}

func (s *meteringServer) arrive(req *http.Request) kit.Step {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.inFlight = append(s.inFlight, req)
	for _, m := range s.meters {
		key, used := m.key(req), 0.0
		if m.rate > 0 {
			used = max(0, m.used[key]-m.rate*now.Sub(m.at[key]).Seconds()) + m.cost(req)
			m.used[key], m.at[key] = used, now
		}
		for _, other := range s.inFlight {
			if m.rate == 0 && m.key(other) == key && other.Context().Err() == nil {
				used += m.cost(other)
			}
		}
		if used > m.burst+1e-6 {
			s.t.Errorf("%v units for key %q, under a rate of %v and a size of %v", used, key, m.rate, m.burst)
		}
	}
	step := kit.Answer(http.StatusOK, "ok")
	switch s.random.IntN(40) {
	case 0:
		step = kit.Answer(http.StatusTooManyRequests, "", "Retry-After", strconv.Itoa(1+s.random.IntN(10)))
	case 1:
		s.stalled = now.Add(time.Duration(s.random.IntN(10)) * sec)
	case 2, 3:
		step = kit.Answer(http.StatusInternalServerError, "")
	case 4:
		step = kit.Lost(io.EOF)
	}
	return kit.After(max(s.stalled.Sub(now), time.Duration(s.random.IntN(400))*ms), step)
}

func (s *meteringServer) leave(req *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inFlight = slices.DeleteFunc(s.inFlight, func(other *http.Request) bool { return other == req })
}
