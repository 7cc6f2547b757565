package steady_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/limitertest"
	"github.com/steady/steady/internal/testing/loadsim"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// tenASecond are limits under which ten calls a second pass, if each takes two seconds.
var tenASecond = map[string]func() steady.Config{
	"rate": func() steady.Config { return steady.Config{Limiter: &limiter.Config{Rate: 10}} },
	"cap":  func() steady.Config { return steady.Config{Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 20}} },
	"fleet": func() steady.Config {
		return steady.Config{Limiter: &limiter.Config{Rate: 10, Store: limitertest.NewMemory()}}
	},
}

// offer sends the loads through cfg to a server whose answers take two seconds, most of it in the body.
func offer(t *testing.T, cfg steady.Config, loads ...loadsim.Load) (results []loadsim.Result) {
	synctest.Test(t, func(*testing.T) {
		cfg.Base = (&loadsim.Server{Work: 400 * ms, Stream: 1600 * ms}).Start()
		results = loadsim.Offer(steady.New(cfg), loads...)
	})
	return results
}

func overload(rate float64) loadsim.Load {
	return loadsim.Load{Rate: rate, Length: 300 * sec, Deadline: 30 * sec}
}

// possible is how many calls of an overload can finish: those that are sent up to 28 s after the last arrives.
const possible = 10 * (300 + 28)

func TestUnderLastingOverloadAnswersAreWholeAndFresh(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for name, limit := range tenASecond {
		for _, byArrival := range []bool{false, true} {
			cfg := limit()
			cfg.ArrivalOrder = byArrival
			r := offer(t, cfg, overload(20))[0]
			if fresh := r.Quantile(0.5) < 3*sec; r.Good < possible*96/100 || fresh == byArrival {
				t.Errorf("%s, by arrival %v: %d of a possible %d calls finished, at a median of %v", name, byArrival, r.Good, possible, r.Quantile(0.5))
			}
		}
	}
}

func TestASpikeThatFitsIsAbsorbedWholeBesideHastyCalls(t *testing.T) {
	for name, limit := range tenASecond {
		spike, hasty := loadsim.Load{Rate: 50, Length: 5 * sec, Deadline: 30 * sec}, loadsim.Load{Rate: 1, Length: 20 * sec, Deadline: 3 * sec}
		if r := offer(t, limit(), spike, hasty)[0]; r.Share() < 1 {
			t.Errorf("%s: %d of %d calls finished", name, r.Good, r.Calls)
		}
	}
}

func TestWorkersThatCanAllBeServedGoBackToTakingTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{
			Base: (&loadsim.Server{Work: 100 * ms}).Start(), Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 2},
		})
		workers, blip := loadsim.Load{Workers: 40, Length: 200 * sec, Deadline: 5 * sec}, loadsim.Load{Rate: 100, Length: 2 * sec, Deadline: 5 * sec}
		if r := loadsim.Offer(stack, workers, blip)[0]; r.Calls-r.Good > 2*workers.Workers {
			t.Errorf("%d calls failed, for an overload of two seconds", r.Calls-r.Good)
		}
	})
}

func as(tenant string, weight, rate float64) loadsim.Load {
	load := overload(rate)
	load.Context = func(ctx context.Context) context.Context {
		return limiter.WithWeight(transport.WithTenant(ctx, tenant), weight)
	}
	return load
}

func TestTenantsShareAnyLimit(t *testing.T) {
	for name, limit := range tenASecond {
		r := offer(t, limit(), as("quiet", 1, 1), as("noisy", 1, 20), as("gold", 2, 20))
		if share := float64(r[2].Good) / float64(r[1].Good); r[0].Share() < 1 || share < 1.8 || share > 2.2 || r[0].Good+r[1].Good+r[2].Good < possible*96/100 {
			t.Errorf("%s: quiet got %d of %d, noisy %d, and gold, with twice the weight, %d", name, r[0].Good, r[0].Calls, r[1].Good, r[2].Good)
		}
	}
}

func TestTenantsShareByCost(t *testing.T) {
	cost := func(req *http.Request) float64 {
		return map[string]float64{"large": 10, "small": 1}[transport.Tenant(req.Context())]
	}
	perTenant := limiter.New(limiter.Config{Rate: 100, Key: transport.ByTenant})
	for name, extra := range map[string][]transport.Middleware{"alone": nil, "beside a bucket for each tenant": {perTenant}} {
		r := offer(t, steady.Config{Limiter: &limiter.Config{Rate: 20, Cost: cost}, ExtraLimiters: extra}, as("large", 1, 5), as("small", 1, 20))
		if share := float64(r[1].Good) / float64(10*r[0].Good); share < 0.85 || share > 1.15 {
			t.Errorf("%s: %d calls of cost 10, and %d of cost 1", name, r[0].Good, r[1].Good)
		}
	}
}

func TestFigureOverload(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"Order", "Calls finished, of those possible", "Median", "Quiet tenant's calls finished", "Its p99"}}
	for _, byArrival := range []bool{false, true} {
		cfg := tenASecond["rate"]()
		cfg.ArrivalOrder = byArrival
		r := offer(t, cfg, as("noisy", 1, 28), as("quiet", 1, 2))
		rows = append(rows, []string{
			map[bool]string{false: "The default", true: "`ArrivalOrder`"}[byArrival], fmt.Sprintf("%.1f%%", 100*float64(r[0].Good+r[1].Good)/(possible+10)),
			fmt.Sprintf("%.1f s", r[0].Quantile(0.5).Seconds()), fmt.Sprintf("%.1f%%", 100*r[1].Share()), fmt.Sprintf("%.1f s", r[1].Quantile(0.99).Seconds()),
		})
	}
	figure.Table(t, "overload", rows)
}

func TestAStreamThatATotalTimeoutSparesNeedsTimeOnlyForItsHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := (&loadsim.Server{Work: 100 * ms, Stream: 8 * sec}).Start()
		stack := steady.New(steady.Config{
			Timeout: transport.TimeoutConfig{Total: 10 * sec}, Limiter: &limiter.Config{Rate: 1},
			Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := server.RoundTrip(req)
				if err == nil {
					resp.Header.Set("Content-Type", "text/event-stream")
				}
				return resp, err
			}),
		})
		for range 2 {
			if failed := together(9, func() bool { return kit.Get(t.Context(), stack, chatURL).Err == nil }); failed > 0 {
				t.Errorf("%d streams failed", failed)
			}
		}
	})
}

// together makes n calls at once, and returns how many failed.
func together(n int, call func() (ok bool)) int {
	var (
		wg     sync.WaitGroup
		failed atomic.Int32
	)
	for range n {
		wg.Go(func() {
			if !call() {
				failed.Add(1)
			}
		})
	}
	wg.Wait()
	return int(failed.Load())
}

func TestABurstOnANewStackLosesNoCallToTheRetryBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{Base: steadytest.InMemory(t, steadytest.NewProvider(steadytest.Config{Rate: 50, Latency: 300 * ms}))})
		failed := together(1000, func() bool {
			return kit.Do(stack, kit.Request(t.Context(), http.MethodPost, chatURL, strings.NewReader(chatBody))).Status == http.StatusOK
		})
		if failed > 0 {
			t.Errorf("%d calls failed", failed)
		}
	})
}

func TestAnOpenBreakerStopsCallsThatWaitBeyondAForeignLayer(t *testing.T) {
	sent := map[bool]int{}
	for _, beyond := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dead := kit.Play(kit.Answer(http.StatusInternalServerError, ""))
			cfg := steady.Config{Base: dead, PerAttempt: []transport.Middleware{limiter.New(limiter.Config{Rate: 10, Burst: 1})}}
			if cfg.Retry.Disabled = true; beyond {
				cfg.PerAttempt = append([]transport.Middleware{layers["foreign"]()}, cfg.PerAttempt...)
			}
			cfg.Breaker.ConsecutiveFailures, cfg.Breaker.OpenFor = 20, time.Minute
			stack := steady.New(cfg)
			var wg sync.WaitGroup
			for range 200 {
				wg.Go(func() { kit.Get(t.Context(), stack, chatURL) })
				synctest.Wait()
			}
			wg.Wait()
			sent[beyond] = dead.Sent()
		})
	}
	if sent[true] != 20 || sent[false] != 20 {
		t.Errorf("%d requests reached a dead server, and %d with no layer between; want 20", sent[true], sent[false])
	}
}
