package fleetrate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

// tripCounter counts scripts. A first run on a server that lacks the script counts once.
type tripCounter struct{ atomic.Int64 }

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" {
			c.Add(1)
		}
		return next(ctx, cmd)
	}
}

func countingClient(t testing.TB) (*redis.Client, *tripCounter) {
	client, trips := redistest.Start(t).Client(t), new(tripCounter)
	client.AddHook(trips)
	return client, trips
}

// decider makes one decision for a key, and fails unless it is to admit the call.
type decider func(key string) error

var instantAnswer = &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}

func steadyDecider(client *redis.Client, rate, burst float64) decider {
	rt := limiter.New(limiter.Config{
		Rate: rate, Burst: burst, Key: transport.ByTenant, Outage: limiter.RefuseAll,
		Store: redisstore.NewLimiter(client, redisstore.Config{Timeout: 10 * time.Second}),
	}).Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return instantAnswer, nil }))
	req := httptest.NewRequest(http.MethodGet, "http://api.test/", nil)
	req.Header.Set("Authorization", "Bearer test")
	return func(key string) error {
		_, err := rt.RoundTrip(req.WithContext(transport.WithTenant(context.Background(), key)))
		return err
	}
}

// ample is a rate that neither side reaches.
const ample = 10_000_000

func redisRateDecider(client *redis.Client) decider {
	peer := redis_rate.NewLimiter(client)
	return func(key string) error {
		result, err := peer.Allow(context.Background(), key, redis_rate.PerSecond(ample))
		if err == nil && result.Allowed != 1 {
			return errors.New("redis_rate refused")
		}
		return err
	}
}

type load struct{ callers, keys int }

var loads = []load{{1, 1}, {64, 1}, {1, 10_000}, {8, 10_000}, {64, 10_000}}

// spread makes n decisions.
func (l load) spread(t testing.TB, n int, decide decider) {
	var (
		wg   sync.WaitGroup
		next atomic.Int64
	)
	for range l.callers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				if err := decide(strconv.Itoa(i % l.keys)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

func (l load) benchmark(decide decider, trips *tripCounter) func(*testing.B) {
	return func(b *testing.B) {
		trips.Store(0)
		l.spread(b, b.N, decide)
		b.ReportMetric(float64(trips.Load())/float64(b.N), "trips/op")
	}
}

func BenchmarkDecisions(b *testing.B) {
	client, trips := countingClient(b)
	for _, l := range loads {
		name := fmt.Sprintf("callers=%d/keys=%d/", l.callers, l.keys)
		b.Run(name+"steady", l.benchmark(steadyDecider(client, ample, 0), trips))
		b.Run(name+"redis_rate", l.benchmark(redisRateDecider(client), trips))
	}
}

func TestAnAdmittedCallCostsOneRoundTripAtMost(t *testing.T) {
	const calls = 500
	client, trips := countingClient(t)
	for _, l := range loads {
		for _, rate := range []float64{ample, 2000} {
			trips.Store(0)
			if l.spread(t, calls, steadyDecider(client, rate, rate/100)); trips.Load() > calls || trips.Load() == 0 {
				t.Errorf("%+v at rate %v: %d round trips for %d calls", l, rate, trips.Load(), calls)
			}
		}
	}
}

// queuedTrips sends calls through a bucket that is always empty, and returns the round trips.
func queuedTrips(t *testing.T, callers, calls int, rate float64) (int64, time.Duration) {
	client, trips := countingClient(t)
	began := time.Now()
	load{callers, 1}.spread(t, calls, steadyDecider(client, rate, rate/50))
	return trips.Load(), time.Since(began)
}

func TestAThousandWaitersCostNoMoreThanOne(t *testing.T) {
	const rate = 350 // too slow for reading ahead, which would save the lone caller trips after each stall
	one, _ := queuedTrips(t, 1, 1000, rate)
	if many, _ := queuedTrips(t, 1000, 1000, rate); many > one+one/10 {
		t.Errorf("%d round trips for 1,000 callers, and %d for one", many, one)
	}
}

func TestFigureFleetWaiters(t *testing.T) {
	figure.SkipUnlessWanted(t)
	const calls = 2000
	rows := [][]string{{"Callers", "Calls", "Round trips", "Round trips a second"}}
	for _, callers := range []int{1, 1000} {
		trips, took := queuedTrips(t, callers, calls, 200)
		rows = append(rows, []string{fmt.Sprint(callers), fmt.Sprint(calls), fmt.Sprint(trips), fmt.Sprintf("%.0f", float64(trips)/took.Seconds())})
	}
	figure.Table(t, "fleet-waiters", rows)
}

// underTimeout gives a decider what steady's store has, and go-redis does not give by itself: a caller
// can leave at any moment, even if Redis hangs.
func underTimeout(decide decider) decider {
	return func(key string) error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		result := make(chan error, 1)
		go func() { result <- decide(key) }()
		select {
		case err := <-result:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var scriptTime = regexp.MustCompile(`cmdstat_evalsha:calls=\d+,usec=(\d+)`)

// rounds is what one decider did in each of several rounds.
type rounds struct{ perSecond, redisMicros, trips []float64 }

func (r *rounds) add(t *testing.T, client *redis.Client, trips *tripCounter, l load, decide decider) {
	client.ConfigResetStat(t.Context())
	trips.Store(0)
	const n = 10_000
	began := time.Now()
	l.spread(t, n, decide)
	r.perSecond = append(r.perSecond, n/time.Since(began).Seconds())
	r.trips = append(r.trips, float64(trips.Load())/n)
	var micros float64
	if match := scriptTime.FindStringSubmatch(client.Info(t.Context(), "commandstats").Val()); match != nil {
		micros, _ = strconv.ParseFloat(match[1], 64)
	}
	r.redisMicros = append(r.redisMicros, micros/n)
}

func TestFigureFleetDecisions(t *testing.T) {
	figure.SkipUnlessWanted(t)
	client, trips := countingClient(t)
	rows := [][]string{{
		"Callers", "Keys", "steady, a second", "redis_rate, a second", "Ratio", "Ratio to redis_rate under a timeout",
		"µs in Redis: steady, redis_rate", "steady's round trips for a call",
	}}
	for _, l := range loads {
		var ours, theirs, bounded rounds
		steady, peer := steadyDecider(client, ample, 0), redisRateDecider(client)
		for range 9 { // in turn, so that all meet the same noise
			ours.add(t, client, trips, l, steady)
			theirs.add(t, client, trips, l, peer)
			bounded.add(t, client, trips, l, underTimeout(peer))
		}
		speed := figure.Median(ours.perSecond)
		rows = append(rows, []string{
			fmt.Sprint(l.callers), fmt.Sprint(l.keys), fmt.Sprintf("%.0f", speed), fmt.Sprintf("%.0f", figure.Median(theirs.perSecond)),
			fmt.Sprintf("%.2f×", speed/figure.Median(theirs.perSecond)), fmt.Sprintf("%.2f×", speed/figure.Median(bounded.perSecond)),
			fmt.Sprintf("%.1f, %.1f", figure.Median(ours.redisMicros), figure.Median(theirs.redisMicros)), fmt.Sprintf("%.3f", figure.Median(ours.trips)),
		})
	}
	figure.Table(t, "fleet-decisions", rows)
}
