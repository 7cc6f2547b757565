package admit

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/layer"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

// shelf is a layer whose constraint holds what a test puts on it. A request's header of the shelf's name is
// its cost there, and one with no such header does not need it.
type shelf struct {
	Layer
	queue    Queue
	units    float64
	perUnit  time.Duration // the certain wait for each unit ahead
	forecast Forecast
	fetch    func(maxWait time.Duration) error
	asked    int
}

func newShelf(name string) *shelf {
	s := new(shelf)
	s.Name, s.queue = name, Queue{Layer: &s.Layer, Key: "key"}
	s.Claim = func(c *Call) (Claim, error) {
		if cost, err := strconv.ParseFloat(c.Req.Header.Get(name), 64); err == nil {
			return shelfClaim{s, cost}, nil
		}
		return nil, nil
	}
	return s
}

type shelfClaim struct {
	*shelf
	cost float64
}

func (c shelfClaim) Needs(dst []Need) ([]Need, error) {
	return append(dst, Need{Queue: &c.queue, Constraint: c.shelf, Cost: c.cost, Priced: true}), nil
}
func (shelfClaim) Answered() bool { return false }
func (shelfClaim) End()           {}

func (s *shelf) Wait(_ time.Time, cost float64, _ bool) (time.Duration, error) {
	switch s.asked++; {
	case cost <= s.units:
		return 0, nil
	case s.fetch != nil:
		return MustFetch, nil
	}
	return UntilWoken, nil
}
func (s *shelf) Charge(_ time.Time, cost float64, _ bool) { s.units -= cost }
func (s *shelf) Refund(_ time.Time, cost float64)         { s.units += cost }
func (s *shelf) Fetch(maxWait time.Duration) error        { return s.fetch(maxWait) }

func (s *shelf) Forecast(_ time.Time, ahead, cost float64) Forecast {
	f := s.forecast
	f.Certain += time.Duration(ahead+cost) * s.perUnit
	return f
}

func (s *shelf) change(f func()) {
	s.Lock()
	defer s.Unlock()
	f()
	s.queue.Wake()
}

func (s *shelf) put(units float64) {
	s.change(func() { s.units += units })
	synctest.Wait()
}

var server = transport.RoundTripperFunc(kit.Answer(http.StatusOK, "ok"))

func chain(layers ...transport.Middleware) http.RoundTripper { return Chain(server, nil, layers) }

var foreign = transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper { return transport.RoundTripperFunc(next.RoundTrip) })

type flight struct {
	kit.Result
	done atomic.Bool
}

func (f *flight) sent() bool                 { return f.done.Load() && f.Err == nil }
func (f *flight) failedWith(want error) bool { return f.done.Load() && errors.Is(f.Err, want) }

// start returns once the call has ended or is waiting. costs are shelves' names and amounts.
func start(ctx context.Context, rt http.RoundTripper, costs ...string) *flight {
	f := new(flight)
	go func() {
		f.Result = kit.Do(rt, kit.Request(ctx, http.MethodGet, "http://api.test/", nil, costs...))
		f.done.Store(true)
	}()
	synctest.Wait()
	return f
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func withPriority(ctx context.Context, p int8) context.Context {
	return context.WithValue(ctx, callctx.PriorityKey{}, p)
}

func TestAWaiterHoldsNothingAndBlocksOnlyItsOwnKind(t *testing.T) {
	for name, between := range map[string][]transport.Middleware{"one point": nil, "a foreign layer between": {foreign}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := newShelf("A"), newShelf("B")
				rt := chain(slices.Concat([]transport.Middleware{a}, between, []transport.Middleware{b})...)
				a.put(1)
				both := start(t.Context(), rt, "A", "1", "B", "1")
				if alone := start(t.Context(), rt, "A", "1"); !alone.sent() {
					t.Fatal("the unit of A was held by a call that waits for B")
				}
				if b.put(1); both.done.Load() || b.units != 1 {
					t.Fatal("it was sent, or charged, without its unit of A")
				}
				if a.put(1); !both.sent() || a.units != 0 || b.units != 0 || a.queue.InUse() || b.queue.InUse() {
					t.Errorf("got %v, with %v and %v units left", both.Err, a.units, b.units)
				}
			})
		})
	}
}

func TestSmallCallsDoNotOvertakeALargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newShelf("A"), newShelf("B")
		rt := chain(a, b)
		ctx, cancel := context.WithCancel(t.Context())
		large := start(ctx, rt, "A", "5")
		a.put(4)
		b.put(9)
		small, urgent := start(t.Context(), rt, "A", "1"), start(withPriority(t.Context(), 1), rt, "A", "1", "B", "1")
		if small.done.Load() || !urgent.sent() {
			t.Fatal("only a higher priority may overtake")
		}
		cancel()
		if pass(0); !large.failedWith(context.Canceled) || !small.sent() || a.units != 2 {
			t.Errorf("after the first left: %v, %v, %v units", large.Err, small.Err, a.units)
		}
	})
}

// Each constraint has calls of its own waiting, which take every unit while the other has none.
func TestACallThatNeedsTwoBusyConstraintsIsNotStarved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newShelf("A"), newShelf("B")
		rt := chain(a, b)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 20 {
			start(ctx, rt, "A", "1")
			start(ctx, rt, "B", "1")
		}
		both := start(ctx, rt, "A", "1", "B", "1")
		for range 10 {
			a.put(1)
			b.put(1)
		}
		if !both.sent() {
			t.Error("it is still waiting")
		}
	})
}

func TestABottleneckThatChangesSidesDoesNotMoveEveryClass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const classes = 200
		a, b := newShelf("A"), newShelf("B")
		shared := chain(a, b)
		var flights []*flight
		for range classes {
			own := newShelf("C")
			own.put(1)
			flights = append(flights, start(t.Context(), own.Wrap(shared), "A", "1", "B", "1", "C", "1"))
		}
		a.asked = 0
		for i := range classes {
			first, second := a, b
			if i%2 == 0 {
				first, second = b, a
			}
			first.put(1)
			second.put(1)
		}
		if !flights[classes-1].sent() || a.asked > 10*classes {
			t.Errorf("A was asked %d times for %d calls", a.asked, classes)
		}
	})
}

type closeCounter struct {
	io.Reader
	closes int
}

func (c *closeCounter) Close() error { c.closes++; return nil }

func TestRefusals(t *testing.T) {
	const ms = time.Millisecond
	for _, tt := range []struct {
		name              string
		maxWait, deadline time.Duration
		allowance, takes  time.Duration
		kind              transport.AttemptKind
		forecast          Forecast
		want              error
		after, retryAfter time.Duration
	}{
		{name: "default wait", want: ErrLimited, after: 2 * time.Minute, retryAfter: 100 * ms},
		{name: "MaxWait", maxWait: 5 * ms, forecast: Forecast{Likely: time.Hour}, want: ErrLimited, after: 5 * ms, retryAfter: time.Hour},
		{name: "NoWait", maxWait: transport.NoWait, want: ErrLimited, retryAfter: 100 * ms},
		{name: "allowance outranks MaxWait", maxWait: ms, allowance: time.Hour, want: ErrLimited, after: time.Hour, retryAfter: 100 * ms},
		{name: "hedge", kind: transport.AttemptHedge, want: ErrLimited, retryAfter: 100 * ms},
		{name: "known to be late", deadline: time.Second, forecast: Forecast{Certain: time.Minute}, want: ErrLimited, retryAfter: time.Minute},
		{name: "just before the deadline", maxWait: transport.Forever, deadline: 50 * ms, want: ErrLimited, after: 49 * ms, retryAfter: 100 * ms},
		{name: "no time for the answer", deadline: 50 * ms, takes: 20 * ms, want: ErrLimited, after: 30 * ms, retryAfter: 100 * ms},
		{name: "grace ends", maxWait: ms, forecast: Forecast{Unknown: true}, want: ErrLimited, after: ms + time.Second, retryAfter: 100 * ms},
		{name: "never", forecast: Forecast{Never: true}, want: ErrTooLarge},
		{name: "the constraint's own reason", maxWait: ms, forecast: Forecast{Reason: io.EOF}, want: io.EOF, after: ms, retryAfter: 100 * ms},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShelf("A")
				s.MaxWait, s.forecast = tt.maxWait, tt.forecast
				rt := s.Wrap(transport.RoundTripperFunc(kit.After(tt.takes, kit.Answer(http.StatusOK, ""))))
				timed, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				s.put(1)
				start(timed, rt, "A", "1")
				pass(tt.takes)

				var kinds []transport.EventKind
				ctx := transport.WithObservers(layer.WithKind(t.Context(), tt.kind),
					transport.ObserverFunc(func(_ context.Context, e transport.Event) { kinds = append(kinds, e.Kind) }))
				if tt.deadline > 0 {
					ctx, cancel = context.WithTimeout(ctx, tt.deadline)
					defer cancel()
				}
				if tt.allowance > 0 {
					ctx = transport.WithMaxWait(ctx, tt.allowance)
				}
				req, body := kit.Request(ctx, http.MethodGet, "http://api.test/", nil, "A", "1"), new(closeCounter)
				req.Body = body
				r := kit.Do(rt, req)

				want := transport.Refusal{Layer: "A", Key: "key", Err: tt.want, RetryAfter: tt.retryAfter}
				var got *transport.Refusal
				if !errors.As(r.Err, &got) || *got != want || r.Took != tt.after {
					t.Errorf("got %v after %v, want %v after %v", r.Err, r.Took, &want, tt.after)
				}
				wantKinds := []transport.EventKind{transport.EventQueued, transport.EventRefusal}
				if tt.after == 0 {
					wantKinds = wantKinds[1:]
				}
				if tt.kind == transport.AttemptHedge { // its call goes on
					wantKinds = nil
				}
				if body.closes != 1 || s.queue.InUse() || !slices.Equal(kinds, wantKinds) {
					t.Errorf("%d closes, %d waiting, events %v", body.closes, s.queue.Len(), kinds)
				}
			})
		})
	}
}

func TestEachLayersMaxWaitCoversOnlyItsOwnWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		patient, hasty := newShelf("A"), newShelf("B")
		patient.MaxWait, hasty.MaxWait = transport.Forever, time.Second
		rt := chain(patient, hasty)
		hasty.put(1)
		first, second := start(t.Context(), rt, "A", "1", "B", "1"), start(t.Context(), rt, "A", "1", "B", "1")
		pass(time.Hour)
		patient.put(2)
		pass(time.Minute)
		var refusal *transport.Refusal
		if !first.sent() || !second.done.Load() || !errors.As(second.Err, &refusal) || refusal.Layer != "B" || second.Took != time.Hour+time.Second {
			t.Errorf("got %v, and %v after %v", first.Err, second.Err, second.Took)
		}
	})
}

func TestAnEndedCallSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShelf("A")
		s.put(1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if f := start(ctx, chain(s), "A", "1"); !f.failedWith(context.Canceled) || f.MayHaveRun || s.units != 1 {
			t.Errorf("got %+v, and %v units left", f.Result, s.units)
		}
	})
}

func TestAllowanceIsSummedOverPoints(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newShelf("A"), newShelf("B")
		f := start(transport.WithMaxWait(t.Context(), 10*time.Second), chain(a, foreign, b), "A", "1", "B", "1")
		pass(7 * time.Second)
		a.put(1)
		if pass(time.Minute); !f.failedWith(ErrLimited) || f.Took != 10*time.Second || a.units != 1 {
			t.Errorf("got %v after %v, with %v units of A left", f.Err, f.Took, a.units)
		}
	})
}

func TestALayerBetweenMayLeaveWithoutWaitingForItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newShelf("A"), newShelf("B")
		var inner *flight
		detach := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
			return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				inner = start(req.Context(), next, "B", "1")
				return server(req)
			})
		})
		a.put(1)
		kit.Do(chain(a, detach, b), kit.Request(t.Context(), http.MethodGet, "http://api.test/", nil, "A", "1")).Want(t, http.StatusOK, "ok")
		if b.put(1); !inner.sent() || a.queue.InUse() {
			t.Errorf("got %v", inner.Err)
		}
	})
}

func TestFullQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newShelf("A"), t.Context()
		s.MaxQueue = 3
		rt := chain(s)
		join := func(ctx context.Context) *flight { return start(ctx, rt, "A", "1") }
		first, second, third := join(ctx), join(ctx), join(ctx)
		if !join(ctx).failedWith(ErrQueueFull) {
			t.Fatal("a call like the others was not refused at once")
		}
		quiet := join(transport.WithTenant(ctx, "quiet"))
		if !third.failedWith(ErrQueueFull) || second.done.Load() {
			t.Fatal("a quiet tenant did not take the place of the noisy one's newest call")
		}
		urgent := join(withPriority(ctx, 1))
		if !second.failedWith(ErrQueueFull) || !join(withPriority(ctx, -1)).failedWith(ErrQueueFull) {
			t.Fatal("priority did not decide who stays")
		}
		if s.put(3); !first.sent() || !urgent.sent() || !quiet.sent() {
			t.Errorf("got %v, %v, %v", first.Err, urgent.Err, quiet.Err)
		}
	})
}

func TestWhenABacklogIsSureToBeTooLongTheStaleCallHearsAtOnce(t *testing.T) {
	for _, byArrival := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := newShelf("A")
			s.MaxWait, s.perUnit, s.ArrivalOrder = 10*time.Second, 4*time.Second, byArrival
			rt := chain(s)
			stale, kept := start(t.Context(), rt, "A", "1"), start(t.Context(), rt, "A", "1")
			pass(2 * time.Second)
			newcomer := start(t.Context(), rt, "A", "1")
			if stale.failedWith(ErrLimited) == byArrival || newcomer.failedWith(ErrLimited) != byArrival || kept.done.Load() {
				t.Errorf("by arrival %v: the stale call got %v, and the newcomer %v", byArrival, stale.Err, newcomer.Err)
			}
			s.put(2)
		})
	}
}

func TestReviewRefusesOnlyThoseWhoAreNowLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShelf("A")
		rt := chain(s)
		var flights []*flight
		for _, seconds := range []int{9, 1, 2, 2, 3} {
			flights = append(flights, start(transport.WithMaxWait(t.Context(), time.Duration(seconds)*time.Second), rt, "A", "1"))
		}
		s.change(func() {
			s.perUnit = time.Second
			s.queue.Review()
		})
		synctest.Wait()
		for i, late := range []bool{false, true, false, true, false} {
			if flights[i].failedWith(ErrLimited) != late {
				t.Errorf("call %d: refused is not %v", i, late)
			}
		}
	})
}

func TestOneFetchServesCallsThatWillNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, fetches := newShelf("A"), 0
		s.MaxWait, s.forecast.Unknown = transport.NoWait, true
		s.fetch = func(maxWait time.Duration) error {
			if fetches++; maxWait != 0 {
				t.Errorf("offered to wait %v", maxWait)
			}
			time.Sleep(time.Millisecond)
			s.change(func() { s.units, s.forecast = 3, Forecast{Certain: time.Second} })
			return nil
		}
		rt := chain(s)
		flights := []*flight{start(t.Context(), rt, "A", "1"), start(t.Context(), rt, "A", "1"), start(withPriority(t.Context(), 1), rt, "A", "1")}
		surplus := start(t.Context(), rt, "A", "1")
		pass(time.Millisecond)
		for i, f := range flights {
			if !f.sent() {
				t.Errorf("call %d: %v", i, f.Err)
			}
		}
		if fetches != 1 || !surplus.failedWith(ErrLimited) {
			t.Errorf("%d fetches; the call for which there was no unit got %v", fetches, surplus.Err)
		}
	})
}

func TestAFetchThatFailsOrPanicsLeavesTheQueueWorking(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShelf("A")
		rt := chain(s)
		s.fetch = func(time.Duration) error { panic("store") }
		func() {
			defer func() { _ = recover() }()
			kit.Do(rt, kit.Request(t.Context(), http.MethodGet, "http://api.test/", nil, "A", "1"))
		}()
		s.fetch = func(time.Duration) error { return io.ErrClosedPipe }
		if f := start(t.Context(), rt, "A", "1"); !f.failedWith(io.ErrClosedPipe) || s.queue.InUse() {
			t.Errorf("got %v, with %d waiting", f.Err, s.queue.Len())
		}
	})
}

// A lost wake-up would leave a call waiting until it is refused.
func TestRandomTrafficLosesNoUnitAndNoWaiter(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			const calls = 1000
			shelves, random := []*shelf{newShelf("A"), newShelf("B"), newShelf("C")}, rand.New(rand.NewPCG(seed, 2))
			var layers []transport.Middleware
			for i, s := range shelves {
				s.MaxQueue, s.MaxWait = 100, time.Hour
				if layers = append(layers, s); seed>>i&1 == 1 {
					layers = append(layers, foreign)
				}
			}
			var (
				rt    = chain(layers...)
				wg    sync.WaitGroup
				spent [3]atomic.Int64
			)
			for range calls {
				ctx, cancel := context.WithCancel(transport.WithTenant(withPriority(t.Context(), int8(random.IntN(3))), strconv.Itoa(random.IntN(4))))
				if random.IntN(3) == 0 {
					time.AfterFunc(time.Duration(random.IntN(50))*time.Millisecond+time.Microsecond, cancel)
				}
				req, costs := kit.Request(ctx, http.MethodGet, "http://api.test/", nil), [3]int64{}
				for i, s := range shelves {
					if costs[i] = random.Int64N(4); costs[i] > 0 {
						req.Header.Set(s.Name, strconv.FormatInt(costs[i], 10))
					}
				}
				wg.Go(func() {
					defer cancel()
					if err := kit.Do(rt, req).Err; errors.Is(err, ErrLimited) {
						t.Error("a waiter was never woken")
					} else if err == nil {
						for i := range costs {
							spent[i].Add(costs[i])
						}
					}
				})
				pass(time.Duration(random.IntN(2)) * time.Millisecond)
				for _, s := range shelves {
					s.put(1)
				}
			}
			for _, s := range shelves {
				s.put(3 * calls)
			}
			wg.Wait()
			for i, s := range shelves {
				if got := float64(spent[i].Load()) + s.units; got != 4*calls || s.queue.InUse() {
					t.Errorf("seed %d: %v units of %s accounted for; %d calls wait", seed, got, s.Name, s.queue.Len())
				}
			}
		})
	}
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
				f := start(ctx, chain(newShelf("A")), "A", "1")
				cancel(cause)
				if pass(0); !f.failedWith(cause) {
					t.Errorf("cause %v, with a deadline: %v: got %v", cause, timed, f.Err)
				}
			})
		}
	}
}
