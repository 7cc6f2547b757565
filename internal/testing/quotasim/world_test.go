package quotasim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
)

// world is a server and the load on it.
type world struct {
	seed   uint64
	routes []route
	voice  voice
	chance float64 // the share of requests that are refused at random
	skew   seconds // of the server's clock

	// A request travels for trip and up to a fifth more, each way. The work varies by half of itself.
	trip, work seconds

	replicas         int
	config           steady.Config
	length, deadline seconds // calls start for length; a deadline of 0 is none
}

// route is an endpoint with a quota of its own. Each of its calls has another id in its path.
type route struct {
	name    string
	plan    plan
	offered func(now seconds) float64 // calls a second, at random moments
	workers int                       // callers in a loop, in place of offered
}

func (w *world) latency() seconds { return 2.2*w.trip + w.work }

func (w *world) String() string {
	p, shape := w.routes[0].plan, "bucket"
	if p.window {
		shape = "window"
	}
	return fmt.Sprintf("%s, %.0f a second, %s of %.0fs, trip %.0fms, work %.0fms, %d replicas, chance %.3f, %.0fs with deadline %.0fs",
		w.voice.name, p.rate, shape, p.span, 1000*w.trip, 1000*w.work, w.replicas, w.chance, w.length, w.deadline)
}

type server struct {
	*world
	start time.Time

	mu            sync.Mutex
	random        *rand.Rand
	meters        map[string]*meter
	answered      bool // any client has had an answer
	sent, refused int
}

func (s *server) now() seconds { return time.Since(s.start).Seconds() }

func (s *server) vary(base, by seconds) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return duration(base + by*s.random.Float64())
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	s.mu.Lock()
	blind := !s.answered
	s.mu.Unlock()
	time.Sleep(s.vary(s.trip, s.trip/5))
	name, _, _ := strings.Cut(req.URL.Path[1:], "/")
	verdict := s.decide(name, blind)

	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
	clock, work := after(time.Now(), s.skew), time.Duration(0)
	if s.voice.state != nil {
		s.voice.state(resp.Header, verdict, clock)
	}
	switch {
	case verdict.admitted:
		work = s.vary(s.work/2, s.work)
	case s.voice.forbids:
		resp.StatusCode = http.StatusForbidden
	case s.voice.hints:
		resp.Header.Set("Retry-After", roundUp(verdict.next))
		fallthrough
	default:
		resp.StatusCode = http.StatusTooManyRequests
	}
	if s.voice.name == gitHub.name {
		resp.Header.Set("X-Ratelimit-Resource", name)
	}
	resp.Header.Set("Date", clock.Add(work).UTC().Format(http.TimeFormat))

	select {
	case <-time.After(work + s.vary(s.trip, s.trip/5)):
		s.mu.Lock()
		defer s.mu.Unlock()
		s.answered = true
		return resp, nil
	case <-req.Context().Done():
		return nil, context.Cause(req.Context())
	}
}

// decide does not count a refusal against a call that left before anything could be known.
func (s *server) decide(name string, blind bool) standing {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent++
	if s.random.Float64() < s.chance {
		return standing{}
	}
	verdict := s.meters[name].admit(s.now())
	if !verdict.admitted && !blind {
		s.refused++
	}
	return verdict
}

// outcome is what a run measured.
type outcome struct {
	goodput  float64 // successes over an informed client's, on the worst route
	refused  float64 // the share of requests that the quota turned away
	fairness float64 // the successes of the worst-served replica over the mean
	median   seconds // of the successful calls
}

func (o outcome) String() string {
	return fmt.Sprintf("goodput %.1f%%, refused %.2f%%, fairness %.2f, median %.2fs", 100*o.goodput, 100*o.refused, o.fairness, o.median)
}

// run is a world in play.
type run struct {
	server
	clients []http.RoundTripper
	callers sync.WaitGroup

	calls     int
	byRoute   map[string]int // successes
	byReplica []int
	took      []seconds
}

func (w *world) play(t *testing.T) (o outcome) {
	synctest.Test(t, func(*testing.T) {
		r := &run{byRoute: map[string]int{}, byReplica: make([]int, w.replicas)}
		r.world, r.start, r.random, r.meters = w, time.Now(), rand.New(rand.NewPCG(w.seed, 1)), map[string]*meter{}
		for range w.replicas {
			config := w.config
			config.Base = &r.server
			r.clients = append(r.clients, steady.New(config))
		}
		for _, route := range w.routes {
			r.meters[route.name] = newMeter(route.plan)
		}
		best := map[string]int{}
		for i, route := range w.routes {
			best[route.name] = r.load(route, rand.New(rand.NewPCG(w.seed, uint64(2+i))))
		}
		r.callers.Wait()

		o.goodput = 2
		for name, most := range best {
			o.goodput = min(o.goodput, float64(r.byRoute[name])/float64(most))
		}
		o.refused = float64(r.refused) / float64(r.sent)
		o.fairness = float64(slices.Min(r.byReplica)*w.replicas) / float64(len(r.took))
		if slices.Sort(r.took); len(r.took) > 0 {
			o.median = r.took[len(r.took)/2]
		}
	})
	return o
}

// load starts the callers of a route, and returns how many successes an informed client would have.
func (r *run) load(route route, random *rand.Rand) (best int) {
	oracle := informed{meter: newMeter(route.plan)}
	if route.workers > 0 {
		for i := range route.workers {
			r.callers.Go(func() {
				for r.now() < r.length {
					if !r.call(route, i%r.replicas) {
						time.Sleep(time.Second)
					}
				}
			})
		}
		// Its workers, too, can each have only one call out.
		for free := make([]seconds, route.workers); oracle.send(free[best%len(free)], r.length-r.latency()); best++ {
			free[best%len(free)] = oracle.now + r.latency()
		}
		return best
	}
	var arrivals []seconds
	for at := 0.0; at < r.length; at += random.ExpFloat64() / route.offered(at) {
		arrivals = append(arrivals, at)
		if oracle.send(at, at+r.deadline-r.latency()) {
			best++
		}
	}
	r.callers.Go(func() {
		for _, at := range arrivals {
			time.Sleep(duration(at - r.now()))
			replica := random.IntN(r.replicas)
			r.callers.Go(func() { r.call(route, replica) })
		}
	})
	return best
}

func (r *run) call(route route, replica int) bool {
	ctx := context.Background()
	if r.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, duration(r.deadline))
		defer cancel()
	}
	r.mu.Lock()
	r.calls++
	target := &url.URL{Scheme: "http", Host: "api.test", Path: "/" + route.name + "/" + strconv.Itoa(r.calls)}
	r.mu.Unlock()

	began := r.now()
	resp, err := r.clients[replica].RoundTrip((&http.Request{Method: http.MethodGet, URL: target}).WithContext(ctx))
	if err != nil {
		return false
	}
	resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if route.workers == 0 || r.now() <= r.length {
		r.byRoute[route.name]++
		r.byReplica[replica]++
		r.took = append(r.took, r.now()-began)
	}
	return true
}
