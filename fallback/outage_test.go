package fallback_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/transport"
)

const (
	outageBegins, outageEnds, simulated = 10 * time.Second, 40 * time.Second, 60 * time.Second
	callEvery, callDeadline, latency    = 20 * time.Millisecond, 10 * time.Second, 200 * time.Millisecond
)

// outage is what the callers and the first target saw.
type outage struct {
	calls      int
	latencies  []time.Duration // of the calls that were answered
	sentToDown atomic.Int64
	lastMoved  time.Duration // when the last call began that the second target answered
}

// simulate has no last resort, so every answer is a server's.
func simulate(t *testing.T, down server) *outage {
	o, began := new(outage), time.Now()
	var served atomic.Int64
	up := func(req *http.Request) (*http.Response, error) {
		if served.Add(1)%50 == 0 {
			return after(latency, answers(500, ""))(req)
		}
		return after(latency, answers(200, ""))(req)
	}
	first := func(req *http.Request) (*http.Response, error) {
		if at := time.Since(began); at < outageBegins || at >= outageEnds {
			return up(req)
		}
		o.sentToDown.Add(1)
		return down(req)
	}
	stack := steady.New(steady.Config{Base: hosts{"a": first, "b": up}, PerCall: []transport.Middleware{fallback.New(aThenB())}})

	var (
		mu    sync.Mutex
		calls sync.WaitGroup
	)
	for at := time.Duration(0); at < simulated; at += callEvery {
		o.calls++
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(transport.WithRepeatable(t.Context(), transport.RepeatAnywhere), callDeadline)
			defer cancel()
			got := call(ctx, t, stack, http.MethodPost, strings.NewReader("question"))
			mu.Lock()
			defer mu.Unlock()
			if got.status == http.StatusOK {
				o.latencies = append(o.latencies, time.Since(began)-at)
			}
			if got.answer.Degraded {
				o.lastMoved = max(o.lastMoved, at)
			}
		})
		time.Sleep(callEvery)
	}
	calls.Wait()
	slices.Sort(o.latencies)
	return o
}

func TestFigureOutage(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	rows := [][]string{{"The first target", "Calls", "Answered", "p50", "p99", "Requests to it while down", "Back on it after"}}
	for _, tc := range []struct {
		name string
		down server
	}{{"answers 503", answers(503, "")}, {"refuses connections", refusesConnections}, {"hangs", hangs}} {
		synctest.Test(t, func(t *testing.T) {
			o := simulate(t, tc.down)
			n, back := len(o.latencies), max(0, o.lastMoved-outageEnds)
			if n*1000 < o.calls*999 || back > 10*time.Second || o.sentToDown.Load() > int64((outageEnds-outageBegins)/callEvery/2) {
				t.Fatalf("%s: %d of %d answered, %d sent to it while down, back after %v", tc.name, n, o.calls, o.sentToDown.Load(), back)
			}
			seconds := func(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }
			rows = append(rows, []string{
				tc.name, strconv.Itoa(o.calls), fmt.Sprintf("%.2f%%", 100*float64(n)/float64(o.calls)),
				seconds(o.latencies[n/2]), seconds(o.latencies[n*99/100]), fmt.Sprint(o.sentToDown.Load()), seconds(back),
			})
		})
	}
	figure.Table(t, "fallback-outage", rows)
}
