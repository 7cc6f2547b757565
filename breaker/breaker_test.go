package breaker_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

const (
	url  = "http://provider.test/"
	rest = 1500 * time.Millisecond
)

var (
	ok   = kit.Answer(200, "ok")
	down = kit.Answer(500, "down")
	hang = kit.After(time.Hour, ok)
)

type rig struct {
	*testing.T
	*breaker.Breaker
	server *kit.Script
	rt     http.RoundTripper
}

func run(t *testing.T, cfg breaker.Config, test func(r rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := rig{T: t, Breaker: breaker.New(cfg), server: kit.Play(down)}
		r.rt = r.Wrap(r.server)
		test(r)
	})
}

func (r rig) call(times int, step kit.Step) {
	r.server.Then(step)
	for range times {
		kit.Get(r.Context(), r.rt, url)
	}
}

func (r rig) wantState(want string) {
	r.Helper()
	if got := r.Snapshot()[0].Breaker; got != want {
		r.Errorf("the breaker is %s, want %s", got, want)
	}
}

func TestWhatIsAFailure(t *testing.T) {
	within := func(d time.Duration) func(context.Context) (context.Context, context.CancelFunc) {
		return func(ctx context.Context) (context.Context, context.CancelFunc) { return context.WithTimeout(ctx, d) }
	}
	leaves := func(ctx context.Context) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(time.Second, cancel)
		return ctx, cancel
	}
	patient := within(2 * time.Hour)
	for name, c := range map[string]struct {
		step  kit.Step
		ctx   func(context.Context) (context.Context, context.CancelFunc)
		state string
	}{
		"500":               {down, patient, breaker.Open},
		"503 with a wait":   {kit.Answer(503, "", "Retry-After", "1"), patient, breaker.Open},
		"529":               {kit.Answer(529, ""), patient, breaker.Open},
		"lost reply":        {kit.Lost(io.EOF), patient, breaker.Open},
		"deadline":          {hang, within(time.Minute), breaker.Open},
		"404":               {kit.Answer(404, ""), patient, breaker.Closed},
		"429":               {kit.Answer(429, ""), patient, breaker.Closed},
		"501":               {kit.Answer(501, ""), patient, breaker.Closed},
		"cancellation":      {hang, leaves, breaker.Closed},
		"expired on entry":  {hang, within(0), breaker.Closed},
		"local refusal":     {kit.Unsent(&transport.Refusal{Err: io.EOF}), patient, breaker.Closed},
		"certificate":       {kit.Unsent(&tls.CertificateVerificationError{Err: io.EOF}), patient, breaker.Closed},
		"a caller's header": {kit.Unsent(errors.New("net/http: invalid header field value")), patient, breaker.Closed},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, breaker.Config{}, func(r rig) {
				r.call(1, ok)
				r.server.Then(c.step)
				for range 20 {
					ctx, cancel := c.ctx(r.Context())
					kit.Get(ctx, r.rt, url)
					cancel()
				}
				r.wantState(c.state)
			})
		})
	}
}

func TestATotalTimeoutIsAFailureAndNotACancellation(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: 1}, func(r rig) {
		r.rt = transport.NewTimeout(transport.TimeoutConfig{Total: time.Second}).Wrap(r.rt)
		r.call(1, hang)
		r.wantState(breaker.Open)
	})
}

func TestIsFailureReplacesTheVerdict(t *testing.T) {
	teapot := func(resp *http.Response, _ error) bool { return resp != nil && resp.StatusCode == http.StatusTeapot }
	run(t, breaker.Config{IsFailure: teapot, ConsecutiveFailures: 2, FailureRatio: breaker.Off}, func(r rig) {
		r.call(30, down)
		r.wantState(breaker.Closed)
		r.call(2, kit.Answer(418, ""))
		r.wantState(breaker.Open)
	})
}

func TestTheRatioNeedsItsMinimumAndForgets(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: breaker.Off}, func(r rig) {
		r.call(19, down)
		r.wantState(breaker.Closed)
		time.Sleep(11 * time.Second)
		r.call(30, ok)
		r.call(29, down)
		r.wantState(breaker.Closed)
		r.call(1, down)
		r.wantState(breaker.Open)
	})
}

func TestARunOpensHoweverSlowlyItComes(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: 3}, func(r rig) {
		slow := kit.After(time.Minute, down)
		r.call(2, slow)
		r.call(1, ok)
		r.call(2, slow)
		r.wantState(breaker.Closed)
		r.call(1, slow)
		r.wantState(breaker.Open)
	})
}

func TestQuickErrorsBesideSlowAnswersDoNotOpen(t *testing.T) {
	run(t, breaker.Config{}, func(r rig) {
		random := rand.New(rand.NewPCG(1, 2))
		var wg sync.WaitGroup
		for range 6000 {
			r.server.Then(kit.After(5*time.Second, ok))
			if random.Float64() < 0.15 {
				r.server.Then(down)
			}
			wg.Go(func() { kit.Get(r.Context(), r.rt, url) })
			time.Sleep(5 * time.Millisecond)
		}
		if wg.Wait(); r.server.Sent() != 6000 {
			r.Errorf("%d of 6000 calls were refused at 15%% errors", 6000-r.server.Sent())
		}
	})
}

func TestOpeningProbingAndClosing(t *testing.T) {
	run(t, breaker.Config{OpenFor: rest, Probes: 3, HoldFor: transport.NoWait}, func(r rig) {
		events := new(kit.Events)
		ctx := transport.WithObservers(r.Context(), events)
		for range 20 {
			kit.Get(ctx, r.rt, url)
		}
		time.Sleep(time.Second)
		var refusal *transport.Refusal
		if err := kit.Get(ctx, r.rt, url).Err; !errors.Is(err, breaker.ErrOpen) || !errors.As(err, &refusal) || refusal.RetryAfter != rest-time.Second {
			r.Fatalf("error %v, want ErrOpen with the rest that is left", err)
		}
		time.Sleep(refusal.RetryAfter)
		r.wantState(breaker.HalfOpen)
		kit.Get(ctx, r.rt, url).Want(r, 500, "down")
		r.wantState(breaker.Open)

		time.Sleep(rest)
		r.server.Then(kit.After(time.Second, ok))
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { kit.Get(ctx, r.rt, url) })
		}
		if wg.Wait(); r.server.Sent() != 20+1+3 {
			r.Errorf("%d requests, want 20 failures, a failed probe and 3 good ones", r.server.Sent())
		}
		if got, want := events.Reasons(transport.EventBreaker), []string{"open", "half-open", "open", "half-open", "closed"}; !slices.Equal(got, want) {
			r.Errorf("events %q, want %q", got, want)
		}
	})
}

func TestAProbeThatTellsNothingGivesUpItsPlace(t *testing.T) {
	for name, probe := range map[string]func(rig){
		"throttled": func(r rig) { r.call(1, kit.Answer(429, "")) },
		"panics": func(r rig) {
			defer func() { _ = recover() }()
			r.call(1, func(*http.Request) (*http.Response, error) { panic("boom") })
		},
		"hangs": func(r rig) {
			go r.call(1, hang)
			time.Sleep(5 * time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, breaker.Config{Probes: 1}, func(r rig) {
				r.call(20, down)
				time.Sleep(rest)
				probe(r)
				r.wantState(breaker.HalfOpen)
				r.call(1, ok)
				r.wantState(breaker.Closed)
			})
		})
	}
}

func TestAResultFromBeforeTheOutageIsNoProbe(t *testing.T) {
	run(t, breaker.Config{Probes: 1}, func(r rig) {
		go r.call(1, kit.After(3*time.Second, ok))
		synctest.Wait()
		r.call(25, down)
		time.Sleep(2 * time.Second)
		r.call(1, kit.Answer(429, ""))
		time.Sleep(2 * time.Second)
		r.wantState(breaker.HalfOpen)
	})
}

func TestKeysFailApart(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: 20}, func(r rig) {
		r.call(20, down)
		r.server.Then(ok)
		kit.Get(r.Context(), r.rt, "http://other.test/").Want(r, 200, "ok")
		kit.Get(transport.WithScope(r.Context(), "model"), r.rt, url).Want(r, 200, "ok")
		if err := kit.Get(r.Context(), r.rt, "http://PROVIDER.test/other").Err; !errors.Is(err, breaker.ErrOpen) {
			r.Errorf("the same host in capitals: error %v, want ErrOpen", err)
		}
	})
	run(t, breaker.Config{Key: transport.ByTenant}, func(r rig) {
		r.call(20, down)
		kit.Get(transport.WithTenant(r.Context(), "b"), r.rt, url).Want(r, 500, "down")
	})
}

func TestEvictionClosesNoOpenBreaker(t *testing.T) {
	run(t, breaker.Config{MaxKeys: 8, OpenFor: time.Minute}, func(r rig) {
		r.call(20, down)
		r.server.Then(ok)
		time.Sleep(30 * time.Second)
		for i := range 10_000 {
			kit.Get(r.Context(), r.rt, fmt.Sprintf("http://z%d.test/", i)).Want(r, 200, "ok")
		}
		if r.wantState(breaker.Open); len(r.Snapshot()) != 8 {
			r.Errorf("%d breakers, want 8", len(r.Snapshot()))
		}
	})
}

func TestQueuedCallsAreNotSentOnceItOpens(t *testing.T) {
	for name, between := range map[string]transport.Middleware{
		"directly above the queue": breaker.New(breaker.Config{Disabled: true}),
		"with a layer between":     transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper { return next }),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, breaker.Config{OpenFor: rest}, func(r rig) {
				rt := r.Wrap(between.Wrap(limiter.New(limiter.Config{Rate: 10, Burst: 1}).Wrap(r.server)))
				r.server.Then(kit.After(time.Millisecond, down))
				var wg sync.WaitGroup
				for range 200 {
					wg.Go(func() { kit.Get(r.Context(), rt, url) })
					synctest.Wait()
				}
				if wg.Wait(); r.server.Sent() != 20 {
					r.Errorf("%d requests were sent, want the 20 that opened the breaker", r.server.Sent())
				}
			})
		})
	}
}

func TestAProbeGoesAheadOfTheQueue(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: 1}, func(r rig) {
		rt := r.Wrap(limiter.New(limiter.Config{Rate: 1, Burst: 1}).Wrap(r.server))
		kit.Get(r.Context(), rt, url)
		r.server.Then(ok)
		for range 50 {
			go kit.Get(r.Context(), rt, "http://other.test/")
		}
		time.Sleep(rest)
		if probe := kit.Get(r.Context(), rt, url); probe.Status != 200 || probe.Took > time.Second {
			r.Errorf("the probe: %+v, want the next turn", probe)
		}
	})
}

func TestADeadlineSpentInTheQueueIsNotTheServersFault(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: 1}, func(r rig) {
		rt := r.Wrap(limiter.New(limiter.Config{Rate: 0.1, Burst: 1}).Wrap(r.server))
		r.server.Then(kit.After(time.Second, ok))
		kit.Get(r.Context(), rt, url)
		ctx, cancel := context.WithTimeout(r.Context(), 9500*time.Millisecond)
		defer cancel()
		if err := kit.Get(ctx, rt, url).Err; !errors.Is(err, context.DeadlineExceeded) || r.server.Sent() != 2 {
			r.Fatalf("error %v after %d requests, want the second to time out", err, r.server.Sent())
		}
		r.wantState(breaker.Closed)
	})
}

func TestValidateNamesEveryBadField(t *testing.T) {
	err := breaker.Config{FailureRatio: math.NaN(), MinAttempts: -1, Window: 5, ConsecutiveFailures: -2, OpenFor: -1, Probes: -3}.Validate()
	for _, want := range []string{"FailureRatio is NaN", "MinAttempts is -1", "Window is 5ns", "ConsecutiveFailures is -2", "OpenFor is -1ns", "Probes is -3"} {
		if err == nil || !strings.Contains(err.Error(), "breaker.Config."+want) {
			t.Errorf("%q is missing from: %v", want, err)
		}
	}
}
