package steadytest

import (
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// slow is a rate at which the time that a test takes does not matter: one unit in 10,000 seconds.
const slow = 1e-4

// TestLimiterStore checks that a store keeps the rules of [limiter.Store]. open returns an empty store,
// and is called for each subtest. The suite runs in real time, so the store may use a real server.
func TestLimiterStore(t *testing.T, open func(*testing.T) limiter.Store) {
	for name, rule := range map[string]func(*testing.T, limiter.Store){
		"grants":                grants,
		"refills":               refills,
		"odd sizes":             oddSizes,
		"keys are data":         keysAreData,
		"pauses":                pauses,
		"is atomic":             isAtomic,
		"limiters share it":     limitersShareIt,
		"limiters wait for it":  limitersWaitForIt,
		"limiters share pauses": limitersSharePauses,
	} {
		t.Run(name, func(t *testing.T) { rule(t, open(t)) })
	}
}

func take(t *testing.T, store limiter.Store, claim limiter.Claim) limiter.Grant {
	t.Helper()
	grant, err := store.Take(t.Context(), claim)
	if err != nil {
		t.Errorf("Take(%+v): %v", claim, err)
	}
	return grant
}

func grants(t *testing.T, store limiter.Store) {
	for _, step := range []struct {
		why                string
		burst, cost, extra float64
		maxWait            time.Duration
		units, level       float64
	}{
		{why: "it starts full", burst: 20, level: 20},
		{why: "a cost may be a fraction", burst: 20, cost: 2.5, units: 2.5, level: 17.5},
		{why: "extra goes with the cost", burst: 20, cost: 1, extra: 2, units: 3, level: 14.5},
		{why: "a smaller burst holds at once", burst: 10, cost: 4, units: 4, level: 6},
		{why: "a cost is all or nothing", burst: 10, cost: 7, extra: 1, level: 6},
		{why: "a short wait is not enough", burst: 10, cost: 7, maxWait: time.Hour, level: 6},
		{why: "extra is what there is", burst: 10, cost: 1, extra: 10, maxWait: transport.Forever, units: 6},
		{why: "a wait makes a debt, with no extra", burst: 10, cost: 1, extra: 5, maxWait: 3 * time.Hour, units: 1, level: -1},
		{why: "the next waits behind the debt", burst: 10, cost: 1, maxWait: 3 * time.Hour, level: -1},
		{why: "a debt may pass the burst", burst: 10, cost: 10, maxWait: transport.Forever, units: 10, level: -11},
	} {
		got := take(t, store, limiter.Claim{Rate: slow, Burst: step.burst, Cost: step.cost, Extra: step.extra, MaxWait: step.maxWait})
		if math.Abs(got.Units-step.units) > 0.01 || math.Abs(got.Level-step.level) > 0.01 || got.Pause != 0 {
			t.Fatalf("%s: got %+v, want %v units and level %v", step.why, got, step.units, step.level)
		}
	}
}

func refills(t *testing.T, store limiter.Store) {
	const rate, rest = 1000, 20 * time.Millisecond
	began := time.Now()
	take(t, store, limiter.Claim{Key: "deep", Rate: slow, Burst: 1e9, Cost: 1e9}) // the next claim's rate counts
	take(t, store, limiter.Claim{Key: "shallow", Rate: rate, Burst: 5, Cost: 5})
	time.Sleep(rest)
	deep := take(t, store, limiter.Claim{Key: "deep", Rate: rate, Burst: 1e9})
	if least, most := rate*rest.Seconds()-1, rate*time.Since(began).Seconds()+1; deep.Level < least || deep.Level > most {
		t.Errorf("gained %v, want from %v to %v", deep.Level, least, most)
	}
	if shallow := take(t, store, limiter.Claim{Key: "shallow", Rate: rate, Burst: 5}); shallow.Level != 5 {
		t.Errorf("a bucket of 5 holds %v", shallow.Level)
	}
}

func oddSizes(t *testing.T, store limiter.Store) {
	for key, claim := range map[string]limiter.Claim{
		"unlimited": {Rate: limiter.Unlimited, Burst: limiter.Unlimited, Cost: 1, MaxWait: transport.Forever},
		"glacial":   {Rate: 1e-300, Burst: 3, Cost: 1},
		"bytes":     {Rate: slow, Burst: 3e15, Cost: 1e15},
		"tenths":    {Rate: 1e-300, Burst: 0.3, Cost: 0.1},
	} {
		claim.Key = key
		for i := range 3 {
			if got := take(t, store, claim); got.Units != claim.Cost {
				t.Errorf("%s, take %d: %+v", key, i, got)
			}
		}
	}
}

func keysAreData(t *testing.T, store limiter.Store) {
	long := strings.Repeat("k", 1<<20)
	keys := []string{"", "a", "A", "{a}", "}{", "a b\r\nFLUSHALL\r\n", "\x00\xff", "*", "%s", "replicas", "'] error()", long + "1", long + "2"}
	for round, want := range []float64{1, 0} {
		for i, key := range keys {
			if got := take(t, store, limiter.Claim{Key: key, Caller: key, Rate: slow, Burst: 1, Cost: 1}); got.Units != want {
				t.Errorf("key %d, round %d: %+v", i, round, got)
			}
		}
	}
}

func pauses(t *testing.T, store limiter.Store) {
	for caller, lengths := range map[string][]time.Duration{"long": {time.Minute, time.Hour, time.Second}, "over": {time.Millisecond, 0, -1}} {
		for _, d := range lengths {
			if err := store.Pause(t.Context(), caller, d); err != nil {
				t.Fatal(err)
			}
		}
	}
	time.Sleep(5 * time.Millisecond)
	claim := limiter.Claim{Rate: slow, Burst: 2, Cost: 1, MaxWait: transport.Forever, Caller: "long"}
	if got := take(t, store, claim); got.Units != 0 || got.Level != 2 || got.Pause > time.Hour || got.Pause < 55*time.Minute {
		t.Errorf("paused for an hour: %+v", got)
	}
	for _, claim.Caller = range []string{"over", "other"} {
		if got := take(t, store, claim); got.Units != 1 || got.Pause != 0 {
			t.Errorf("%s: %+v", claim.Caller, got)
		}
	}
}

// count runs try n times at once, and returns how often it was true.
func count(n int, try func(i int) bool) int64 {
	var (
		wg  sync.WaitGroup
		sum atomic.Int64
	)
	for i := range n {
		wg.Go(func() {
			if try(i) {
				sum.Add(1)
			}
		})
	}
	wg.Wait()
	return sum.Load()
}

func isAtomic(t *testing.T, store limiter.Store) {
	granted := count(100, func(int) bool { return take(t, store, limiter.Claim{Rate: slow, Burst: 40, Cost: 1}).Units > 0 })
	if granted != 40 {
		t.Errorf("%d claims were granted from a bucket of 40", granted)
	}
}

// replicas returns two processes' transports, to a server that asks for a pause at /slow-down.
func replicas(cfg limiter.Config) [2]http.RoundTripper {
	server := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if req.URL.Path == "/slow-down" {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"50"}}, Body: http.NoBody}, nil
		}
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})
	cfg.Outage = limiter.RefuseAll
	return [2]http.RoundTripper{limiter.New(cfg).Wrap(server), limiter.New(cfg).Wrap(server)}
}

func get(rt http.RoundTripper, url string) error {
	_, err := rt.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
	return err
}

func limitersShareIt(t *testing.T, store limiter.Store) {
	fleet := replicas(limiter.Config{Rate: slow, Burst: 40, Store: store})
	if sent := count(100, func(i int) bool { return get(fleet[i%2], "http://api.test/") == nil }); sent != 40 {
		t.Errorf("two limiters sent %d calls from a bucket of 40", sent)
	}
}

func limitersWaitForIt(t *testing.T, store limiter.Store) {
	fleet, began := replicas(limiter.Config{Rate: 500, Burst: 10, Store: store}), time.Now()
	sent := count(60, func(i int) bool { return get(fleet[i%2], "http://api.test/") == nil })
	if took := time.Since(began); sent != 60 || took < 99*time.Millisecond {
		t.Errorf("%d calls in %v, want 60 in no less than 100ms", sent, took)
	}
}

func limitersSharePauses(t *testing.T, store limiter.Store) {
	fleet := replicas(limiter.Config{Rate: 100, MaxWait: time.Second, Store: store})
	if err := get(fleet[0], "http://api.test/slow-down?key=a"); err != nil {
		t.Fatal(err)
	}
	for url, want := range map[string]error{
		"http://api.test/?key=a": limiter.ErrLimited, "http://api.test/?key=b": nil, "http://other.test/?key=a": nil,
	} {
		if err := get(fleet[1], url); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", url, err, want)
		}
	}
}
