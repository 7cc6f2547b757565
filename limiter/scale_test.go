package limiter_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// tenantName names every tenant in turn. In a real program a request has just been
// built, so to keep 100,000 of them would add the benchmark's own cache misses.
type tenantName struct{ name string }

func (c *tenantName) key(*http.Request) string { return c.name }

const tenantNameLen = len("tenant-000000")

// tenantNames is n names, in random order, as one string.
func tenantNames(n int) string {
	var names []byte
	for _, i := range rand.Perm(n) {
		names = fmt.Appendf(names, "tenant-%06d", i)
	}
	return string(names)
}

type keyedLimiter func(transport.KeyFunc) transport.Middleware

func keyedRate(key transport.KeyFunc) transport.Middleware {
	return limiter.New(limiter.Config{Rate: 1e9, Key: key})
}

func keyedConcurrency(key transport.KeyFunc) transport.Middleware {
	return limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 10, Key: key})
}

func keyedStack(key transport.KeyFunc) transport.Middleware {
	return transport.MiddlewareFunc(func(base http.RoundTripper) http.RoundTripper {
		return steady.New(steady.Config{Base: base, Limiter: &limiter.Config{Rate: 1e9, Key: key}})
	})
}

// tenantCalls makes the state of n tenants, and returns a function that calls as each of them in turn,
// in another order than that in which they were made.
func tenantCalls(build keyedLimiter, n int) (call func()) {
	var tenant tenantName
	rt, req := build(tenant.key).Wrap(answersAtOnce), apiRequest(context.Background())
	names, next := tenantNames(n), 0
	call = func() {
		tenant.name = names[next:][:tenantNameLen]
		next = (next + tenantNameLen) % len(names)
		if _, err := rt.RoundTrip(req); err != nil {
			panic(err)
		}
	}
	for range n {
		call()
	}
	names = tenantNames(n)
	return call
}

func benchmarkTenants(build keyedLimiter, n int) func(*testing.B) {
	return func(b *testing.B) {
		call := tenantCalls(build, n)
		for b.Loop() {
			call()
		}
	}
}

func BenchmarkTenants(b *testing.B) {
	for _, n := range []int{10, 100_000} {
		b.Run(fmt.Sprint("stack/", n), benchmarkTenants(keyedStack, n))
		b.Run(fmt.Sprint("rate/", n), benchmarkTenants(keyedRate, n))
		b.Run(fmt.Sprint("concurrency/", n), benchmarkTenants(keyedConcurrency, n))
	}
}

// crowd is n goroutines that call in a loop through one slot, so that all but one of them wait.
type crowd struct {
	left atomic.Int64  // calls until the holder of the slot halts
	halt chan struct{} // the holder sends when it halts, and receives to go on
	stop func()
}

func gatherCrowd(n int) *crowd {
	c := &crowd{halt: make(chan struct{})}
	c.left.Store(1)
	l := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1, MaxQueue: n + 1, MaxWait: time.Hour})
	rt := l.Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if c.left.Add(-1) == 0 {
			c.halt <- struct{}{}
			<-c.halt
		}
		return answersAtOnce.RoundTrip(req)
	}))
	var (
		wg      sync.WaitGroup
		stopped atomic.Bool
	)
	req := apiRequest(context.Background())
	for range n + 1 {
		wg.Go(func() {
			for !stopped.Load() {
				if _, err := rt.RoundTrip(req); err != nil {
					panic(err)
				}
			}
		})
	}
	for <-c.halt; l.Snapshot()[0].Queued < n; {
		time.Sleep(time.Millisecond)
	}
	c.stop = func() {
		stopped.Store(true)
		c.halt <- struct{}{}
		wg.Wait()
	}
	return c
}

func (c *crowd) benchmark(b *testing.B) {
	c.left.Store(int64(b.N))
	c.halt <- struct{}{}
	<-c.halt
}

func BenchmarkWaiters(b *testing.B) {
	for _, n := range []int{100, 100_000} {
		c := gatherCrowd(n)
		b.Run(fmt.Sprint(n), c.benchmark)
		c.stop()
	}
}

func fastestNs(benchmark func(*testing.B)) float64 {
	var runs []float64
	for range 3 {
		result := testing.Benchmark(benchmark)
		runs = append(runs, float64(result.T)/float64(result.N))
	}
	return slices.Min(runs)
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestFigureLimiterScale(t *testing.T) {
	figure.SkipUnlessWanted(t)
	const many = 100_000
	rows := [][]string{{"Through", "What grows", "A call with few", "A call with 100,000", "Ratio", "Heap for each"}}
	row := func(name, grows string, few, lots float64, heap int64) {
		rows = append(rows, []string{
			name, grows, fmt.Sprintf("%.0f ns", few), fmt.Sprintf("%.0f ns", lots), fmt.Sprintf("%.1f×", lots/few), fmt.Sprintf("%d B", heap/many),
		})
	}
	for i, build := range []keyedLimiter{keyedStack, keyedRate, keyedConcurrency} {
		before := liveBytes()
		call := tenantCalls(build, many)
		after := liveBytes()
		runtime.KeepAlive(call)
		row([]string{"The default stack with a fixed rate", "Fixed rate alone", "Concurrency alone"}[i], "tenants, from 10",
			fastestNs(benchmarkTenants(build, 10)), fastestNs(benchmarkTenants(build, many)), after-before-many*int64(tenantNameLen))
	}

	small := gatherCrowd(100)
	few := fastestNs(small.benchmark)
	small.stop()
	// The runtime keeps and reuses the records of goroutines, which are the callers' and not the queue's.
	gatherCrowd(many).stop()
	before := liveBytes()
	large := gatherCrowd(many)
	defer large.stop()
	after := liveBytes()
	row("Concurrency alone", "waiters, from 100", few, fastestNs(large.benchmark), after-before)
	figure.Table(t, "limiter-scale", rows)
}
