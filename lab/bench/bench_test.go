package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/transport"
)

type load struct {
	name               string
	body               []byte
	parallel, loopback bool
}

var (
	get  = load{name: "GET"}
	post = load{name: "POST 1 KiB", body: make([]byte, 1<<10)}

	instantLoads = []load{
		get, post,
		{name: "POST 1 MiB", body: make([]byte, 1<<20)},
		{name: "GET, parallel", parallel: true},
	}
	loopbackLoads = []load{
		{name: "GET over loopback", loopback: true},
		{name: "POST 1 KiB over loopback", loopback: true, body: post.body},
		{name: "GET over loopback, parallel", loopback: true, parallel: true},
	}
)

// instant is a base that answers at once, and sends no body anywhere.
func instant(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return &http.Response{StatusCode: http.StatusOK, Header: instantHeader, Body: http.NoBody, Request: req}, nil
}

var instantHeader = http.Header{"Content-Type": {"application/json"}, "Content-Length": {"0"}}

func (l load) run(b *testing.B, s subject) {
	call, url := s.new(transport.RoundTripperFunc(instant)), "https://provider.test/v1/items"
	if l.loopback {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(w, "{}")
		}))
		defer server.Close()
		base := transport.NewBase()
		defer base.CloseIdleConnections()
		call, url = s.new(base), server.URL
	}
	once := func() {
		if err := call(url, l.body); err != nil {
			b.Error(err)
		}
	}
	once()
	b.ReportAllocs()
	if !l.parallel {
		for b.Loop() {
			once()
		}
		return
	}
	b.SetParallelism(4)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			once()
		}
	})
}

func BenchmarkStacks(b *testing.B) { benchmark(b, stacks, slices.Concat(instantLoads, loopbackLoads)) }
func BenchmarkLayers(b *testing.B) { benchmark(b, layers(), instantLoads) }

func benchmark(b *testing.B, subjects []subject, loads []load) {
	for _, l := range loads {
		for _, s := range slices.Concat([]subject{bare}, subjects) {
			b.Run(l.name+"/"+s.name, func(b *testing.B) { l.run(b, s) })
		}
	}
}

// cost is one call's time in nanoseconds, and what it allocates.
type cost struct{ time, allocs float64 }

// measure returns the bare client's cost and each subject's. A shared machine's speed drifts, so they take turns, and
// a subject costs the median of what it added to the bare client's time in the same round.
func measure(t *testing.T, subjects []subject, l load) (floor cost, costs []cost) {
	const rounds = 31
	if err := flag.Set("test.benchtime", "25ms"); err != nil {
		t.Fatal(err)
	}
	subjects = slices.Concat([]subject{bare}, subjects)
	times, costs := make([][]float64, len(subjects)), make([]cost, len(subjects))
	for range rounds {
		for i, s := range subjects {
			r := testing.Benchmark(func(b *testing.B) { l.run(b, s) })
			if r.N == 0 {
				t.Fatalf("%s failed under %s", s.name, l.name)
			}
			times[i] = append(times[i], float64(r.T)/float64(r.N))
			costs[i] = cost{allocs: float64(r.AllocsPerOp())}
		}
	}
	for i := range costs {
		extra := make([]float64, rounds)
		for round := range rounds {
			extra[round] = times[i][round] - times[0][round]
		}
		costs[i].time = figure.Median(times[0]) + figure.Median(extra)
	}
	return costs[0], costs[1:]
}

func table(t *testing.T, name, heading string, subjects []subject, loads []load, cell func(floor, c cost) string) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{heading}}
	for _, s := range subjects {
		rows = append(rows, []string{s.name})
	}
	for _, l := range loads {
		rows[0] = append(rows[0], l.name)
		floor, costs := measure(t, subjects, l)
		for i, c := range costs {
			rows[i+1] = append(rows[i+1], cell(floor, c))
		}
	}
	figure.Table(t, name, rows)
}

func added(floor, c cost) string {
	if c.time-floor.time >= 10_000 {
		return fmt.Sprintf("%.0f µs, %.0f", (c.time-floor.time)/1000, c.allocs-floor.allocs)
	}
	return fmt.Sprintf("%.0f ns, %.0f", c.time-floor.time, c.allocs-floor.allocs)
}

func TestFigureOverhead(t *testing.T) {
	table(t, "overhead", "Time and allocations added", stacks, instantLoads, added)
}

func TestFigureLayers(t *testing.T) {
	table(t, "layers", "Time and allocations added", layers(), []load{get, post, instantLoads[3]}, added)
}

func TestFigureLoopback(t *testing.T) {
	table(t, "loopback", "Time, as a ratio to a bare client's", stacks, loopbackLoads, func(floor, c cost) string {
		return fmt.Sprintf("%.2f", c.time/floor.time)
	})
}

func TestEverySubjectMakesItsCall(t *testing.T) {
	for _, s := range slices.Concat(stacks, layers()) {
		var methods []string
		call := s.new(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			methods = append(methods, req.Method)
			return instant(req)
		}))
		for _, l := range []load{get, post} {
			if err := call("https://provider.test/", l.body); err != nil {
				t.Errorf("%s: %v", s.name, err)
			}
		}
		if !slices.Equal(methods, []string{"GET", "POST"}) {
			t.Errorf("%s sent %q", s.name, methods)
		}
	}
}
