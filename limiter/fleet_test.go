package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/limitertest"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

const storeTimeout = 200 * time.Millisecond

var errStoreTimeout = errors.New("no reply")

// distantStore is a store that is some way off, can hang, and counts its round trips.
type distantStore struct {
	limiter.Store
	latency       time.Duration
	replicas      int
	hung          atomic.Bool
	takes, pauses atomic.Int64
}

func newDistantStore(latency time.Duration) *distantStore {
	return &distantStore{Store: limitertest.NewMemory(), latency: latency}
}

func (s *distantStore) Take(ctx context.Context, claim limiter.Claim) (limiter.Grant, error) {
	s.takes.Add(1)
	if s.hung.Load() {
		select {
		case <-ctx.Done():
			return limiter.Grant{}, ctx.Err()
		case <-time.After(storeTimeout):
			return limiter.Grant{}, errStoreTimeout
		}
	}
	time.Sleep(s.latency / 2)
	defer time.Sleep(s.latency / 2)
	grant, err := s.Store.Take(ctx, claim)
	grant.Replicas = s.replicas
	return grant, err
}

func (s *distantStore) Pause(ctx context.Context, caller string, d time.Duration) error {
	s.pauses.Add(1)
	return s.Store.Pause(ctx, caller, d)
}

// storeEvents notes what a limiter says of its store and of pauses.
type storeEvents struct {
	mu    sync.Mutex
	lines []string
}

func (s *storeEvents) Observe(_ context.Context, e transport.Event) {
	if e.Kind != transport.EventQueued && e.Kind != transport.EventRefusal {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.lines = append(s.lines, strings.TrimSpace(string(e.Kind)+" "+e.Reason))
	}
}

func (s *storeEvents) expect(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.lines, want) {
		t.Errorf("events %q, want %q", s.lines, want)
	}
}

func watchStore(t *testing.T) (context.Context, *storeEvents) {
	events := new(storeEvents)
	return transport.WithObservers(t.Context(), events), events
}

func TestAFleetKeepsOneRate(t *testing.T) {
	for _, latency := range []time.Duration{200 * time.Microsecond, 2 * time.Millisecond, 20 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			const rate, burst = 1000, 100
			store, server := newDistantStore(latency), new(ledger)
			var fleet []http.RoundTripper
			for range 4 {
				fleet = append(fleet, limiter.New(limiter.Config{Rate: rate, Burst: burst, Cost: costHeader, Store: store}).Wrap(server))
			}
			press(t, 10*time.Second, fleet...)
			worst, total := server.worstExcess(rate)
			if total > 10*rate+burst || total < 0.95*10*rate || worst > burst+rate*(latency.Seconds()+0.01) {
				t.Errorf("latency %v: spent %v in all, and at worst %v beyond the rate", latency, total, worst)
			}
		})
	}
}

func TestALargeCallIsNotStarvedByOtherReplicas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limiter.Config{Rate: 10, Cost: costHeader, Store: limitertest.NewMemory()}
		small := takeOffMany(100, limiter.New(cfg).Wrap(answersAtOnce), apiRequest(t.Context()))
		takeOff(limiter.New(cfg).Wrap(answersAtOnce), apiRequest(t.Context(), "Cost", "10")).expect(t, nil, 1100*time.Millisecond)
		small[99].expect(t, nil, 10*time.Second)
	})
}

func TestRoundTripsToTheStore(t *testing.T) {
	for name, tt := range map[string]struct {
		cfg             limiter.Config
		sent, mostTrips int64
	}{
		"within the burst, one batch":  {limiter.Config{Rate: 1000}, 1000, 2},
		"without waiting, one batch":   {limiter.Config{Rate: 1000, MaxWait: transport.NoWait}, 1000, 2},
		"queued, one for each call":    {limiter.Config{Rate: 20}, 1000, 1000},
		"refused without asking again": {limiter.Config{Rate: 10, MaxWait: transport.NoWait}, 10, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			store, sent := newDistantStore(time.Millisecond), int64(0)
			tt.cfg.Store = store
			for _, f := range takeOffMany(1000, limiter.New(tt.cfg).Wrap(answersAtOnce), apiRequest(t.Context())) {
				if <-f.done; f.err == nil {
					sent++
				} else if tt.cfg.MaxWait == transport.NoWait && f.took > 2*time.Millisecond {
					t.Fatalf("%s: refused after %v", name, f.took)
				}
			}
			if sent != tt.sent || store.takes.Load() > tt.mostTrips {
				t.Errorf("%s: %d calls for %d round trips", name, sent, store.takes.Load())
			}
		})
	}
}

func TestWhatIsReadAheadIsSmallAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls, burst = 1000, 1e6
		store := newDistantStore(0)
		l := limiter.New(limiter.Config{Rate: burst, Store: store})
		rt := l.Wrap(answersAtOnce)
		takeOffMany(calls, rt, apiRequest(t.Context()))
		trips, taken := store.takes.Load(), burst-l.Snapshot()[0].Remaining
		if trips > calls/20 || taken <= calls || taken > 1.25*calls {
			t.Errorf("%d round trips took %v units", trips, taken)
		}
		time.Sleep(11 * time.Millisecond)
		takeOff(rt, apiRequest(t.Context()))
		if store.takes.Load() != trips+1 || l.Snapshot()[0].Remaining != burst-1 {
			t.Errorf("after a rest, a call did not fetch just its own unit: %+v", l.Snapshot())
		}
	})
}

// answersAsTold gives the status and Retry-After that the request names.
var answersAsTold = transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Retry-After": req.Header["Retry-After"]}, Body: http.NoBody}
	_, _ = fmt.Sscan(req.Header.Get("Status"), &resp.StatusCode)
	return resp, nil
})

func TestWhichAnswersPauseTheFleet(t *testing.T) {
	for _, tt := range []struct {
		status, retryAfter string
		want               time.Duration
	}{
		{"429", "7", 7 * time.Second},
		{"503", "7", 7 * time.Second},
		{"429", "99999999999999", time.Minute},
		{"429", "-7", 0},
		{"429", "", 0},
		{"500", "7", 0},
		{"200", "7", 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg := limiter.Config{Rate: 100, Store: limitertest.NewMemory()}
			takeOff(limiter.New(cfg).Wrap(answersAsTold), apiRequest(t.Context(), "Status", tt.status, "Retry-After", tt.retryAfter))
			takeOff(limiter.New(cfg).Wrap(answersAsTold), apiRequest(t.Context())).expect(t, nil, tt.want)
		})
	}
}

func TestAPauseHoldsBackOnlyItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newDistantStore(time.Millisecond)
		cfg := limiter.Config{Rate: 100, Store: store}
		told := limiter.New(cfg).Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(10 * time.Millisecond) // so that all the calls are sent before the first answer
			return answersAsTold(req)
		}))
		for _, f := range takeOffMany(20, told, apiRequest(t.Context(), "Authorization", "secret-a", "Status", "429", "Retry-After", "5")) {
			<-f.done
		}
		if store.pauses.Load() != 1 {
			t.Errorf("the store was told %d times", store.pauses.Load())
		}
		time.Sleep(time.Second)

		// The second call fetches for all that follow, so the first paused call finds its unit in stock.
		l := limiter.New(cfg)
		rt := l.Wrap(answersAsTold)
		ctx, events := watchStore(t)
		others := takeOffMany(2, rt, apiRequest(ctx, "Authorization", "secret-b"))
		paused := takeOffMany(3, rt, apiRequest(ctx, "Authorization", "secret-a"))
		others = append(others, takeOff(rt, apiRequest(transport.WithScope(ctx, "model"), "Authorization", "secret-a")))
		time.Sleep(10 * time.Millisecond)
		if slices.ContainsFunc(others, func(f *flight) bool { return !f.ended.Load() || f.err != nil }) {
			t.Error("a call with another credential or scope was held back")
		}
		states := l.Snapshot()
		if len(states) != 2 || states[1].Queued != 3 || states[1].Host != "api.test" || strings.Contains(fmt.Sprint(states), "secret") {
			t.Errorf("snapshot %+v", states)
		}
		takeOff(rt, apiRequest(transport.WithMaxWait(ctx, time.Second), "Authorization", "secret-a")).expect(t, limiter.ErrLimited, 0)
		for _, f := range paused {
			if <-f.done; f.err != nil || f.took.Round(100*time.Millisecond) != 4*time.Second {
				t.Errorf("a paused call got %v after %v", f.err, f.took)
			}
		}
		events.expect(t, "pause")
	})
}

func TestMaxWaitCoversAPauseAndTheQueueTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(limiter.Config{Rate: 1, MaxWait: 6 * time.Second, Store: limitertest.NewMemory()}).Wrap(answersAsTold)
		takeOff(rt, apiRequest(t.Context(), "Status", "429", "Retry-After", "5"))
		refused := 0
		for _, f := range takeOffMany(4, rt, apiRequest(t.Context())) {
			if <-f.done; f.took > 6*time.Second {
				t.Errorf("waited %v", f.took)
			} else if errors.Is(f.err, limiter.ErrLimited) {
				refused++
			}
		}
		if refused != 2 {
			t.Errorf("%d calls were refused, want 2", refused)
		}
	})
}

func TestOutage(t *testing.T) {
	for _, tt := range []struct {
		outage            limiter.Outage
		replicas, counted int
		want              error
		last              time.Duration // for the last of 20 calls
		rate              float64
	}{
		{outage: limiter.LocalShare, last: time.Second, rate: 10},
		{outage: limiter.LocalShare, counted: 5, last: 9 * time.Second, rate: 2},
		{outage: limiter.LocalShare, counted: 5, replicas: 2, last: 3 * time.Second, rate: 5},
		{outage: limiter.LocalShare, replicas: 20, last: 38 * time.Second, rate: 0.5}, // a share of the burst is half a call
		{outage: limiter.RefuseAll, want: limiter.ErrStoreDown, rate: 10},
		{outage: limiter.AllowAll},
	} {
		t.Run(fmt.Sprint(tt.outage, tt.rate), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newDistantStore(0)
				store.replicas = tt.counted
				l := limiter.New(limiter.Config{Rate: 10, Store: store, Outage: tt.outage, Replicas: tt.replicas})
				rt := l.Wrap(answersAtOnce)
				ctx, events := watchStore(t)
				takeOff(rt, apiRequest(ctx)).expect(t, nil, 0)
				time.Sleep(time.Second)

				store.hung.Store(true)
				takeOffMany(20, rt, apiRequest(ctx))[19].expect(t, tt.want, storeTimeout+tt.last)
				if state := l.Snapshot()[0]; store.takes.Load() != 2 || state.Source != tt.outage.String() || state.Rate != tt.rate {
					t.Errorf("%d round trips; %+v", store.takes.Load(), state)
				}
				time.Sleep(time.Minute)
				probe := takeOff(rt, apiRequest(ctx))
				takeOff(rt, apiRequest(ctx)).expect(t, tt.want, 0)
				<-probe.done
				events.expect(t, "store_down "+tt.outage.String())

				store.hung.Store(false)
				time.Sleep(time.Minute)
				takeOffMany(10, rt, apiRequest(ctx))[9].expect(t, nil, 0)
				events.expect(t, "store_down "+tt.outage.String(), "store_up")
			})
		})
	}
}

func TestAnOutageIsFoundByCallsWithShortDeadlines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newDistantStore(0)
		store.hung.Store(true)
		rt := limiter.New(limiter.Config{Rate: 100, Store: store}).Wrap(answersAtOnce)
		ctx, events := watchStore(t)
		hurried := func() *flight {
			ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			t.Cleanup(cancel)
			return takeOff(rt, apiRequest(ctx))
		}
		for range 5 {
			events.expect(t)
			hurried().expect(t, limiter.ErrLimited, 50*time.Millisecond)
		}
		hurried().expect(t, nil, 0)
		events.expect(t, "store_down local_share")
	})
}

type storeFunc func(limiter.Claim) (limiter.Grant, error)

func (f storeFunc) Take(_ context.Context, claim limiter.Claim) (limiter.Grant, error) {
	return f(claim)
}

func (storeFunc) Pause(context.Context, string, time.Duration) error { return nil }

func TestABadRecordStopsOnlyItsOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.New(limiter.Config{Rate: 100, Key: transport.ByTenant, Store: storeFunc(func(claim limiter.Claim) (limiter.Grant, error) {
			if claim.Key == "bad" {
				return limiter.Grant{}, fmt.Errorf("%w: version 2", limiter.ErrBadRecord)
			}
			return limiter.Grant{Units: claim.Cost}, nil
		})}).Wrap(answersAtOnce)
		ctx, events := watchStore(t)
		takeOff(rt, tenantRequest(ctx, "bad")).expect(t, limiter.ErrBadRecord, 0)
		takeOff(rt, tenantRequest(ctx, "good")).expect(t, nil, 0)
		events.expect(t)
	})
}

func TestAnImpossibleGrantIsAnOutage(t *testing.T) {
	for _, grant := range []limiter.Grant{
		{}, {Level: 5}, {Units: 0.5}, {Units: 50}, {Units: -1}, {Units: math.NaN()}, {Units: 1, Level: math.NaN()}, {Units: 1, Level: math.Inf(-1)},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := storeFunc(func(limiter.Claim) (limiter.Grant, error) { return grant, nil })
			rt := limiter.New(limiter.Config{Rate: 100, Store: store, Outage: limiter.RefuseAll}).Wrap(answersAtOnce)
			takeOff(rt, apiRequest(t.Context())).expect(t, limiter.ErrStoreDown, 0)
		})
	}
}
