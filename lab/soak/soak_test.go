package soak

import (
	"crypto/tls"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/internal/testing/figure"
)

var (
	shortCalls = flag.Int("soak.calls", 20_000, "calls in TestSoak")
	seed       = flag.Uint64("soak.seed", 1, "seed of the faults and cancellations")
)

const (
	workers      = 96
	restartEvery = 4000 // calls
)

func TestSoak(t *testing.T) { t.Log(soak(t, *shortCalls)) }

func TestFigureSoak(t *testing.T) {
	figure.SkipUnlessWanted(t)
	figure.Table(t, "soak", soak(t, 1_000_000))
}

func soak(t *testing.T, calls int) (report [][]string) {
	certificate, trust := certificates()
	s := &server{
		t: t, tls: certificate, address: "127.0.0.1:0", random: rand.New(rand.NewPCG(*seed, 0)),
		effects: make([]atomic.Int32, calls), firstKey: make([]atomic.Pointer[string], calls),
	}
	s.start()
	defer func() { _ = s.current.Close() }()
	c := &caller{t: t, url: "https://" + s.address, claims: make([]claim, calls)}
	http1, stacks := newClient(trust, false)
	http2, more := newClient(trust, true)
	clients := [...]*http.Client{http1, http2}
	before := measure()

	var next atomic.Int64
	var restarting sync.Mutex
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for number := int(next.Add(1) - 1); number < calls && !t.Failed(); number = int(next.Add(1) - 1) {
				if number%restartEvery == restartEvery/2 {
					restarting.Lock()
					s.restart(number/restartEvery%2 == 0)
					restarting.Unlock()
				}
				c.call(clients[number%2], *seed, number)
			}
		})
	}
	wg.Wait()

	after := settle(before, func() {
		clear(s.firstKey)
		http1.CloseIdleConnections()
		http2.CloseIdleConnections()
	})
	if !after.isBackTo(before) {
		stack := make([]byte, 1<<16)
		t.Errorf("began with %+v and ended with %+v\n%s", before, after, stack[:runtime.Stack(stack, true)])
	}
	for _, stack := range append(stacks, more...) {
		for _, state := range stack.Snapshot() {
			if state.InFlight != 0 || state.Queued != 0 {
				t.Errorf("still held: %+v", state)
			}
		}
	}
	twice, untrue := audit(t, s, c)
	if c.answered.Load() < int64(calls)/2 || s.requests[1].Load() == 0 || s.requests[2].Load() == 0 {
		t.Errorf("only %d of %d calls were answered, so the run proves little", c.answered.Load(), calls)
	}
	return [][]string{
		{"Soak", "Count"},
		{"Calls", strconv.Itoa(calls)},
		{"Requests over HTTP/1.1 and HTTP/2", fmt.Sprintf("%d and %d", s.requests[1].Load(), s.requests[2].Load())},
		{"Faults, restarts and cancellations", fmt.Sprintf("%d, %d and %d", s.faults.Load(), calls/restartEvery, c.cancelled.Load())},
		{"Calls whose 200 was read whole", strconv.FormatInt(c.answered.Load(), 10)},
		{"Writes that took effect twice", strconv.Itoa(twice)},
		{"Writes whose caller was told something untrue", strconv.Itoa(untrue)},
		{"Goroutines before and after", fmt.Sprintf("%d and %d", before.goroutines, after.goroutines)},
		{"Descriptors before and after", fmt.Sprintf("%d and %d", before.descriptors, after.descriptors)},
		{"Heap growth, with the stacks still alive", fmt.Sprintf("%.1f MiB", float64(after.heap-before.heap)/(1<<20))},
	}
}

func audit(t *testing.T, s *server, c *caller) (twice, untrue int) {
	for number, claim := range c.claims {
		switch effects := s.effects[number].Load(); {
		case effects > 1:
			twice++
			t.Errorf("call %d took effect %d times", number, effects)
		case claim == didNotRun && effects != 0, claim == ran && effects != 1:
			untrue++
			t.Errorf("call %d took effect %d times, against claim %d", number, effects, claim)
		}
	}
	return twice, untrue
}

func certificates() (server, client *tls.Config) {
	donor := httptest.NewTLSServer(nil)
	defer donor.Close()
	return &tls.Config{Certificates: donor.TLS.Certificates}, donor.Client().Transport.(*http.Transport).TLSClientConfig
}

type resources struct {
	goroutines, descriptors int
	heap                    int64
}

func measure() resources {
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	descriptors, _ := os.ReadDir("/dev/fd") // none on Windows
	return resources{runtime.NumGoroutine(), len(descriptors), int64(memory.HeapAlloc)}
}

func (r resources) isBackTo(before resources) bool {
	// Each of four stacks has a store of 256 KiB, and a breaker whose groups fill up to 512 KiB. The rest is the runtime's caches.
	const bounded = 4*(256+512)<<10 + 1<<20
	return r.goroutines <= before.goroutines && r.descriptors <= before.descriptors && r.heap <= before.heap+bounded
}

// settle gives the connections up to 30 s to close.
func settle(before resources, release func()) (now resources) {
	for range 300 {
		release()
		if now = measure(); now.isBackTo(before) {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return now
}
