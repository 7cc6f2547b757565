package limiter_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// answerTime is how long the servers of these tests take.
const answerTime = 20 * time.Millisecond

// allowance is a server's quota: a bucket that gains size units each period, or a fixed window.
type allowance struct {
	size   float64
	period time.Duration
	window bool
	opened bool          // by its first call, and not by the clock
	cost   float64       // of a call, if not 1
	skew   time.Duration // of the server's clock
	state  func(h http.Header, s standing)

	mu              sync.Mutex
	used            float64
	at              time.Time
	passed, refused int
}

// standing is an allowance just after it has decided on a call.
type standing struct {
	limit, left int
	whole       time.Duration
	clock       time.Time
}

func (q *allowance) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
	s, admitted := q.admit()
	if !admitted {
		resp.StatusCode = http.StatusTooManyRequests
	}
	resp.Header.Set("Date", s.clock.UTC().Format(http.TimeFormat))
	if q.state != nil {
		q.state(resp.Header, s)
	}
	time.Sleep(answerTime)
	return resp, nil
}

func (q *allowance) admit() (s standing, admitted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now, cost := time.Now(), max(1, q.cost)
	switch {
	case !q.window:
		q.used, q.at = max(0, q.used-q.size*now.Sub(q.at).Seconds()/q.period.Seconds()), now
	case q.opened:
		if now.Sub(q.at) >= q.period {
			q.used, q.at = 0, now
		}
	case now.Truncate(q.period).After(q.at):
		q.used, q.at = 0, now.Truncate(q.period)
	}
	if admitted = q.used+cost <= q.size; admitted {
		q.used += cost
		q.passed++
	} else {
		q.refused++
	}
	s = standing{limit: int(q.size), left: int(max(0, q.size-q.used)), whole: q.at.Add(q.period).Sub(now), clock: now.Add(q.skew)}
	if !q.window {
		s.whole = time.Duration(q.used / q.size * float64(q.period))
	}
	return s, admitted
}

func (q *allowance) resize(size float64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.size, q.used = size, min(q.used, size)
}

// counts returns the calls that passed and that were refused since it was last called.
func (q *allowance) counts() (passed, refused int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	passed, refused, q.passed, q.refused = q.passed, q.refused, 0, 0
	return passed, refused
}

func (q *allowance) expect(t *testing.T, leastPassed, mostRefused int) {
	t.Helper()
	if passed, refused := q.counts(); passed < leastPassed || refused > mostRefused {
		t.Errorf("%d passed and %d were refused, want at least %d and at most %d", passed, refused, leastPassed, mostRefused)
	}
}

func stateThree(h http.Header, pattern string, s standing, reset string) {
	h.Set(fmt.Sprintf(pattern, "Limit"), strconv.Itoa(s.limit))
	h.Set(fmt.Sprintf(pattern, "Remaining"), strconv.Itoa(s.left))
	h.Set(fmt.Sprintf(pattern, "Reset"), reset)
}

func asOpenAI(h http.Header, s standing) {
	stateThree(h, "X-Ratelimit-%s-Requests", s, s.whole.Round(time.Millisecond).String())
}

func asAnthropic(h http.Header, s standing) {
	stateThree(h, "Anthropic-Ratelimit-Requests-%s", s, s.clock.Add(s.whole).UTC().Format(time.RFC3339))
}

func asPlain(h http.Header, s standing) {
	stateThree(h, "X-Ratelimit-%s", s, fmt.Sprint(math.Ceil(s.whole.Seconds())))
}

func asGitHub(resource string) func(http.Header, standing) {
	return func(h http.Header, s standing) {
		stateThree(h, "X-Ratelimit-%s", s, fmt.Sprint(s.clock.Add(s.whole).Unix()))
		h.Set("X-Ratelimit-Resource", resource)
	}
}

// site sends each call to the server that its first segment names.
type site map[string]http.RoundTripper

func (s site) RoundTrip(req *http.Request) (*http.Response, error) {
	name, _, _ := strings.Cut(req.URL.Path[1:], "/")
	return s[name].RoundTrip(req)
}

func answers(status int, header ...string) testkit.Step {
	return testkit.After(answerTime, testkit.Answer(status, "", header...))
}

func adapt(cfg limiter.AdaptiveConfig, server http.RoundTripper) (*limiter.Adaptive, http.RoundTripper) {
	adaptive := limiter.NewAdaptive(cfg)
	return adaptive, adaptive.Wrap(server)
}

func getPath(ctx context.Context, rt http.RoundTripper, path string) testkit.Result {
	return testkit.Get(ctx, rt, "http://api.test"+path)
}

// work keeps 8 callers busy for d, and returns their longest call. Each call has a new id after path.
func work(ctx context.Context, rt http.RoundTripper, path string, d time.Duration) (longest time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(d, cancel).Stop()
	var (
		workers sync.WaitGroup
		mu      sync.Mutex
		id      atomic.Int64
	)
	for range 8 {
		workers.Go(func() {
			for ctx.Err() == nil {
				r := getPath(ctx, rt, fmt.Sprint(path, "/", id.Add(1)))
				mu.Lock()
				longest = max(longest, r.Took)
				mu.Unlock()
				if r.Err != nil && ctx.Err() == nil {
					time.Sleep(time.Second)
				}
			}
		})
	}
	workers.Wait()
	return longest
}

// offer starts a call at each interval for d, and returns how each fared.
func offer(interval, d time.Duration, call func(i int) testkit.Result) []testkit.Result {
	results := make([]testkit.Result, d/interval)
	var calls sync.WaitGroup
	for i := range results {
		calls.Go(func() { results[i] = call(i) })
		time.Sleep(interval)
	}
	calls.Wait()
	return results
}

// expectNoWait offers 100 calls a second to path for a second.
func expectNoWait(ctx context.Context, t *testing.T, rt http.RoundTripper, path string) {
	t.Helper()
	for i, r := range offer(10*time.Millisecond, time.Second, func(int) testkit.Result { return getPath(ctx, rt, path) }) {
		if r.Err != nil || r.Took != answerTime {
			t.Fatalf("call %d to %s took %v, with error %v; want no wait", i, path, r.Took, r.Err)
		}
	}
}

func soleState(t *testing.T, adaptive *limiter.Adaptive) transport.State {
	t.Helper()
	states := adaptive.Snapshot()
	if len(states) != 1 {
		t.Fatalf("the snapshot is %+v, want one state", states)
	}
	return states[0]
}
