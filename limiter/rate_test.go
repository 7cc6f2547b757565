package limiter_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/limitertest"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// withAndWithoutStore holds a limiter to the same behaviour wherever its buckets are.
func withAndWithoutStore(t *testing.T, cfg limiter.Config, test func(*testing.T, *limiter.Limiter, http.RoundTripper)) {
	for name, store := range map[string]limiter.Store{"local": nil, "store": limitertest.NewMemory()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg.Store = store
				l := limiter.New(cfg)
				test(t, l, l.Wrap(answersAtOnce))
			})
		})
	}
}

func TestRateLetsABurstThroughAndPacesTheRest(t *testing.T) {
	for _, tt := range []struct{ rate, burst, wantBurst float64 }{{50, 100, 100}, {4, 0, 4}, {0.5, 0, 1}} {
		withAndWithoutStore(t, limiter.Config{Rate: tt.rate, Burst: tt.burst}, func(t *testing.T, _ *limiter.Limiter, rt http.RoundTripper) {
			for i, f := range takeOffMany(int(tt.wantBurst)+10, rt, apiRequest(t.Context())) {
				f.expect(t, nil, time.Duration(max(0, float64(i+1)-tt.wantBurst)/tt.rate*1e9))
			}
		})
	}
}

func TestRateRefusesAtOnceWhatWouldBeLate(t *testing.T) {
	withAndWithoutStore(t, limiter.Config{Rate: 1, MaxWait: 3 * time.Second}, func(t *testing.T, _ *limiter.Limiter, rt http.RoundTripper) {
		queued := takeOffMany(3, rt, apiRequest(t.Context()))
		soon, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		takeOff(rt, apiRequest(soon)).expect(t, limiter.ErrLimited, 0).expectRetryAfter(t, 3*time.Second)
		last := takeOff(rt, apiRequest(t.Context()))
		takeOff(rt, apiRequest(t.Context())).expect(t, limiter.ErrLimited, 0).expectRetryAfter(t, 4*time.Second)
		queued[2].expect(t, nil, 2*time.Second)
		last.expect(t, nil, 3*time.Second)
	})
}

func TestRateQueue(t *testing.T) {
	withAndWithoutStore(t, limiter.Config{Rate: 1, MaxQueue: 3}, func(t *testing.T, l *limiter.Limiter, rt http.RoundTripper) {
		takeOff(rt, apiRequest(t.Context())).expect(t, nil, 0)
		leaving, leave := context.WithCancel(t.Context())
		head, plain := takeOff(rt, apiRequest(leaving)), takeOff(rt, apiRequest(t.Context()))
		urgent := takeOff(rt, apiRequest(limiter.WithPriority(t.Context(), 1)))
		full := takeOff(rt, apiRequest(t.Context())).expect(t, limiter.ErrQueueFull, 0)
		if want := "steady: limiter refused the call: the queue is full; try again in 4s"; full.err.Error() != want {
			t.Errorf("got %q, want %q", full.err, want)
		}
		state := l.Snapshot()[0]
		state.Source = ""
		if want := (transport.State{Layer: "limiter", Rate: 1, Queued: 3, MaxQueue: 3}); state != want {
			t.Errorf("got %+v, want %+v", state, want)
		}
		leave()
		head.expect(t, context.Canceled, 0)
		urgent.expect(t, nil, time.Second)
		plain.expect(t, nil, 2*time.Second)
	})
}

func TestRateCosts(t *testing.T) {
	withAndWithoutStore(t, limiter.Config{Rate: 10, Cost: costHeader}, func(t *testing.T, _ *limiter.Limiter, rt http.RoundTripper) {
		costing := func(cost string) *flight { return takeOff(rt, apiRequest(t.Context(), "Cost", cost)) }
		costing("10.5").expect(t, limiter.ErrTooLarge, 0)
		costing("7.5").expect(t, nil, 0)
		large, small := costing("10"), costing("0.5")
		costing("0").expect(t, nil, 0)
		for _, cost := range []string{"11", "1e308", "Inf"} {
			costing(cost).expect(t, limiter.ErrTooLarge, 0).expectRetryAfter(t, 0)
		}
		for _, cost := range []string{"NaN", "-1", "-Inf"} {
			f := costing(cost)
			if f.expectRetryAfter(t, 0); !strings.Contains(f.err.Error(), "its Cost is "+cost) {
				t.Errorf("got %v", f.err)
			}
		}
		large.expect(t, nil, 750*time.Millisecond)
		small.expect(t, nil, 800*time.Millisecond)
	})
}

func TestSetRateAppliesToWaitingCalls(t *testing.T) {
	for _, tt := range []struct {
		rate float64
		want [3]int // in seconds; negative for a call that is refused at once
	}{
		{1, [3]int{1, 2, 3}},
		{0.04, [3]int{25, 50, -1}},
		{limiter.Unlimited, [3]int{}},
	} {
		withAndWithoutStore(t, limiter.Config{Rate: 0.1, MaxWait: time.Minute}, func(t *testing.T, l *limiter.Limiter, rt http.RoundTripper) {
			waiting := takeOffMany(4, rt, apiRequest(t.Context()))[1:]
			if err := l.SetRate(tt.rate, 0); err != nil {
				t.Fatal(err)
			}
			for i, seconds := range tt.want {
				if seconds < 0 {
					waiting[i].expect(t, limiter.ErrLimited, 0)
				} else {
					waiting[i].expect(t, nil, time.Duration(seconds)*time.Second)
				}
			}
		})
	}
}

func TestSetRateRejectsBadValues(t *testing.T) {
	l := limiter.New(limiter.Config{Rate: 5})
	for _, size := range [][2]float64{{0, 1}, {-1, 1}, {math.NaN(), 1}, {math.Inf(1), 1}, {1, -1}, {1, math.NaN()}, {1, math.Inf(1)}} {
		if err := l.SetRate(size[0], size[1]); err == nil || l.Snapshot()[0].Rate != 5 {
			t.Errorf("SetRate%v: %v, %+v", size, err, l.Snapshot())
		}
	}
}

func TestANoisyTenantDelaysNobodyElse(t *testing.T) {
	withAndWithoutStore(t, limiter.Config{Rate: 1, Key: transport.ByTenant, MaxQueue: 5}, func(t *testing.T, _ *limiter.Limiter, rt http.RoundTripper) {
		noise := takeOffMany(7, rt, tenantRequest(t.Context(), "noisy"))
		quiet := takeOffMany(2, rt, tenantRequest(t.Context(), "quiet"))
		noise[6].expect(t, limiter.ErrQueueFull, 0)
		quiet[0].expect(t, nil, 0)
		quiet[1].expect(t, nil, time.Second)
		noise[5].expect(t, nil, 5*time.Second)
	})
}

func TestKeyRate(t *testing.T) {
	var goldRate atomic.Int64
	cfg := limiter.Config{Rate: 1, Key: transport.ByTenant, KeyRate: func(tenant string) (rate, burst float64) {
		return map[string]float64{"gold": float64(goldRate.Load()), "staff": limiter.Unlimited, "broken": math.NaN()}[tenant], 0
	}}
	withAndWithoutStore(t, cfg, func(t *testing.T, l *limiter.Limiter, rt http.RoundTripper) {
		goldRate.Store(4)
		takeOffMany(100, rt, tenantRequest(t.Context(), "staff"))[99].expect(t, nil, 0)
		if f := takeOff(rt, tenantRequest(t.Context(), "broken")); f.err == nil || !strings.Contains(f.err.Error(), "KeyRate.Rate is NaN") {
			t.Errorf("got %v", f.err)
		}
		gold, free := takeOffMany(6, rt, tenantRequest(t.Context(), "gold")), takeOffMany(2, rt, tenantRequest(t.Context(), "free"))
		if err := l.SetRate(0.5, 0); err != nil {
			t.Fatal(err)
		}
		gold[4].expect(t, nil, 250*time.Millisecond)
		synctest.Wait()
		goldRate.Store(0)
		downgraded := takeOff(rt, tenantRequest(t.Context(), "gold"))
		free[1].expect(t, nil, 2*time.Second)
		gold[5].expect(t, nil, 2250*time.Millisecond)
		downgraded.expect(t, nil, 4*time.Second)
	})
}

func TestAMillionTenantsStayBoundedAndTheBusyOneStaysLimited(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	synctest.Test(t, func(t *testing.T) {
		const maxKeys = 1000
		l := limiter.New(limiter.Config{
			Rate: 10_000, Burst: 1, Key: transport.ByTenant, MaxKeys: maxKeys, MaxWait: transport.NoWait,
			KeyRate: func(tenant string) (rate, burst float64) {
				if strings.HasPrefix(tenant, "busy") {
					return 1e-6, 1
				}
				return 0, 0
			},
		})
		rt := l.Wrap(answersAtOnce)
		busyOnesGet := func(want error) {
			for i := range maxKeys / 5 {
				if _, err := rt.RoundTrip(tenantRequest(t.Context(), "busy"+strconv.Itoa(i))); !errors.Is(err, want) {
					t.Fatalf("got %v, want %v", err, want)
				}
			}
		}
		busyOnesGet(nil)
		for i := range 1_000_000 {
			if i%100 == 0 {
				time.Sleep(time.Millisecond)
			}
			if _, err := rt.RoundTrip(tenantRequest(t.Context(), strconv.Itoa(i))); err != nil {
				t.Fatal(err)
			}
		}
		busyOnesGet(limiter.ErrLimited)
		if kept := len(l.Snapshot()); kept != maxKeys {
			t.Errorf("%d buckets are kept", kept)
		}
	})
}

func TestANewKeyIsRefusedWhileEveryBucketIsBusy(t *testing.T) {
	withAndWithoutStore(t, limiter.Config{Rate: 1, Key: transport.ByTenant, MaxKeys: 1}, func(t *testing.T, _ *limiter.Limiter, rt http.RoundTripper) {
		takeOff(rt, tenantRequest(t.Context(), "a")).expect(t, nil, 0)
		long := tenantRequest(t.Context(), strings.Repeat("b", 1<<20))
		if f := takeOff(rt, long).expect(t, limiter.ErrQueueFull, 0); len(f.err.Error()) > 300 {
			t.Error("the whole key is in the error")
		}
		time.Sleep(time.Second)
		takeOff(rt, long).expect(t, nil, 0)
	})
}

// ledger notes the cost of each call that reaches the server.
type ledger struct {
	mu    sync.Mutex
	times []time.Time
	costs []float64
}

func (l *ledger) RoundTrip(req *http.Request) (*http.Response, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.times, l.costs = append(l.times, time.Now()), append(l.costs, costHeader(req))
	return answersAtOnce.RoundTrip(req)
}

// worstExcess is the most that any span of time spent beyond its rate.
func (l *ledger) worstExcess(rate float64) (worst, total float64) {
	excess := 0.0
	for i, cost := range l.costs {
		excess = max(0, excess-rate*l.times[i].Sub(l.times[max(0, i-1)]).Seconds()) + cost
		worst, total = max(worst, excess), total+cost
	}
	return worst, total
}

// press sends calls of random cost, priority and patience from 20 goroutines for each transport.
func press(t *testing.T, length time.Duration, fleet ...http.RoundTripper) {
	var wg sync.WaitGroup
	end := time.Now().Add(length)
	for i := range 20 * len(fleet) {
		wg.Go(func() {
			for random := rand.New(rand.NewPCG(1, uint64(i))); time.Now().Before(end); time.Sleep(time.Millisecond << random.IntN(6)) {
				ctx, cancel := context.WithCancel(limiter.WithPriority(t.Context(), int8(random.IntN(2))))
				leave := time.AfterFunc(min(time.Until(end), time.Millisecond<<random.IntN(14)), cancel)
				_, _ = fleet[i%len(fleet)].RoundTrip(apiRequest(ctx, "Cost", strconv.Itoa(1+random.IntN(8))))
				leave.Stop()
				cancel()
			}
		})
	}
	wg.Wait()
}

func TestRateHoldsInEverySpanOfTime(t *testing.T) {
	withAndWithoutStore(t, limiter.Config{Rate: 500, Burst: 20, Cost: costHeader}, func(t *testing.T, l *limiter.Limiter, _ http.RoundTripper) {
		server := new(ledger)
		press(t, 10*time.Second, l.Wrap(server), l.Wrap(server))
		// With a store, what was reserved for a call that left may be spent along with the burst.
		if worst, total := server.worstExcess(500); worst > 20+8 || total < 0.99*5000 || total > 5020 {
			t.Errorf("spent %v in all, and at worst %v beyond the rate", total, worst)
		}
	})
}

func TestAnUncontendedCallAllocatesNothing(t *testing.T) {
	kit.SkipUnderRace(t)
	req := tenantRequest(t.Context(), "acme")
	for i, l := range []transport.Middleware{
		limiter.New(limiter.Config{Rate: 1e9}),
		limiter.New(limiter.Config{Rate: 1, Key: transport.ByTenant, KeyRate: func(string) (float64, float64) { return 1e9, 0 }}),
		limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1, Key: transport.ByHost}),
	} {
		rt := l.Wrap(answersAtOnce)
		if allocs := testing.AllocsPerRun(100, func() { _, _ = rt.RoundTrip(req) }); allocs != 0 {
			t.Errorf("limiter %d: %v allocations", i, allocs)
		}
	}
}

func TestBadLimiterConfigsNameEveryField(t *testing.T) {
	rate := limiter.Config{
		Rate: math.NaN(), Burst: -1, KeyRate: func(string) (float64, float64) { return 0, 0 },
		MaxWait: -time.Second, MaxQueue: -2, MaxKeys: -3, Outage: 7, Replicas: -4,
	}
	for _, tt := range []struct {
		build func()
		want  []string
	}{
		{func() { limiter.New(limiter.Config{}) }, []string{"limiter.Config.Rate is 0"}},
		{func() { limiter.New(rate) }, []string{
			"Rate is NaN", "Burst is -1", "Key is nil", "MaxWait is -1s", "MaxQueue is -2", "MaxKeys is -3", "Outage is Outage(7)", "Replicas is -4",
		}},
		{func() {
			limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxWait: -time.Second, MaxQueue: -2, MaxKeys: -3})
		}, []string{
			"limiter.ConcurrencyConfig.MaxInFlight is 0", "MaxWait is -1s", "MaxQueue is -2", "MaxKeys is -3",
		}},
	} {
		func() {
			defer func() {
				err, _ := recover().(error)
				if err == nil || !slices.EqualFunc(strings.Split(err.Error(), "\n"), tt.want, strings.Contains) {
					t.Errorf("got %v, want %q", err, tt.want)
				}
			}()
			tt.build()
		}()
	}
}
