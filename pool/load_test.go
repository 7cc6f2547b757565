package pool_test

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/figure"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

// A scenario is a load on five keys, and one figure to take of it.
type scenario struct {
	name    string
	measure func(t *testing.T, s *service, rt http.RoundTripper) (value float64, text string)
	goal    goal
}

type goal struct {
	text  string
	holds func(value float64) bool
}

func atMost(format string, bar float64) goal {
	return goal{fmt.Sprintf(format, bar), func(v float64) bool { return v <= bar }}
}

var quotas = []float64{1, 2, 4, 5, 8}

const quotaSum = 20

func withQuotas(s *service, step kit.Step) {
	for key, perSecond := range quotas {
		s.set(key, quota(perSecond, step))
	}
}

func oneBadKey(name string, bad func() kit.Step) scenario {
	return scenario{name, func(t *testing.T, s *service, rt http.RoundTripper) (float64, string) {
		load(t.Context(), rt, 20, 5*time.Second)
		s.set(0, bad())
		all := load(t.Context(), rt, 20, 30*time.Second)
		return all.percentile(0.95), fmt.Sprintf("p95 %.1f×, %d failed", all.percentile(0.95), all.failed())
	}, atMost("p95 within %v×", 1.5)}
}

var scenarios = []scenario{
	{"Unequal quotas, load at 60% of their sum", func(t *testing.T, s *service, rt http.RoundTripper) (float64, string) {
		withQuotas(s, healthy)
		all := load(t.Context(), rt, 0.6*quotaSum, 2*time.Minute)
		return all.percentile(0.5), fmt.Sprintf("median %.1f×, p95 %.1f×, %d failed", all.percentile(0.5), all.percentile(0.95), all.failed())
	}, atMost("Median within %v×", 1.2)},
	{"The same at twice their sum", func(t *testing.T, s *service, rt http.RoundTripper) (float64, string) {
		const span = 2 * time.Minute
		var served, sent atomic.Int64
		end := time.Now().Add(span)
		withQuotas(s, func(req *http.Request) (*http.Response, error) {
			if time.Now().Before(end) {
				served.Add(1)
			}
			return healthy(req)
		})
		time.AfterFunc(span, func() { sent.Store(int64(sum(s.counts()))) })
		load(t.Context(), rt, 2*quotaSum, span)
		synctest.Wait()
		used := float64(served.Load()) / (quotaSum * (span.Seconds() + 1)) // the buckets begin full
		return used, fmt.Sprintf("%.0f%% used, %.0f%% of requests refused", 100*used, 100-100*float64(served.Load())/float64(sent.Load()))
	}, goal{"95% used", func(used float64) bool { return used >= 0.95 }}},
	oneBadKey("One key 20× slower", func() kit.Step { return kit.After(19*latency, healthy) }),
	oneBadKey("One key hung", func() kit.Step { return kit.After(time.Hour, healthy) }),
	oneBadKey("One key told to wait 10 s", func() kit.Step {
		end := time.Now().Add(10 * time.Second)
		return func(req *http.Request) (*http.Response, error) {
			if left := time.Until(end); left > 0 {
				return kit.Answer(429, "wait", "Retry-After", fmt.Sprint(int(left.Seconds())+1))(req)
			}
			return healthy(req)
		}
	}),
	{"One key revoked, for 5 minutes", func(t *testing.T, s *service, rt http.RoundTripper) (float64, string) {
		s.set(0, kit.Answer(401, "revoked"))
		failed := load(t.Context(), rt, 3, 5*time.Minute).failed()
		tries := s.counts()[0]
		text := fmt.Sprintf("%d failed, tried %d times", failed, tries)
		if failed > 0 {
			return math.Inf(1), text
		}
		return float64(tries), text
	}, atMost("None fails, tried %v times at most", 5)},
}

func withPool(s *service) http.RoundTripper {
	stack, _ := s.stack(steady.Config{})
	return stack
}

func (sc scenario) run(t *testing.T, client func(*service) http.RoundTripper) (value float64, text string) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(len(quotas))
		value, text = sc.measure(t, s, client(s))
	})
	return value, text
}

func TestLoads(t *testing.T) {
	for _, sc := range scenarios {
		t.Run(sc.name, func(t *testing.T) {
			value, text := sc.run(t, withPool)
			if t.Log(text); !sc.goal.holds(value) {
				t.Error("want:", sc.goal.text)
			}
		})
	}
}

func TestFigureLoads(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"Five keys", "Goal", "Pool", "Round robin over the default stack", "Round robin, plain client"}}
	for _, sc := range scenarios {
		row := []string{sc.name, sc.goal.text}
		for _, client := range []func(*service) http.RoundTripper{
			withPool,
			func(s *service) http.RoundTripper {
				return steady.New(steady.Config{Base: s, PerCall: []transport.Middleware{roundRobin(len(quotas))}})
			},
			func(s *service) http.RoundTripper { return roundRobin(len(quotas)).Wrap(s) },
		} {
			_, text := sc.run(t, client)
			row = append(row, text)
		}
		rows = append(rows, row)
	}
	figure.Table(t, "pool-loads", rows)
}

// benchmarkCall is a whole call, to a server that answers at once.
func benchmarkCall(b *testing.B, members int, c costCase) {
	p := pool.New(pool.Config{BaseURL: baseURL, Members: newService(members).members()})
	rt := p.Wrap(instant)
	if c.inStack {
		rt = steady.New(steady.Config{Base: instant, Pools: []*pool.Pool{p}})
	}
	requests := slices.Repeat([]*http.Request{kit.Request(b.Context(), http.MethodGet, itemURL, nil)}, 4096)
	for i := 0; c.affinity && i < len(requests); i++ {
		requests[i] = requests[i].WithContext(pool.WithAffinity(b.Context(), fmt.Sprint("conversation-", i)))
	}
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		resp, err := rt.RoundTrip(requests[i%len(requests)])
		if err != nil {
			b.Fatal(err)
		}
		_ = resp.Body.Close()
	}
}

type costCase struct {
	name              string
	inStack, affinity bool
}

var costCases = []costCase{{"The pool alone", false, false}, {"In the default stack", true, false}, {"In the default stack, with affinity", true, true}}

func BenchmarkCall(b *testing.B) {
	for _, c := range costCases {
		for _, members := range []int{5, 1000} {
			b.Run(fmt.Sprint(c.name, "/", members), func(b *testing.B) { benchmarkCall(b, members, c) })
		}
	}
}

func TestFigureCost(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"One call", "5 members", "1,000 members", "Ratio (goal: 3×)"}}
	for _, c := range costCases {
		fastest := [2]float64{1e9, 1e9}
		for range 3 {
			for j, members := range []int{5, 1000} {
				r := testing.Benchmark(func(b *testing.B) { benchmarkCall(b, members, c) })
				fastest[j] = min(fastest[j], float64(r.NsPerOp())/1000)
			}
		}
		rows = append(rows, []string{c.name, fmt.Sprintf("%.1f µs", fastest[0]), fmt.Sprintf("%.1f µs", fastest[1]), fmt.Sprintf("%.1f×", fastest[1]/fastest[0])})
	}
	figure.Table(t, "pool-cost", rows)
}
