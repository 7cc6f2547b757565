// Package loadsim offers load to a transport in virtual time, for tests of overload.
package loadsim

import (
	"cmp"
	"context"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Server is an in-memory server that refuses nothing. Make it inside a synctest bubble, with Start.
type Server struct {
	// Work is the mean time to the headers. It is uniform within half of that, or log-normal with sigma Spread.
	Work   time.Duration
	Spread float64
	// Stream is how long a body takes after its headers.
	Stream time.Duration
	// Workers, if set, is how many requests it works on at once. The rest queue, and are worked on even if
	// their callers have left.
	Workers func(since time.Duration) int
	// Slowdown, if set, multiplies the work, whatever the load.
	Slowdown func(since time.Duration) float64

	mu     sync.Mutex
	began  time.Time
	random *rand.Rand
	busy   []time.Duration // when each request in hand ends, in order
}

// Start returns a copy of the settings in s, as a server whose time begins now.
func (s *Server) Start() *Server {
	return &Server{
		Work: s.Work, Spread: s.Spread, Stream: s.Stream, Workers: s.Workers, Slowdown: s.Slowdown,
		began: time.Now(), random: rand.New(rand.NewPCG(1, 2)),
	}
}

// RoundTrip answers 200 when the request's work is done.
func (s *Server) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := sleep(req.Context(), s.book()); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Request: req, Body: io.NopCloser(stream{req.Context(), s.Stream})}, nil
}

func (s *Server) book() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, factor := time.Since(s.began), 0.5+s.random.Float64()
	if s.Spread > 0 {
		factor = math.Exp(s.Spread*s.random.NormFloat64() - s.Spread*s.Spread/2)
	}
	if s.Slowdown != nil {
		factor *= s.Slowdown(now)
	}
	end := now + time.Duration(factor*float64(s.Work))
	if s.Workers != nil {
		done, _ := slices.BinarySearch(s.busy, now+1)
		s.busy = s.busy[done:]
		if over := len(s.busy) - s.Workers(now); over >= 0 {
			end += s.busy[over] - now
		}
		at, _ := slices.BinarySearch(s.busy, end)
		s.busy = slices.Insert(s.busy, at, end)
	}
	return end - now
}

type stream struct {
	ctx    context.Context
	length time.Duration
}

func (s stream) Read([]byte) (int, error) {
	if err := sleep(s.ctx, s.length); err != nil {
		return 0, err
	}
	return 0, io.EOF
}

func sleep(ctx context.Context, d time.Duration) error {
	if d == 0 {
		return nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Load is a stream of GETs.
type Load struct {
	// Rate is the calls a second, which arrive at random. With none, Workers each send one call after another.
	Rate    float64
	Workers int
	// Calls start for Length, and each has Deadline.
	Length, Deadline time.Duration
	// Path defaults to "/items".
	Path string
	// Context, if set, adds to each call's context.
	Context func(context.Context) context.Context
}

// Result is what came of a Load.
type Result struct {
	Calls, Good int
	took        []time.Duration // of the good, in order
}

// Share is the part of the calls whose whole answer came in time.
func (r Result) Share() float64 { return float64(r.Good) / float64(r.Calls) }

// Quantile is the time that this part of the good calls kept within.
func (r Result) Quantile(q float64) time.Duration {
	if r.Good == 0 {
		return 0
	}
	return r.took[int(q*float64(r.Good-1))]
}

// Offer sends the loads to rt side by side, and returns a result for each.
func Offer(rt http.RoundTripper, loads ...Load) []Result {
	var wg sync.WaitGroup
	results := make([]Result, len(loads))
	for i, l := range loads {
		wg.Go(func() { results[i] = l.offer(rt, rand.New(rand.NewPCG(uint64(i), 3))) })
	}
	wg.Wait()
	return results
}

func (l Load) offer(rt http.RoundTripper, random *rand.Rand) (r Result) {
	var (
		wg sync.WaitGroup
		mu sync.Mutex
	)
	call := func() {
		began := time.Now()
		good := l.send(rt)
		mu.Lock()
		if r.Calls++; good {
			r.Good, r.took = r.Good+1, append(r.took, time.Since(began))
		}
		mu.Unlock()
		if !good && l.Workers > 0 {
			time.Sleep(time.Second)
		}
	}
	end := time.Now().Add(l.Length)
	for range l.Workers {
		wg.Go(func() {
			for time.Now().Before(end) {
				call()
			}
		})
	}
	for l.Rate > 0 && time.Now().Before(end) {
		wg.Go(call)
		time.Sleep(time.Duration(random.ExpFloat64() / l.Rate * float64(time.Second)))
	}
	wg.Wait()
	slices.Sort(r.took)
	return r
}

func (l Load) send(rt http.RoundTripper) bool {
	ctx, cancel := context.WithTimeout(context.Background(), l.Deadline)
	defer cancel()
	if l.Context != nil {
		ctx = l.Context(ctx)
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/"+strings.TrimPrefix(cmp.Or(l.Path, "items"), "/"), nil)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}
