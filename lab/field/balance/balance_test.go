package balance

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/loadsim"
	"github.com/steady/steady/lab/field/internal/program"
	"github.com/steady/steady/lab/field/internal/realtime"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/transport"
)

const (
	latency  = 100 * time.Millisecond
	deadline = 5 * time.Second
	quotaSum = 40
)

var quotas = []float64{2, 4, 8, 10, 16}

// fleet is five servers, and the requests that they have had and served.
type fleet struct {
	hosts   []string
	toFirst atomic.Int64
	served  atomic.Int64 // within the span of the load
	first   sync.Once
	began   time.Time
}

// A fault answers in place of the first server, or reports false.
type fault func(w http.ResponseWriter, r *http.Request, age time.Duration) bool

type scenario struct {
	name      string
	rate      float64
	span      time.Duration
	hasQuotas bool
	fault     fault
}

func sleep(r *http.Request, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-r.Context().Done():
	}
	return true
}

var (
	revoked = scenario{"One revoked", 30, 10 * time.Second, false, func(w http.ResponseWriter, _ *http.Request, _ time.Duration) bool {
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}}
	scenarios = []scenario{
		{"All healthy", 30, 10 * time.Second, false, nil},
		{"Unequal quotas, load at 60% of their sum", 0.6 * quotaSum, 40 * time.Second, true, nil},
		{"The same at twice their sum", 2 * quotaSum, 40 * time.Second, true, nil},
		{"One 20× slower", 30, 10 * time.Second, false, func(_ http.ResponseWriter, r *http.Request, _ time.Duration) bool { return sleep(r, 20*latency) }},
		{"One hung", 30, 10 * time.Second, false, func(_ http.ResponseWriter, r *http.Request, _ time.Duration) bool { return sleep(r, 2*deadline) }},
		{"One says to wait 10 s", 30, 10 * time.Second, false, func(w http.ResponseWriter, _ *http.Request, age time.Duration) bool {
			if age < 10*time.Second {
				w.Header().Set("Retry-After", strconv.Itoa(10-int(age.Seconds())))
				w.WriteHeader(http.StatusTooManyRequests)
			}
			return age < 10*time.Second
		}},
		revoked,
	}
)

func (sc scenario) start(t *testing.T) *fleet {
	f := new(fleet)
	for i, perSecond := range quotas {
		var mu sync.Mutex
		tokens := bucket.New(perSecond, perSecond)
		admit := func() bool {
			mu.Lock()
			defer mu.Unlock()
			now := time.Now()
			if sc.hasQuotas && tokens.Wait(now, 1) > 0 {
				return false
			}
			if tokens.Add(now, -1); f.age() < sc.span {
				f.served.Add(1)
			}
			return true
		}
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if i == 0 {
				f.toFirst.Add(1)
			}
			switch {
			case i == 0 && sc.fault != nil && sc.fault(w, r, f.age()):
			case admit():
				sleep(r, latency)
			default:
				w.WriteHeader(http.StatusTooManyRequests)
			}
		}))
		t.Cleanup(server.Close)
		f.hosts = append(f.hosts, server.Listener.Addr().String())
	}
	return f
}

// age is the time since the fleet's first request.
func (f *fleet) age() time.Duration {
	f.first.Do(func() { f.began = time.Now() })
	return time.Since(f.began)
}

// A balancer returns a transport that takes requests for api.test to the fleet.
type balancer func(*testing.T, *fleet) http.RoundTripper

func withPool(_ *testing.T, f *fleet) http.RoundTripper {
	var members []pool.Member
	for _, host := range f.hosts {
		members = append(members, pool.Member{BaseURL: "http://" + host, Header: http.Header{"X-Api-Key": {host}}})
	}
	return steady.New(steady.Config{Pools: []*pool.Pool{pool.New(pool.Config{BaseURL: "http://api.test", Members: members})}})
}

// withHAProxy retries on another server after all that version 2.6 can retry on, which leaves out a 429.
func withHAProxy(t *testing.T, f *fleet) http.RoundTripper {
	directives := "balance leastconn\nretries 3\noption redispatch 1\nretry-on all-retryable-errors 401\nhttp-reuse always\n"
	for i, host := range f.hosts {
		directives += fmt.Sprintf("server s%d %s\n", i, host)
	}
	proxy, err := url.Parse(program.StartHAProxy(t, directives))
	if err != nil {
		t.Fatal(err)
	}
	return inTurn(proxy.Host)
}

func withRoundRobin(_ *testing.T, f *fleet) http.RoundTripper { return inTurn(f.hosts...) }

func inTurn(hosts ...string) http.RoundTripper {
	var turn atomic.Int64
	base := transport.NewBase()
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Host = hosts[int(turn.Add(1))%len(hosts)]
		return base.RoundTrip(req)
	})
}

type outcome struct {
	loadsim.Result
	*fleet
}

// run offers the same load to each balancer at the same time, each with a fleet of its own.
func (sc scenario) run(t *testing.T, balancers ...balancer) []outcome {
	outcomes, clients := make([]outcome, len(balancers)), make([]http.RoundTripper, len(balancers))
	for i, balance := range balancers {
		outcomes[i].fleet = sc.start(t)
		clients[i] = balance(t, outcomes[i].fleet)
	}
	var loads sync.WaitGroup
	for i, client := range clients {
		loads.Go(func() {
			outcomes[i].Result = loadsim.Offer(client, loadsim.Load{Rate: sc.rate, Length: sc.span, Deadline: deadline})[0]
		})
	}
	loads.Wait()
	return outcomes
}

func TestAPoolLeavesARevokedMemberThatHAProxyKeepsTrying(t *testing.T) {
	sc := revoked
	sc.span = 4 * time.Second
	realtime.Check(t, func() error {
		got := sc.run(t, withPool, withHAProxy)
		ours, haproxy := got[0], got[1]
		t.Logf("the pool tried it %d times in %d calls, and HAProxy %d times in %d", ours.toFirst.Load(), ours.Calls, haproxy.toFirst.Load(), haproxy.Calls)
		if ours.Good != ours.Calls || haproxy.Good == 0 || ours.toFirst.Load() >= haproxy.toFirst.Load() {
			return fmt.Errorf("%d and %d calls succeeded", ours.Good, haproxy.Good)
		}
		return nil
	})
}

func (sc scenario) describe(o outcome) string {
	failed := fmt.Sprintf("%.1f%% failed", 100-100*o.Share())
	switch {
	case sc.rate > quotaSum:
		return fmt.Sprintf("%.0f%% used", 100*float64(o.served.Load())/(quotaSum*(sc.span.Seconds()+1))) // the buckets begin full
	case sc.hasQuotas:
		return fmt.Sprintf("median %d ms, %s", o.Quantile(0.5).Milliseconds(), failed)
	case sc.name == revoked.name:
		return fmt.Sprintf("%s, tries: %d", failed, o.toFirst.Load())
	}
	return fmt.Sprintf("p95 %d ms, %s", o.Quantile(0.95).Milliseconds(), failed)
}

func TestFigureBalancers(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"Five servers", "Pool", "HAProxy `leastconn`", "Round robin"}}
	for _, sc := range scenarios {
		row := []string{sc.name}
		for _, o := range sc.run(t, withPool, withHAProxy, withRoundRobin) {
			row = append(row, sc.describe(o))
		}
		rows = append(rows, row)
	}
	figure.Table(t, "pool-sockets", rows)
}
