package queue

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// shelf is a Source that holds what a test puts on it.
type shelf struct {
	units    float64
	perUnit  time.Duration // the certain wait for each unit ahead
	forecast Forecast
}

func (s *shelf) Take(_ time.Time, cost float64, _ bool) time.Duration {
	if cost > s.units {
		return UntilWoken
	}
	s.units -= cost
	return 0
}

func (s *shelf) Forecast(_ time.Time, ahead, cost float64) Forecast {
	f := s.forecast
	f.Certain += time.Duration(ahead+cost) * s.perUnit
	return f
}

type fixture struct {
	Queue
	shelf
}

func newFixture(limits Limits) *fixture {
	f := new(fixture)
	limits.Layer = "test"
	f.Source, f.Limits, f.Key = &f.shelf, &limits, "key"
	return f
}

func (f *fixture) put(units float64) {
	f.Lock()
	f.units += units
	f.Wake()
	f.Unlock()
	synctest.Wait()
}

func request(ctx context.Context) *http.Request {
	return layer.TrackWaits(httptest.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/", nil))
}

type call struct {
	Admission
	err  error
	done atomic.Bool
}

func (c *call) admitted() bool { return c.done.Load() && c.err == nil }

func (c *call) failedWith(want error) bool { return c.done.Load() && errors.Is(c.err, want) }

func start(admit func() (Admission, error)) *call {
	c := new(call)
	go func() {
		c.Admission, c.err = admit()
		c.done.Store(true)
	}()
	synctest.Wait()
	return c
}

func (f *fixture) join(ctx context.Context, cost float64) *call {
	return start(func() (Admission, error) { return f.Admit(request(ctx), cost, nil) })
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(Limits{}), t.Context()
		contexts := []context.Context{
			0: layer.WithStanding(WithPriority(ctx, -128), layer.Probe),
			1: WithPriority(ctx, 1),
			2: layer.WithStanding(ctx, layer.Again),
			3: ctx,
			4: ctx,
			5: layer.WithStanding(WithPriority(ctx, -1), layer.Again),
		}
		calls := make([]*call, len(contexts))
		for _, i := range []int{5, 3, 2, 4, 1, 0} {
			calls[i] = f.join(contexts[i], 1)
		}
		for i, c := range calls {
			if f.put(1); !c.admitted() {
				t.Fatalf("unit %d went to another call", i)
			}
		}
	})
}

func TestSmallCallsDoNotOvertakeALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(Limits{})
		ctx, cancel := context.WithCancel(t.Context())
		large := f.join(ctx, 5)
		f.put(4)
		small, urgent := f.join(t.Context(), 1), f.join(WithPriority(t.Context(), 1), 1)
		if small.done.Load() || !urgent.admitted() {
			t.Fatal("only a higher priority may overtake")
		}
		cancel()
		synctest.Wait()
		if !large.failedWith(context.Canceled) || !small.admitted() || f.units != 2 {
			t.Errorf("after the head left: %v, %v, %v units", large.err, small.err, f.units)
		}
	})
}

func TestRefusals(t *testing.T) {
	const ms = time.Millisecond
	for _, tt := range []struct {
		name              string
		maxWait, deadline time.Duration
		allowance         time.Duration
		standing          layer.Standing
		forecast          Forecast
		want              error
		after, retryAfter time.Duration
	}{
		{name: "default wait", want: ErrLimited, after: 2 * time.Minute, retryAfter: 100 * ms},
		{name: "MaxWait", maxWait: 5 * ms, forecast: Forecast{Likely: time.Hour}, want: ErrLimited, after: 5 * ms, retryAfter: time.Hour},
		{name: "NoWait", maxWait: transport.NoWait, want: ErrLimited, retryAfter: 100 * ms},
		{name: "allowance outranks MaxWait", maxWait: ms, allowance: time.Hour, want: ErrLimited, after: time.Hour, retryAfter: 100 * ms},
		{name: "hedge", standing: layer.Spare, want: ErrLimited, retryAfter: 100 * ms},
		{name: "known to be late", deadline: time.Second, forecast: Forecast{Certain: time.Minute}, want: ErrLimited, retryAfter: time.Minute},
		{name: "just before the deadline", maxWait: transport.Forever, deadline: 50 * ms, want: ErrLimited, after: 49 * ms, retryAfter: 100 * ms},
		{name: "no time for the answer", deadline: 50 * ms, forecast: Forecast{Service: 20 * ms}, want: ErrLimited, after: 30 * ms, retryAfter: 100 * ms},
		{name: "grace ends", maxWait: ms, forecast: Forecast{Unknown: true}, want: ErrLimited, after: ms + time.Second, retryAfter: 100 * ms},
		{name: "never", forecast: Forecast{Never: true}, want: ErrTooLarge},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(Limits{MaxWait: tt.maxWait})
				f.forecast = tt.forecast
				var kinds []transport.EventKind
				ctx := transport.WithObservers(layer.WithStanding(t.Context(), tt.standing),
					transport.ObserverFunc(func(_ context.Context, e transport.Event) { kinds = append(kinds, e.Kind) }))
				if tt.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, tt.deadline)
					defer cancel()
				}
				if tt.allowance > 0 {
					ctx = transport.WithMaxWait(ctx, tt.allowance)
				}
				req, body := request(ctx), new(closeCounter)
				req.Body = body
				admission, err := f.Admit(req, 1, nil)

				want := transport.Refusal{Layer: "test", Key: "key", Err: tt.want, RetryAfter: tt.retryAfter}
				var got *transport.Refusal
				if !errors.As(err, &got) || *got != want || admission.Waited != tt.after {
					t.Errorf("got %v after %v, want %v after %v", err, admission.Waited, &want, tt.after)
				}
				wantKinds := []transport.EventKind{transport.EventQueued, transport.EventRefusal}
				if tt.after == 0 {
					wantKinds = wantKinds[1:]
				}
				if tt.standing == layer.Spare { // its call goes on
					wantKinds = nil
				}
				if body.closes != 1 || f.Len() != 0 || !slices.Equal(kinds, wantKinds) {
					t.Errorf("%d closes, %d waiting, events %v", body.closes, f.Len(), kinds)
				}
			})
		})
	}
}

type closeCounter struct {
	io.Reader
	closes int
}

func (c *closeCounter) Close() error { c.closes++; return nil }

func TestAnEndedCallSpendsNothing(t *testing.T) {
	f := newFixture(Limits{})
	f.units = 1
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.Admit(request(ctx), 1, nil)
	if !errors.Is(err, context.Canceled) || transport.OutcomeOf(nil, err).MayHaveRun || f.units != 1 {
		t.Errorf("got %v, %+v, and %v units left", err, transport.OutcomeOf(nil, err), f.units)
	}
}

func TestAllowanceIsSummedOverQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(Limits{})
		req := request(transport.WithMaxWait(t.Context(), 10*time.Second))
		start(func() (Admission, error) { return f.Admit(req, 1, nil) })
		pass(7 * time.Second)
		f.put(1)
		if second, err := f.Admit(req, 1, nil); !errors.Is(err, ErrLimited) || second.Waited != 3*time.Second {
			t.Errorf("got %v after %v, want a refusal after 3s", err, second.Waited)
		}
	})
}

func TestFullQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, ctx := newFixture(Limits{MaxQueue: 2}), t.Context()
		first, second := f.join(ctx, 1), f.join(ctx, 1)
		if !f.join(ctx, 1).failedWith(ErrQueueFull) || !f.join(layer.WithStanding(ctx, layer.Again), 1).failedWith(ErrQueueFull) {
			t.Fatal("a call of the same priority was not refused at once")
		}
		urgent := f.join(WithPriority(ctx, 1), 1)
		if !second.failedWith(ErrQueueFull) || first.done.Load() {
			t.Fatal("a higher priority did not take the place of the newest call")
		}
		probe := f.join(layer.WithStanding(ctx, layer.Probe), 1)
		if f.put(3); !first.admitted() || !urgent.admitted() || !probe.admitted() {
			t.Errorf("got %v, %v, %v", first.err, urgent.err, probe.err)
		}
	})
}

func TestReviewRefusesOnlyThoseWhoAreNowLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(Limits{})
		var calls []*call
		for _, seconds := range []int{9, 1, 2, 2, 3} {
			calls = append(calls, f.join(transport.WithMaxWait(t.Context(), time.Duration(seconds)*time.Second), 1))
		}
		f.Lock()
		f.perUnit = time.Second
		f.Review()
		f.Unlock()
		synctest.Wait()
		for i, late := range []bool{false, true, false, true, false} {
			if calls[i].failedWith(ErrLimited) != late {
				t.Errorf("call %d: refused is not %v", i, late)
			}
		}
	})
}

type gate struct{ refusal *transport.Refusal }

func (g *gate) Shut() *transport.Refusal { return g.refusal }

func TestAShutGateStopsAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, g := newFixture(Limits{}), new(gate)
		c := start(func() (Admission, error) { return f.Admit(request(t.Context()), 1, g) })
		f.Lock()
		g.refusal = &transport.Refusal{Err: io.ErrClosedPipe}
		f.Unlock()
		if f.put(1); !c.failedWith(io.ErrClosedPipe) || f.units != 1 {
			t.Errorf("got %v, and %v units left", c.err, f.units)
		}
	})
}

// depot is a Remote that restocks the shelf.
type depot struct {
	*fixture
	fetch func(patience time.Duration) error
}

func (d depot) Take(now time.Time, cost float64, queued bool) time.Duration {
	if d.shelf.Take(now, cost, queued) != 0 {
		return MustFetch
	}
	return 0
}

func (d depot) Fetch(patience time.Duration) error { return d.fetch(patience) }

func (d depot) join(ctx context.Context) *call {
	return start(func() (Admission, error) { return d.AdmitFrom(d, request(ctx), 1, nil) })
}

func TestOneFetchServesCallsThatWillNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, fetches := newFixture(Limits{MaxWait: transport.NoWait}), 0
		f.forecast.Unknown = true
		d := depot{f, func(patience time.Duration) error {
			if fetches++; patience != 0 {
				t.Errorf("offered to wait %v", patience)
			}
			time.Sleep(time.Millisecond)
			f.Lock()
			defer f.Unlock()
			f.units = 3
			return nil
		}}
		calls := []*call{d.join(t.Context()), d.join(t.Context()), d.join(WithPriority(t.Context(), 1))}
		pass(time.Millisecond)
		for i, c := range calls {
			if !c.admitted() {
				t.Errorf("call %d: %v", i, c.err)
			}
		}
		if fetches != 1 {
			t.Errorf("%d fetches", fetches)
		}
	})
}

func TestGraceEndsWhenTheWaitIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(Limits{})
		f.forecast.Unknown = true
		d := depot{f, func(time.Duration) error {
			time.Sleep(time.Millisecond)
			f.Lock()
			defer f.Unlock()
			f.units, f.forecast = 1, Forecast{Certain: time.Second}
			return nil
		}}
		d.join(t.Context())
		patient := f.join(t.Context(), 5)
		hasty := d.join(transport.WithMaxWait(t.Context(), 0))
		if pass(time.Millisecond); !hasty.failedWith(ErrLimited) || patient.done.Load() {
			t.Error("the call that cannot wait was not refused, or not alone")
		}
	})
}

func TestAFetchThatFailsOrPanicsLeavesTheQueueWorking(t *testing.T) {
	f := newFixture(Limits{})
	func() {
		defer func() { _ = recover() }()
		_, _ = f.AdmitFrom(depot{f, func(time.Duration) error { panic("store") }}, request(t.Context()), 1, nil)
	}()
	_, err := f.AdmitFrom(depot{f, func(time.Duration) error { return io.ErrClosedPipe }}, request(t.Context()), 1, nil)
	if !errors.Is(err, io.ErrClosedPipe) || f.Len() != 0 {
		t.Errorf("got %v, with %d waiting", err, f.Len())
	}
}

// A lost wake-up would leave a call waiting for ever, which synctest reports as a deadlock or a refusal.
func TestRandomTrafficLosesNoUnitAndNoWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 2000
		f, random := newFixture(Limits{MaxQueue: 200, MaxWait: time.Hour}), rand.New(rand.NewPCG(1, 2))
		var (
			wg    sync.WaitGroup
			spent atomic.Int64
		)
		for range calls {
			ctx, cancel := context.WithCancel(WithPriority(t.Context(), int8(random.IntN(5)-2)))
			if random.IntN(3) == 0 {
				time.AfterFunc(time.Duration(random.IntN(50))*time.Millisecond, cancel)
			}
			cost := 1 + random.Int64N(3)
			wg.Go(func() {
				defer cancel()
				if _, err := f.Admit(request(ctx), float64(cost), nil); err == nil {
					spent.Add(cost)
				} else if errors.Is(err, ErrLimited) {
					t.Error("a waiter was never woken")
				}
			})
			time.Sleep(time.Duration(random.IntN(2)) * time.Millisecond)
			f.put(1)
		}
		f.put(calls)
		wg.Wait()
		if got := float64(spent.Load()) + f.units; got != 2*calls || f.Len() != 0 || f.Cost() != 0 {
			t.Errorf("%v units accounted for; %d calls of cost %v wait", got, f.Len(), f.Cost())
		}
	})
}

// A timeout layer ends a context with a cause that matches DeadlineExceeded, and sets no deadline.
func TestAContextThatEndsBeforeItsDeadlineEndsTheWait(t *testing.T) {
	for _, cause := range []error{context.Canceled, io.EOF, &transport.TimeoutError{Limit: "attempt"}} {
		for _, timed := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				if timed {
					var stop context.CancelFunc
					ctx, stop = context.WithTimeout(ctx, time.Hour)
					defer stop()
				}
				c := newFixture(Limits{}).join(ctx, 1)
				cancel(cause)
				if pass(0); !c.failedWith(cause) {
					t.Errorf("cause %v, with a deadline: %v: got %v", cause, timed, c.err)
				}
			})
		}
	}
}
