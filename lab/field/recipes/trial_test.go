package recipes

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/steady/steady/lab/field/internal/program"
)

// subject is one row of the table: an SDK, its server, and the calls that it makes.
type subject struct {
	name, page, server string
	recipe             string // the function whose lines are counted
	// hasRetries says that the SDK can retry by itself, and the next two whether it does as it ships and
	// in the recipe.
	hasRetries, shipsRetrying, recipeRetries bool

	start  func(*testing.T) backend
	client func(*testing.T, site, variant) call
	// refuse is the API's answer to a call over its quota. Nil leaves throttling to the server.
	refuse http.Handler

	load     load         // the default is light
	failure  http.Handler // takes turns with the 502
	cutAfter int          // how many bytes of a lost reply arrive
	nodes    int          // the default is one
}

// call makes the nth call, and checks its answer.
type call func(ctx context.Context, n int) error

// backend is the server behind the fronts. process is nil for a local model.
type backend struct {
	http.Handler
	process *program.Process
}

func model(handler http.Handler) func(*testing.T) backend {
	return func(*testing.T) backend { return backend{Handler: handler} }
}

type variant struct{ steady, ownRetries bool }

func (v variant) String() string {
	return map[bool]string{false: "alone", true: "steady"}[v.steady] + map[bool]string{false: "-off", true: "-on"}[v.ownRetries]
}

func (s subject) variants() []variant {
	if s.hasRetries {
		return []variant{{false, false}, {true, false}, {false, true}, {true, true}}
	}
	return []variant{{false, false}, {true, false}}
}

type load struct {
	calls    int
	callers  int           // under throttling
	quota    rate.Limit    // requests a second under throttling, with a burst of a quarter of that
	interval time.Duration // between calls across a restart
}

var light = load{calls: 70, callers: 8, quota: 10, interval: 100 * time.Millisecond}

const (
	callTimeout = 2 * time.Minute
	downtime    = time.Second
)

type fault int

const (
	throttling fault = iota
	serverErrors
	lostReplies
	restart
	faultCount
)

func (f fault) String() string { return [...]string{"Throttling", "5xx", "Lost replies", "Restart"}[f] }

// tally counts one client's calls under one fault.
type tally struct {
	made, completed atomic.Int64
	failure         atomic.Pointer[error]
}

func (c *tally) do(ctx context.Context, do call) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := do(ctx, int(c.made.Add(1))); err != nil {
		c.failure.Store(&err)
		return
	}
	c.completed.Add(1)
}

func (c *tally) share() float64 { return float64(c.completed.Load()) / float64(c.made.Load()) }

func (c *tally) String() string {
	text := fmt.Sprintf("%d of %d", c.completed.Load(), c.made.Load())
	if err := c.failure.Load(); err != nil {
		text += fmt.Sprintf(" (%.200s)", *err)
	}
	return text
}

type results map[variant]*[faultCount]tally

// run takes every variant through every fault. Each pair of them has its own fronts and a new client.
func (s subject) run(t *testing.T) results {
	s.load = cmp.Or(s.load, light)
	server, all := s.start(t), results{}
	if server.process != nil {
		defer server.process.Kill() // so that it takes no CPU from another run
	}
	var running sync.WaitGroup
	for _, v := range s.variants() {
		all[v] = new([faultCount]tally)
		for f := range restart {
			at := siteOf(s.fronts(t, server, f)...)
			at.throttled = f == throttling
			do := s.client(t, at, v)
			running.Go(func() { s.callInTurn(t.Context(), do, f, &all[v][f]) })
		}
	}
	running.Wait()
	s.callAcrossRestart(t, server, all)
	return all
}

func (s subject) fronts(t *testing.T, server http.Handler, f fault) (fronts []*front) {
	for range max(1, s.nodes) {
		handler, badGateway := server, answer(http.StatusBadGateway, "Bad Gateway")
		switch {
		case f == throttling && s.refuse != nil:
			handler = limited(server, s.refuse, rate.NewLimiter(s.load.quota, int(s.load.quota/4)))
		case f == serverErrors && s.failure != nil:
			handler = sometimes(server, badGateway, s.failure)
		case f == serverErrors:
			handler = sometimes(server, badGateway)
		case f == lostReplies:
			handler = sometimes(server, cut(server, s.cutAfter))
		}
		fronts = append(fronts, newFront(t, handler))
	}
	return fronts
}

// callInTurn has one caller, so that the same calls meet the same faults in every run. Throttling needs several.
func (s subject) callInTurn(ctx context.Context, do call, f fault, count *tally) {
	workers := 1
	if f == throttling {
		workers = s.load.callers
	}
	var (
		begun   atomic.Int64
		running sync.WaitGroup
	)
	for range workers {
		running.Go(func() {
			for begun.Add(1) <= int64(s.load.calls) {
				count.do(ctx, do)
			}
		})
	}
	running.Wait()
}

// callAcrossRestart has all variants call at one even pace, from a second before the server is killed
// until three seconds after it is back. A model's restart closes the port of its first node.
func (s subject) callAcrossRestart(t *testing.T, server backend, all results) {
	calls, firstNodes := map[variant]call{}, []*front{}
	for v := range all {
		fronts := s.fronts(t, server, restart)
		calls[v], firstNodes = s.client(t, siteOf(fronts...), v), append(firstNodes, fronts[0])
	}
	var running sync.WaitGroup
	defer running.Wait()
	calling, stop := context.WithCancel(t.Context())
	defer stop()
	running.Go(func() {
		for ; calling.Err() == nil; time.Sleep(s.load.interval) {
			for v, do := range calls {
				running.Go(func() { all[v][restart].do(t.Context(), do) })
			}
		}
	})

	time.Sleep(time.Second)
	if server.process != nil {
		server.process.Kill()
		time.Sleep(downtime)
		must(t, server.process.Start())
	} else {
		for _, f := range firstNodes {
			f.stop()
		}
		time.Sleep(downtime)
		for _, f := range firstNodes {
			must(t, f.start())
		}
	}
	time.Sleep(3 * time.Second)
}

// expect is the check of a call's answer.
func expect[T comparable](got, want T) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}
