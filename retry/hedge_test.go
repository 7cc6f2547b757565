package retry_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/figure"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

func hedged(next http.RoundTripper) http.RoundTripper {
	return retry.NewHedge(retry.HedgeConfig{Delay: time.Second}).Wrap(next)
}

func TestTheFirstGoodAnswerWins(t *testing.T) {
	const s = time.Second
	first, second := kit.Answer(200, "first"), kit.Answer(200, "second")
	for name, c := range map[string]struct {
		first, second kit.Step
		body          string
		took          time.Duration
		attempts      int
		events        []string
	}{
		"in time":            {kit.After(s/2, first), second, "first", s / 2, 1, nil},
		"an early failure":   {busy, second, "busy", 0, 1, nil},
		"the copy is faster": {kit.After(9*s, first), kit.After(s, second), "second", 2 * s, 2, []string{"won"}},
		"the copy is slower": {kit.After(2*s, first), kit.After(9*s, second), "first", 2 * s, 2, []string{"lost"}},
		"the copy fails":     {kit.After(5*s, first), busy, "first", 5 * s, 2, []string{"lost"}},
		"the first fails":    {kit.After(2*s, busy), kit.After(3*s, second), "second", 4 * s, 2, []string{"won"}},
		"both fail":          {kit.After(2*s, kit.Lost(io.EOF)), busy, "busy", 2 * s, 2, []string{"lost"}},
		"the copy's refused": {kit.After(2*s, busy), refuse, "busy", 2 * s, 1, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				events := new(kit.Events)
				r := kit.Get(transport.WithObservers(t.Context(), events), hedged(kit.Play(c.first, c.second)), url)
				if got := events.Reasons(transport.EventHedge); r.Body != c.body || r.Took != c.took || r.Attempts != c.attempts || !slices.Equal(got, c.events) {
					t.Errorf("got %+v and events %q, want %+v", r, got, c)
				}
			})
		})
	}
}

type closeCounter struct {
	io.Reader
	closed *atomic.Int32
}

func (c closeCounter) Close() error { c.closed.Add(1); return nil }

func TestTheLoserIsClosedAndTheWinnerLivesUntilItsBodyEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var closed atomic.Int32
		answer := func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: closeCounter{strings.NewReader("ok"), &closed}, Request: req}, nil
		}
		onCancel := func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return answer(req)
		}
		resp, err := hedged(kit.Play(onCancel, answer)).RoundTrip(kit.Request(t.Context(), "GET", url, nil))
		if err != nil || closed.Load() != 1 || resp.Request.Context().Err() != nil {
			t.Fatalf("error %v, %d bodies closed; want the loser's alone, and a live winner", err, closed.Load())
		}
		_ = resp.Body.Close()
		if resp.Request.Context().Err() == nil {
			t.Error("the winner's context outlived its body")
		}
	})
}

func TestACopyThatFailedHoldsNoSlotAndStaysReadable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 2, MaxWait: transport.NoWait})
		rt := hedged(slots.Wrap(kit.Play(kit.After(time.Minute, kit.Lost(io.EOF)), kit.Answer(500, "broken"), ok)))
		var wg sync.WaitGroup
		wg.Go(func() { kit.Get(t.Context(), rt, url).Want(t, 500, "broken") })
		defer wg.Wait()
		time.Sleep(10 * time.Second)
		kit.Get(t.Context(), rt, url).Want(t, 200, "ok")
	})
}

func TestWhatIsHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		anywhere := transport.WithRepeatable(ctx, transport.RepeatAnywhere)
		for name, c := range map[string]struct {
			req  *http.Request
			sent int
		}{
			"a vouched write":       {post(anywhere), 2},
			"a write":               {post(ctx), 1},
			"a keyed write":         {keyed(ctx), 1},
			"a vouched keyed write": {keyed(anywhere), 1},
			"a PUT":                 {kit.Request(ctx, "PUT", url, strings.NewReader("order")), 1},
			"a streamed body":       {kit.Request(anywhere, "POST", url, oneShot{strings.NewReader("order")}), 1},
			"an upgrade":            {kit.Request(ctx, "GET", url, strings.NewReader("order"), "Upgrade", "websocket"), 1},
		} {
			server := kit.Play(kit.After(5*time.Second, ok))
			kit.Do(hedged(server), c.req).Want(t, 200, "ok")
			if a := server.Arrivals(); len(a) != c.sent || a[0].Body != "order" || a[len(a)-1].Body != "order" {
				t.Errorf("%s: arrivals %v, want %d whole ones", name, a, c.sent)
			}
		}
	})
}

func TestHedgesHaveABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(kit.After(2*time.Second, ok))
		rt := hedged(server)
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() { kit.Get(t.Context(), rt, url) })
		}
		wg.Wait()
		if hedges := server.Sent() - 1000; hedges < 90 || hedges > 110 {
			t.Errorf("%d hedges, want a tenth of the calls and at most the floor more", hedges)
		}
	})
}

func TestHedgesStopWhileCallsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, events := kit.Play(kit.After(time.Minute, ok)), new(kit.Events)
		rt := hedged(limiter.New(limiter.Config{Rate: 0.5, Burst: 1}).Wrap(server))
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { kit.Get(transport.WithObservers(t.Context(), events), rt, url).Want(t, 200, "ok") })
		}
		wg.Wait()
		if noise := len(events.Of(transport.EventHedge)) + len(events.Of(transport.EventRefusal)); server.Sent() != 10 || noise != 0 {
			t.Errorf("%d requests and %d events of hedges or refusals, want 10 and none", server.Sent(), noise)
		}
	})
}

func TestAPanicInTheCopyReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func() {
			if got := recover(); got != "boom" {
				t.Errorf("recovered %v, want boom", got)
			}
		}()
		kit.Get(t.Context(), hedged(kit.Play(kit.After(2*time.Second, ok), func(*http.Request) (*http.Response, error) { panic("boom") })), url)
	})
}

// TestFigureHedging has 2% of answers take twenty times as long as the rest.
func TestFigureHedging(t *testing.T) {
	const calls = 10_000
	run := func(seed uint64, wrap func(http.RoundTripper) http.RoundTripper) (p50, p99 time.Duration, extra float64) {
		synctest.Test(t, func(*testing.T) {
			var mu sync.Mutex
			random, took := rand.New(rand.NewPCG(seed, 0)), make([]time.Duration, calls)
			server := kit.Play(func(req *http.Request) (*http.Response, error) {
				mu.Lock()
				latency := 80*time.Millisecond + time.Duration(random.Int64N(int64(40*time.Millisecond)))
				if random.Float64() < 0.02 {
					latency *= 20
				}
				mu.Unlock()
				return kit.After(latency, ok)(req)
			})
			rt := wrap(server)
			var wg sync.WaitGroup
			for i := range calls {
				wg.Go(func() { took[i] = kit.Get(context.Background(), rt, url).Took })
				time.Sleep(10 * time.Millisecond)
			}
			wg.Wait()
			slices.Sort(took)
			p50, p99, extra = took[calls/2], took[calls*99/100], float64(server.Sent()-calls)/calls
		})
		return p50, p99, extra
	}
	rows := [][]string{{"Hedging", "p50", "p99", "More requests"}}
	row := func(name string, p50, p99 time.Duration, extra float64) {
		rows = append(rows, []string{name, p50.Round(time.Millisecond).String(), p99.Round(time.Millisecond).String(), fmt.Sprintf("%.1f%%", 100*extra)})
	}
	p50, unhedged, extra := run(1, func(next http.RoundTripper) http.RoundTripper { return next })
	row("none", p50, unhedged, extra)
	for _, c := range []struct {
		name string
		cfg  retry.HedgeConfig
	}{{"learned delay (the default)", retry.HedgeConfig{}}, {"`Delay: 200ms`", retry.HedgeConfig{Delay: 200 * time.Millisecond}}} {
		p50, p99, extra := run(1, retry.NewHedge(c.cfg).Wrap)
		if row(c.name, p50, p99, extra); p99 > unhedged/5 || extra > 0.06 {
			t.Errorf("%s: p99 %v for %.1f%% more requests; want at most %v and 6%%", c.name, p99, 100*extra, unhedged/5)
		}
	}
	figure.Table(t, "hedging", rows)
}
