package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestAdaptiveUsesAStatedQuotaWhateverTheServersClock(t *testing.T) {
	for _, skew := range []time.Duration{0, -20 * time.Second, 3 * time.Hour} {
		for name, server := range map[string]*allowance{
			"openai":    {state: asOpenAI},
			"anthropic": {state: asAnthropic},
			"github":    {state: asGitHub("core"), window: true},
			"plain":     {state: asPlain, window: true},
			"borrowed":  {state: asPlain}, // a window's headers on a bucket
		} {
			inBubble(t, fmt.Sprint(name, " ", skew), func(t *testing.T) {
				server.size, server.period, server.skew = 120, time.Minute, skew
				_, rt := adapt(limiter.AdaptiveConfig{}, server)
				work(t.Context(), rt, "/items", 3*time.Minute+10*time.Second)
				server.expect(t, 480, 0)
			})
		}
	}
}

// The first call of this server's window opens it, so one that is slow to arrive makes the next window late.
func TestAdaptiveLosesLittleToAWindowThatOpensLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, period = 100, 5 * time.Second
		time.Sleep(period / 10)
		began := time.Now()
		server := &allowance{size: size, period: period, window: true, opened: true, state: func(h http.Header, s standing) {
			stateThree(h, "X-Ratelimit-%s", s, fmt.Sprint(s.clock.Add(s.whole).Unix()+1))
		}}
		_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if since := time.Since(began); since >= 4*period && since < 4*period+time.Second {
				time.Sleep(50 * time.Millisecond)
			}
			return server.RoundTrip(req)
		}))
		work(t.Context(), rt, "/items", 20*period)
		server.expect(t, 20*size, 2)
	})
}

func TestAdaptiveObeysTheTightestOfSeveralLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 6000, period: time.Minute, cost: 100, state: func(h http.Header, s standing) {
			stateThree(h, "X-Ratelimit-%s-Tokens", s, s.whole.String())
			asOpenAI(h, standing{limit: 10000, left: 9999, whole: 6 * time.Millisecond})
		}}
		_, rt := adapt(limiter.AdaptiveConfig{}, server)
		work(t.Context(), rt, "/chat", 2*time.Minute)
		server.expect(t, 172, 1)
	})
}

func TestAdaptiveLeavesTokensAloneIfAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spent := answers(200, "X-Ratelimit-Limit-Tokens", "600", "X-Ratelimit-Remaining-Tokens", "0", "X-Ratelimit-Reset-Tokens", "1m")
		_, rt := adapt(limiter.AdaptiveConfig{RequestsOnly: true}, testkit.Play(spent))
		expectNoWait(t.Context(), t, rt, "/chat")
	})
}

func TestAdaptiveReadsADialectOfYourOwn(t *testing.T) {
	credits := func(h http.Header) (limiter.Quota, bool) {
		left, err := strconv.ParseFloat(h.Get("Credits"), 64)
		return limiter.Quota{Resource: "credits", Limit: 50, Period: 10 * time.Second, Remaining: left, Bucket: true}, err == nil
	}
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 50, period: 10 * time.Second, state: func(h http.Header, s standing) {
			h.Set("Credits", strconv.Itoa(s.left))
			asPlain(h, standing{limit: 1, whole: time.Hour}) // which the dialect outranks
		}}
		adaptive, rt := adapt(limiter.AdaptiveConfig{Dialects: []limiter.Dialect{credits}}, server)
		work(t.Context(), rt, "/items", time.Minute)
		server.expect(t, 345, 0)
		if states := adaptive.Snapshot(); states[len(states)-1].Key != "api.test/credits" {
			t.Errorf("the snapshot is %+v, want the resource in a key", states)
		}
	})
}

func TestAdaptiveLearnsFromBareRefusals(t *testing.T) {
	for _, c := range []struct {
		rate   float64
		length time.Duration
	}{{3, 10 * time.Minute}, {100, 40 * time.Second}} {
		inBubble(t, fmt.Sprint(c.rate, " a second"), func(t *testing.T) {
			server := &allowance{size: c.rate, period: time.Second}
			_, rt := adapt(limiter.AdaptiveConfig{}, server)
			for _, rate := range []float64{c.rate, c.rate * 2 / 3, c.rate * 2} {
				server.resize(rate)
				work(t.Context(), rt, "/items", c.length)
				best := rate * c.length.Seconds()
				server.expect(t, int(0.88*best), int(0.05*best))
			}
		})
	}
}

func TestAdaptiveStaysOutOfTheWay(t *testing.T) {
	for name, c := range map[string]struct {
		cfg    limiter.AdaptiveConfig
		server http.RoundTripper
		states int
	}{
		"no signal":      {server: testkit.Play(answers(200))},
		"errors":         {server: testkit.Play(answers(500), answers(403), answers(503), answers(404))},
		"spent credit":   {server: testkit.Play(testkit.After(answerTime, testkit.Answer(429, `{"error":{"code":"insufficient_quota"}}`)))},
		"disabled":       {cfg: limiter.AdaptiveConfig{Disabled: true}, server: testkit.Play(answers(429, "Retry-After", "60"))},
		"one refusal":    {server: testkit.Play(answers(429), answers(200)), states: 1},
		"a roomy bucket": {server: &allowance{size: 200, period: time.Minute, state: asOpenAI}, states: 1},
		"a roomy window": {server: &allowance{size: 200, period: time.Hour, window: true, state: asPlain}, states: 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			adaptive, rt := adapt(c.cfg, c.server)
			expectNoWait(t.Context(), t, rt, "/items")
			if states := adaptive.Snapshot(); len(states) != c.states {
				t.Errorf("the snapshot is %+v, want %d states", states, c.states)
			}
		})
	}
}

func TestAdaptiveIsNotSlowedByRefusalsOfChance(t *testing.T) {
	for seed := range uint64(5) {
		inBubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, steps := rand.New(rand.NewPCG(seed, 0)), make([]testkit.Step, 3000)
			for i := range steps {
				if steps[i] = answers(200); random.IntN(100) == 0 {
					steps[i] = answers(429)
				}
			}
			_, rt := adapt(limiter.AdaptiveConfig{}, testkit.Play(steps...))
			for i, r := range offer(10*time.Millisecond, 30*time.Second, func(int) testkit.Result { return getPath(t.Context(), rt, "/items") }) {
				if r.Err != nil || r.Took != answerTime {
					t.Fatalf("call %d took %v, with error %v", i, r.Took, r.Err)
				}
			}
		})
	}
}

// The limit that this server states is its depth, so only the reset shows how fast it refills.
func TestAdaptiveKeepsTheRateOfABucketThatIsNearlyFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &allowance{size: 20, period: 200 * time.Millisecond, state: asOpenAI}
		adaptive, rt := adapt(limiter.AdaptiveConfig{}, server)
		for range 3 {
			work(t.Context(), rt, "/items", 2*time.Second)
			server.expect(t, 200, 0)
			time.Sleep(time.Second)
			getPath(t.Context(), rt, "/items/1")
			if rate := soleState(t, adaptive).Rate; math.Abs(rate-100) > 15 {
				t.Fatalf("the rate is %.1f, want about 100", rate)
			}
		}
	})
}

func TestAdaptiveForgets(t *testing.T) {
	for name, state := range map[string]func(http.Header, standing){"stated": asOpenAI, "silent": nil} {
		learned := func(t *testing.T) (*limiter.Adaptive, http.RoundTripper) {
			server := site{"items": &allowance{size: 5, period: time.Second, state: state}}
			adaptive, rt := adapt(limiter.AdaptiveConfig{}, server)
			work(t.Context(), rt, "/items", time.Minute)
			if s := soleState(t, adaptive); s.Rate < 4 || s.Rate > 7 {
				t.Fatalf("learned %+v, want about 5 a second", s)
			}
			server["items"] = testkit.Play(answers(200))
			return adaptive, rt
		}
		inBubble(t, "a "+name+" limit that is idle", func(t *testing.T) {
			adaptive, rt := learned(t)
			time.Sleep(10*time.Minute + time.Second)
			if s := soleState(t, adaptive); s.Rate != 0 || s.Source != "" {
				t.Errorf("it still has %+v", s)
			}
			expectNoWait(t.Context(), t, rt, "/items/1")
		})
		inBubble(t, "a "+name+" limit that is lifted", func(t *testing.T) {
			_, rt := learned(t)
			offer(20*time.Millisecond, time.Minute, func(int) testkit.Result { return getPath(t.Context(), rt, "/items/1") })
			expectNoWait(t.Context(), t, rt, "/items/1")
		})
	}
}

func TestAdaptiveShowsWhatItKnows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		adaptive, rt := adapt(limiter.AdaptiveConfig{MaxQueue: 7}, &allowance{size: 3, period: time.Minute, window: true, state: asPlain})
		var events testkit.Events
		req := apiRequest(transport.WithObservers(t.Context(), &events), "Authorization", "Bearer secret")
		takeOff(rt, req).expect(t, nil, answerTime)
		flights := takeOffMany(5, rt, req)

		want := transport.State{Layer: "adaptive", Key: "api.test", Host: "api.test", Rate: 0.05, Source: "window", InFlight: 2, Queued: 3, MaxQueue: 7}
		if got := soleState(t, adaptive); got != want {
			t.Errorf("the state is %+v, want %+v", got, want)
		}
		<-flights[4].done
		time.Sleep(time.Second)
		got := events.Of(transport.EventQuota)
		if len(got) != 1 || got[0].Key != "api.test" || got[0].Reason != "window" || got[0].Rate != 0.05 || got[0].Remaining != 2 {
			t.Errorf("the quota's events are %+v, want one, with the rate, its source and what remained", got)
		}
		if queued := events.Of(transport.EventQueued); len(queued) != 3 {
			t.Errorf("%d calls were said to have queued, want 3", len(queued))
		}
	})
}

func TestAdaptiveHoldsEveryCallForAStatedPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		adaptive, rt := adapt(limiter.AdaptiveConfig{}, testkit.Play(answers(429, "Retry-After", "30"), answers(200)))
		var events testkit.Events
		req := apiRequest(transport.WithObservers(t.Context(), &events))
		takeOff(rt, req).expect(t, nil, answerTime)
		if got := events.Of(transport.EventPause); len(got) != 1 || got[0].Duration != 30*time.Second {
			t.Errorf("the pause's events are %+v, want one of 30s", got)
		}
		time.Sleep(10 * time.Second)
		if left := soleState(t, adaptive).RetryAfter; left.Round(time.Millisecond) != 20*time.Second {
			t.Errorf("the snapshot has %v left, want 20s", left)
		}
		hurried := apiRequest(transport.WithMaxWait(t.Context(), 19*time.Second))
		takeOff(rt, hurried).expect(t, limiter.ErrLimited, 0).expectRetryAfter(t, 20*time.Second)
		takeOff(rt, req).expect(t, nil, 20*time.Second+answerTime)
	})
}

func TestAdaptiveSaysWhenToComeBack(t *testing.T) {
	for name, server := range map[string]*allowance{
		"bucket": {size: 10, period: time.Minute, state: asOpenAI},
		"window": {size: 10, period: time.Minute, state: asPlain, window: true},
	} {
		inBubble(t, name, func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{MaxWait: transport.NoWait}, server)
			var refusal *transport.Refusal
			for range 11 {
				errors.As(getPath(t.Context(), rt, "/").Err, &refusal)
			}
			if refusal == nil || !errors.Is(refusal, limiter.ErrLimited) || refusal.Layer != "adaptive" {
				t.Fatalf("got %v, want a refusal", refusal)
			}
			time.Sleep(refusal.RetryAfter - time.Second)
			if err := getPath(t.Context(), rt, "/").Err; err == nil {
				t.Errorf("told to wait %v, but a second less was enough", refusal.RetryAfter)
			}
			time.Sleep(time.Second)
			getPath(t.Context(), rt, "/").Want(t, 200, "")
		})
	}
}

func TestAdaptiveShedsLowPriorityAndSendsNothingLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quota := &allowance{size: 10, period: time.Second, state: asOpenAI}
		_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := quota.RoundTrip(req)
			return testkit.After(500*time.Millisecond, func(*http.Request) (*http.Response, error) { return resp, err })(req)
		}))
		urgent := func(i int) bool { return i%6 == 0 }
		results := offer(time.Second/30, time.Minute, func(i int) testkit.Result {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			if urgent(i) {
				ctx = limiter.WithPriority(ctx, 1)
			}
			return getPath(ctx, rt, "/items")
		})
		for i, r := range results {
			if r.Err != nil && !errors.Is(r.Err, limiter.ErrLimited) || urgent(i) && i > 150 && (r.Status != 200 || r.Took > time.Second) {
				t.Fatalf("call %d, urgent %t, got %d, %v after %v", i, urgent(i), r.Status, r.Err, r.Took)
			}
		}
		quota.expect(t, 590, 10)
	})
}

// A server that has grown slow is seen only through the calls that time out.
func TestAdaptiveLearnsTheServiceTimeFromEitherKindOfTimeout(t *testing.T) {
	const limit = 2 * time.Second
	for name, call := range map[string]func(context.Context, http.RoundTripper) testkit.Result{
		"deadline": func(ctx context.Context, rt http.RoundTripper) testkit.Result {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			return getPath(ctx, rt, "/")
		},
		"Total": func(ctx context.Context, rt http.RoundTripper) testkit.Result {
			return getPath(ctx, transport.NewTimeout(transport.TimeoutConfig{Total: limit}).Wrap(rt), "/")
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			pause := answers(429, "Retry-After", "1")
			server := testkit.Play(pause, testkit.After(time.Hour, answers(200)), pause, answers(200))
			_, rt := adapt(limiter.AdaptiveConfig{}, server)
			call(t.Context(), rt)
			time.Sleep(time.Second)
			if err := call(t.Context(), rt).Err; err == nil {
				t.Fatal("the slow call did not time out")
			}
			call(t.Context(), rt)
			if err := call(t.Context(), rt).Err; !errors.Is(err, limiter.ErrLimited) {
				t.Errorf("got %v, want a refusal: an answer takes longer than the pause would leave", err)
			}
		})
	}
}

func TestAdaptiveBoundsItsQueueAndItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		adaptive, rt := adapt(limiter.AdaptiveConfig{MaxQueue: 1, MaxKeys: 1}, testkit.Play(answers(429, "Retry-After", "10")))
		first, second := apiRequest(t.Context(), "Authorization", "a"), apiRequest(t.Context(), "Authorization", "b")
		takeOff(rt, first).expect(t, nil, answerTime)
		waiter := takeOff(rt, first)
		takeOff(rt, first).expect(t, limiter.ErrQueueFull, 0)
		for range 2 {
			takeOff(rt, second).expect(t, nil, answerTime)
		}
		if s := soleState(t, adaptive); s.Queued != 1 {
			t.Errorf("the key that was kept is %+v, want the one with a waiter", s)
		}
		waiter.expect(t, nil, 10*time.Second+answerTime)
	})
}

func TestAdaptiveConfigNamesEveryBadField(t *testing.T) {
	err := limiter.AdaptiveConfig{Dialects: []limiter.Dialect{nil}, MaxWait: -time.Hour, MaxQueue: -1, MaxKeys: -1}.Validate()
	for _, field := range []string{"Dialects", "MaxWait", "MaxQueue", "MaxKeys"} {
		if err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("%v does not name %s", err, field)
		}
	}
}
