package steady_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/loadsim"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// No answer ends for 27 s, so nothing yet says that a call which waits for 3 s is lost.
func TestCallsOfUnknownLengthDoNotSpendTheirTimeWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := (&loadsim.Server{Work: 10 * ms, Stream: 27 * sec}).Start()
		stack := steady.New(steady.Config{Base: server, Limiter: &limiter.Config{Rate: 10}})
		if got := loadsim.Offer(stack, loadsim.Load{Rate: 20, Length: 30 * sec, Deadline: 30 * sec})[0]; got.Good < 280 {
			t.Errorf("%d of a possible 330 calls finished", got.Good)
		}
	})
}

// Neither the quick calls, nor a stream that times out for having waited, show how long a stream takes.
func TestOnlyALikeCallThatFinishesShowsHowLongOneTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		streams, quick := (&loadsim.Server{Work: 10 * ms, Stream: 9 * sec}).Start(), (&loadsim.Server{Work: 10 * ms}).Start()
		stack := steady.New(steady.Config{Limiter: &limiter.Config{Rate: 10, Burst: 1}, Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/items/quick" {
				return quick.RoundTrip(req)
			}
			return streams.RoundTrip(req)
		})})
		loadsim.Offer(stack, loadsim.Load{Rate: 5, Length: 2 * sec, Deadline: 2 * sec, Path: "/items/quick"})
		if got := loadsim.Offer(stack, loadsim.Load{Rate: 30, Length: 9 * sec, Deadline: 10 * sec})[0]; got.Good < 85 {
			t.Errorf("%d of a possible 100 calls finished", got.Good)
		}
	})
}

// No limit applies until the refusal, so the calls before it must have been timed even so.
func TestARetryThatCouldNotFinishSpendsNoQuota(t *testing.T) {
	for wait, want := range map[string]int{"1": http.StatusOK, "5": http.StatusTooManyRequests} {
		synctest.Test(t, func(t *testing.T) {
			server := (&loadsim.Server{Work: 10 * ms, Stream: 7 * sec}).Start()
			var refusesNext atomic.Bool
			stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				if refusesNext.Swap(false) {
					return kit.Answer(429, "", "Retry-After", wait)(req)
				}
				return server.RoundTrip(req)
			})})
			loadsim.Offer(stack, loadsim.Load{Rate: 5, Length: 2 * sec, Deadline: 10 * sec})
			refusesNext.Store(true)
			ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
			defer cancel()
			if r := kit.Get(ctx, stack, "http://api.test/items"); r.Err != nil || r.Status != want || want != http.StatusOK && r.Took > 0 {
				t.Errorf("told to wait %s s: got %d and %v after %v, want %d", wait, r.Status, r.Err, r.Took, want)
			}
		})
	}
}

func TestARetryNeedsAsMuchTimeAsAFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := (&loadsim.Server{Work: 10 * ms, Stream: 7 * sec}).Start()
		var failsNext atomic.Bool
		stack := steady.New(steady.Config{Limiter: &limiter.Config{Rate: 0.2, Burst: 1}, Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if failsNext.Swap(false) {
				return kit.After(4*sec, kit.Answer(500, ""))(req)
			}
			return server.RoundTrip(req)
		})})
		loadsim.Offer(stack, loadsim.Load{Workers: 1, Length: time.Minute, Deadline: 10 * sec})
		failsNext.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		if r := kit.Get(ctx, stack, "http://api.test/items"); r.Err != nil || r.Status != http.StatusInternalServerError {
			t.Errorf("got %d and %v, want the 500, since no retry could finish", r.Status, r.Err)
		}
	})
}

func TestACallOfUnknownLengthIsNotStarvedByKnownOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{Base: (&loadsim.Server{Work: 10 * ms}).Start(), Limiter: &limiter.Config{Rate: 10, Burst: 1}})
		var rare sync.WaitGroup
		defer rare.Wait()
		rare.Go(func() {
			time.Sleep(10 * sec)
			ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
			defer cancel()
			if r := kit.Get(ctx, stack, "http://api.test/reports"); r.Err != nil || r.Took > 3*sec {
				t.Errorf("got %v after %v, behind a queue of 2 s", r.Err, r.Took)
			}
		})
		loadsim.Offer(stack, loadsim.Load{Workers: 20, Length: 30 * sec, Deadline: 30 * sec})
	})
}

func TestSlowNeighboursDoNotCostAQuickCallItsRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(kit.After(8*sec, kit.Answer(200, "")))
		stack := steady.New(steady.Config{Base: server})
		loadsim.Offer(stack, loadsim.Load{Workers: 1, Length: time.Minute, Deadline: 10 * sec, Path: "/exports"})
		server.Then(kit.Answer(429, "", "Retry-After", "5"), kit.Answer(200, "ok"))
		ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		kit.Get(ctx, stack, "http://api.test/items").Want(t, 200, "ok")
	})
}

func TestAnUpgradeIsNotTimed(t *testing.T) {
	conn, peer := net.Pipe()
	defer func() { _ = peer.Close() }()
	stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusSwitchingProtocols, Header: http.Header{}, Body: conn, Request: req}, nil
	})})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	resp, err := stack.RoundTrip(kit.Request(ctx, http.MethodGet, "http://api.test/socket", nil, "Upgrade", "websocket"))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.Body != conn {
		t.Errorf("the connection came back as a %T", resp.Body)
	}
}

func TestCallsThatHungDoNotEraseHowLongAnAnswerTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := (&loadsim.Server{Work: 10 * ms, Stream: 8 * sec, Slowdown: during(1.0, 1e4, 10*sec, 20*sec)}).Start()
		stack := steady.New(steady.Config{Base: server, Limiter: &limiter.Config{Rate: 10, Burst: 1}, Breaker: breaker.Config{Disabled: true}})
		loadsim.Offer(stack, loadsim.Load{Rate: 8, Length: 19 * sec, Deadline: 10 * sec})
		var calls sync.WaitGroup
		for range 50 {
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
				defer cancel()
				if r := kit.Get(ctx, stack, "http://api.test/items"); r.Err != nil && !errors.Is(r.Err, limiter.ErrLimited) {
					t.Errorf("a call was sent too late to finish: %v", r.Err)
				}
			})
		}
		calls.Wait()
	})
}
