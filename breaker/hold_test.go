package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/layer"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func TestARestartCostsOnlyTheWait(t *testing.T) {
	for _, rate := range []int{200} {
		for _, length := range []time.Duration{300 * time.Millisecond, 2 * time.Second} {
			t.Run(fmt.Sprint(rate, "/s for ", length), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := downBetween(time.Second, time.Second+length, kit.Answer(502, ""), ok)
					if failed := offer(t, s, rate, 6*time.Second, get("items")).failed(); failed > 0 {
						t.Errorf("%d calls failed", failed)
					}
					if sent := s.sentBetween(time.Second, time.Second+length); sent > 40 {
						t.Errorf("%d requests during the restart", sent)
					}
					const tenth = 100 * time.Millisecond
					for at := time.Second + length; at < 6*time.Second; at += tenth {
						if sent := s.sentBetween(at, at+tenth); sent > 10+rate*4/10 {
							t.Errorf("a storm of %d requests in the tenth of a second after %v", sent, at)
						}
					}
				})
			})
		}
	}
}

func TestHeldCallsDoNotWaitForASlowProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := downBetween(0, time.Second, kit.Answer(503, ""), kit.After(11*time.Second, ok))
		l := offer(t, s, 50, 5*time.Second, get("chat"))
		l.failed()
		for i, r := range l.results {
			if r.Status != http.StatusOK {
				t.Errorf("call %d: %+v", i, r)
			}
		}
	})
}

// kube-apiserver restarts like this. It refuses connections, and then accepts them long before it answers.
func TestOneSlowFailureDoesNotMakeEveryProbeSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failures atomic.Int32
		s := downBetween(0, 3*time.Second, func(req *http.Request) (*http.Response, error) {
			if failures.Add(1) == 3 {
				return kit.After(1200*time.Millisecond, down)(req)
			}
			return down(req)
		}, kit.After(10*time.Second, ok))
		l := offer(t, s, 10, 15*time.Second, get("items"))
		l.failed()
		for i, r := range l.results[30:] {
			if r.Err != nil {
				t.Fatalf("call %d after the restart: %v", i, r.Err)
			}
		}
	})
}

func TestALongOutageFailsFastAndEndsSoon(t *testing.T) {
	for name, failure := range map[string]kit.Step{"errors": down, "a hang": hang} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const rate = 10
				l := offer(t, downBetween(0, time.Minute, failure, ok), rate, 80*time.Second, get("items"))
				l.failed()
				quick := 0
				for _, r := range l.results[30*rate : 50*rate] {
					if errors.Is(r.Err, breaker.ErrOpen) && r.Took == 0 {
						quick++
					}
				}
				if quick < 15*rate {
					t.Errorf("%d of %d calls were refused at once", quick, 20*rate)
				}
				for _, r := range l.results[67*rate:] {
					r.Want(t, 200, "ok")
				}
			})
		})
	}
}

func TestWhoIsNotHeld(t *testing.T) {
	withFallback := fallback.New(fallback.Config{LastResort: kit.Answer(200, "spare")})
	for name, c := range map[string]struct {
		cfg  breaker.Config
		call func(rig) kit.Result
	}{
		"OpenFor is set":  {cfg: breaker.Config{OpenFor: time.Second}},
		"a count is set":  {cfg: breaker.Config{MinAttempts: 20}},
		"HoldFor is none": {cfg: breaker.Config{HoldFor: transport.NoWait}},
		"it may not wait": {call: func(r rig) kit.Result { return kit.Get(transport.WithMaxWait(r.Context(), 0), r.rt, url) }},
		"a hedge": {call: func(r rig) kit.Result {
			return kit.Get(layer.WithKind(r.Context(), transport.AttemptHedge), r.rt, url)
		}},
		"its deadline is near": {call: func(r rig) kit.Result {
			ctx, cancel := context.WithTimeout(r.Context(), 50*time.Millisecond)
			defer cancel()
			return kit.Get(ctx, r.rt, url)
		}},
		"it has a fallback": {call: func(r rig) kit.Result { return kit.Get(r.Context(), withFallback.Wrap(r.rt), url) }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, c.cfg, func(r rig) {
				r.call(20, down)
				if c.call == nil {
					c.call = func(r rig) kit.Result { return kit.Get(r.Context(), r.rt, url) }
				}
				if got := c.call(r); got.Took > 0 || !errors.Is(got.Err, breaker.ErrOpen) && got.Body != "spare" {
					r.Errorf("%+v, want it to leave at once", got)
				}
			})
		})
	}
}

func TestHoldForAppliesToFixedCounts(t *testing.T) {
	run(t, breaker.Config{ConsecutiveFailures: 1, HoldFor: 2 * time.Second}, func(r rig) {
		r.call(1, down)
		r.server.Then(ok)
		if got := kit.Get(r.Context(), r.rt, url); got.Status != 200 || got.Took != rest {
			r.Errorf("%+v, want it to be the first probe", got)
		}
	})
}

func TestHalfOpenHoldsCallsForTheVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		cfg          breaker.Config
		answer       kit.Step
		sent, failed int
	}{
		"the probe succeeds":   {breaker.Config{}, ok, 100, 0},
		"the probe fails":      {breaker.Config{}, down, 1, 100},
		"three probes succeed": {breaker.Config{ConsecutiveFailures: 20}, ok, 100, 0},
		"three probes fail":    {breaker.Config{ConsecutiveFailures: 20}, down, 3, 100},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, c.cfg, func(r rig) {
				r.call(20, down)
				time.Sleep(time.Minute)
				r.server.Then(kit.After(500*time.Millisecond, c.answer))
				l := &load{results: make([]kit.Result, 100)}
				for n := range l.results {
					l.wg.Go(func() { l.results[n] = kit.Get(r.Context(), r.rt, url) })
				}
				if synctest.Wait(); r.Snapshot()[0].Queued < 97 {
					r.Errorf("%+v, want the calls to be held", r.Snapshot())
				}
				if failed := l.failed(); failed != c.failed || r.server.Sent() != 20+c.sent {
					r.Errorf("%d calls failed and %d were sent, want %d and %d", failed, r.server.Sent()-20, c.failed, c.sent)
				}
			})
		})
	}
}

func TestOldEvidenceIsForgotten(t *testing.T) {
	for _, failures := range []int{19, 20} {
		run(t, breaker.Config{}, func(r rig) {
			r.call(failures, down)
			time.Sleep(time.Hour)
			r.wantState(breaker.Closed)
			r.call(19, down)
			r.wantState(breaker.Closed)
		})
	}
}

func TestAStreamIsJudgedByItsEnd(t *testing.T) {
	stream := func(failed bool) kit.Step {
		return func(req *http.Request) (*http.Response, error) {
			resp, err := ok(req)
			s := new(layer.Stream)
			s.Mark(req, resp)
			time.AfterFunc(time.Second, func() { s.End(failed) })
			return resp, err
		}
	}
	run(t, breaker.Config{OpenFor: time.Minute}, func(r rig) {
		r.call(20, stream(true))
		r.wantState(breaker.Closed)
		time.Sleep(2 * time.Second)
		r.wantState(breaker.Open)

		time.Sleep(time.Minute)
		r.call(1, stream(false))
		r.wantState(breaker.HalfOpen)
		time.Sleep(2 * time.Second)
		r.wantState(breaker.Closed)

		r.call(20, down)
		time.Sleep(time.Minute)
		r.call(1, stream(false))
		r.wantState(breaker.Closed) // no stream was cut, so the headers are proof enough
		time.Sleep(2 * time.Second)
	})
}

func TestAProbeThatHangsDoesNotHideTheRecovery(t *testing.T) {
	for end := 40 * time.Second; end < 45*time.Second; end += time.Second {
		synctest.Test(t, func(t *testing.T) {
			const rate = 10
			l := offer(t, downBetween(0, end, hang, ok), rate, 50*time.Second, get("items"))
			l.failed()
			for i, r := range l.results[rate*(end/time.Second+2):] {
				if r.Err != nil {
					t.Fatalf("call %d from 2 s after a hang of %v: %v", i, end, r.Err)
				}
			}
		})
	}
}
