package steady_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/loadsim"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const (
	ms  = time.Millisecond
	sec = time.Second
)

// during is usual, except from one time to another.
func during[T int | float64](usual, unusual T, from, to time.Duration) func(time.Duration) T {
	return func(t time.Duration) T {
		if from <= t && t < to {
			return unusual
		}
		return usual
	}
}

func workers(n int) func(time.Duration) int { return during(n, n, 0, 0) }

// slowCase is a server whose answers come late, and the share of the possible successes that steady must get.
// What is possible is the server's capacity or, where it has no limit, what a plain client gets.
type slowCase struct {
	name   string
	server *loadsim.Server
	load   loadsim.Load
	least  float64
}

var slowCases = []slowCase{
	{"Twice what 10 workers can do", &loadsim.Server{Work: 400 * ms, Workers: workers(10)}, loadsim.Load{Rate: 50, Length: 200 * sec, Deadline: 5 * sec}, 0.9},
	{"The same, with very uneven work", &loadsim.Server{Work: 400 * ms, Spread: 0.8, Workers: workers(10)}, loadsim.Load{Rate: 50, Length: 200 * sec, Deadline: 5 * sec}, 0.9},
	{"Three times what one worker can do", &loadsim.Server{Work: sec, Workers: workers(1)}, loadsim.Load{Rate: 3, Length: 1000 * sec, Deadline: 10 * sec}, 0.9},
	{"Five times what 5 workers can do", &loadsim.Server{Work: sec, Workers: workers(5)}, loadsim.Load{Rate: 25, Length: 600 * sec, Deadline: 10 * sec}, 0.85},
	{"One and a half times what 50 workers can do", &loadsim.Server{Work: 2 * sec, Workers: workers(50)}, loadsim.Load{Rate: 37.5, Length: 400 * sec, Deadline: 10 * sec}, 0.85},
	{"90% busy, and for a while three workers in four are lost", &loadsim.Server{Work: 400 * ms, Workers: during(20, 5, 60*sec, 120*sec)}, loadsim.Load{Rate: 45, Length: 300 * sec, Deadline: 6 * sec}, 0.95},
	{"No limit; a third of the answers are always late", &loadsim.Server{Work: sec, Spread: 1}, loadsim.Load{Rate: 50, Length: 100 * sec, Deadline: sec}, 0.99},
	{"No limit; answers always take nearly the deadline", &loadsim.Server{Work: 1800 * ms}, loadsim.Load{Rate: 50, Length: 100 * sec, Deadline: 2 * sec}, 0.99},
	{"No limit; for a minute two answers in three are late", &loadsim.Server{Work: 100 * ms, Slowdown: during(1.0, 24, 30*sec, 90*sec)}, loadsim.Load{Rate: 50, Length: 120 * sec, Deadline: 2 * sec}, 0.95},
	{"No limit; two calls a second, of which half become late", &loadsim.Server{Work: 100 * ms, Slowdown: during(1.0, 20, 300*sec, time.Hour)}, loadsim.Load{Rate: 2, Length: 2000 * sec, Deadline: 2 * sec}, 0.95},
	{"No limit; for 10 s nearly every answer is late", &loadsim.Server{Work: 300 * ms, Slowdown: during(1.0, 11, 30*sec, 40*sec)}, loadsim.Load{Rate: 50, Length: 120 * sec, Deadline: 2 * sec}, 0.95},
}

// run returns the results of a plain client, if they are needed, and of the default stack, and the successes that were possible.
func (c slowCase) run(t *testing.T, withPlain bool) (plain, stack loadsim.Result, possible float64) {
	synctest.Test(t, func(*testing.T) {
		if c.server.Workers == nil || withPlain {
			plain = loadsim.Offer(c.server.Start(), c.load)[0]
		}
		stack = loadsim.Offer(steady.New(steady.Config{Base: c.server.Start()}), c.load)[0]
	})
	if c.server.Workers == nil {
		return plain, stack, float64(plain.Good)
	}
	for now := time.Duration(0); now < c.load.Length; now += sec {
		possible += math.Min(c.load.Rate, float64(c.server.Workers(now))/c.server.Work.Seconds())
	}
	return plain, stack, possible
}

func TestASlowServerIsCappedOnlyIfThatHelps(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, c := range slowCases {
		t.Run(c.name, func(t *testing.T) {
			_, stack, possible := c.run(t, false)
			if got := float64(stack.Good) / possible; got < c.least {
				t.Errorf("%.1f%% of what is possible, want %.0f%%", 100*got, 100*c.least)
			}
		})
	}
}

func TestFigureSlowServers(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"Load", "Plain client", "steady", "steady's median", "Deadline"}}
	for _, c := range slowCases {
		plain, stack, possible := c.run(t, true)
		percent := func(r loadsim.Result) string { return fmt.Sprintf("%.1f%%", 100*float64(r.Good)/possible) }
		rows = append(rows, []string{c.name, percent(plain), percent(stack), fmt.Sprintf("%.1f s", stack.Quantile(0.5).Seconds()), fmt.Sprintf("%.0f s", c.load.Deadline.Seconds())})
	}
	figure.Table(t, "slow-servers", rows)
}

func TestASlowEndpointIsCappedAloneAndShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, quick := (&loadsim.Server{Work: 500 * ms, Workers: workers(5)}).Start(), (&loadsim.Server{Work: 50 * ms}).Start()
		events := new(kit.Events)
		stack := steady.New(steady.Config{Observers: []transport.Observer{events}, Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/reports" {
				return slow.RoundTrip(req)
			}
			return quick.RoundTrip(req)
		})})
		load := loadsim.Load{Rate: 20, Length: 200 * sec, Deadline: 5 * sec}
		reports := load
		reports.Path = "/reports"
		results := loadsim.Offer(stack, reports, load)
		if results[0].Good < 1750 || results[1].Share() < 1 || results[1].Quantile(1) > 75*ms {
			t.Errorf("%d of 2000 possible reports; of the other calls %v succeeded, within %v", results[0].Good, results[1].Share(), results[1].Quantile(1))
		}
		states, changes := stack.Adaptive().Snapshot(), events.Of(transport.EventQuota)
		if len(states) != 1 || states[0].Source != "timeouts" || states[0].MaxInFlight < 5 || strings.Contains(states[0].Key, "reports") {
			t.Errorf("snapshot %+v", states)
		}
		if len(changes) == 0 || changes[0].Reason != "timeouts" || changes[0].MaxInFlight == 0 {
			t.Errorf("events %+v", changes)
		}

		reports.Rate, reports.Length = 2, 60*sec
		if loadsim.Offer(stack, reports); len(stack.Adaptive().Snapshot()) != 0 {
			t.Errorf("the cap outlived the overload: %+v", stack.Adaptive().Snapshot())
		}
	})
}

func TestLongPollsTakeNoPlacesUnderTheirHostsCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		held, api := (&loadsim.Server{Work: 30 * sec}).Start(), (&loadsim.Server{Work: 100 * ms, Workers: workers(2)}).Start()
		stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if req.URL.Path == "/events" {
				return held.RoundTrip(req)
			}
			return api.RoundTrip(req)
		})})
		polls := loadsim.Load{Path: "/events", Rate: 2, Length: 60 * sec, Deadline: 60 * sec}
		calls := loadsim.Load{Rate: 2, Length: 60 * sec, Deadline: 3 * sec}
		loadsim.Offer(stack, polls, calls)

		polls.Length, calls.Length, calls.Rate = 120*sec, 120*sec, 40
		if results := loadsim.Offer(stack, polls, calls); results[0].Share() < 1 || results[1].Good < 2100 {
			t.Errorf("%v of the polls succeeded, and %d of 2400 possible calls", results[0].Share(), results[1].Good)
		}
	})
}

func TestNoCapLeavesASlowServerAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := slowCases[2]
		adaptive := limiter.NewAdaptive(limiter.AdaptiveConfig{NoCap: true})
		if got, want := loadsim.Offer(adaptive.Wrap(c.server.Start()), c.load)[0], loadsim.Offer(c.server.Start(), c.load)[0]; got.Good != want.Good {
			t.Errorf("%d calls succeeded, and %d of a plain client's", got.Good, want.Good)
		}
	})
}

func TestAQuickTenantIsNotHeldForASlowOnesTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow, quick := (&loadsim.Server{Work: 3 * sec}).Start(), (&loadsim.Server{Work: 75 * ms}).Start()
		stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if transport.Tenant(req.Context()) == "slow" {
				return slow.RoundTrip(req)
			}
			return quick.RoundTrip(req)
		})})
		load := func(tenant string, rate float64) loadsim.Load {
			named := func(ctx context.Context) context.Context { return transport.WithTenant(ctx, tenant) }
			return loadsim.Load{Rate: rate, Length: 200 * sec, Deadline: 2 * sec, Context: named}
		}
		if got := loadsim.Offer(stack, load("slow", 20), load("quick", 1))[1]; got.Share() < 1 || got.Quantile(1) > 113*ms {
			t.Errorf("%d of the quick tenant's %d calls succeeded, within %v", got.Good, got.Calls, got.Quantile(1))
		}
	})
}

func TestLongPollsThatUsuallyTimeOutAreNotCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &loadsim.Server{Work: 150 * sec, Spread: 1.3}
		polls := loadsim.Load{Rate: 3, Length: 900 * sec, Deadline: 20 * sec}
		adaptive := limiter.NewAdaptive(limiter.AdaptiveConfig{})
		if got, want := loadsim.Offer(adaptive.Wrap(server.Start()), polls)[0], loadsim.Offer(server.Start(), polls)[0]; got.Good != want.Good {
			t.Errorf("%d polls were answered, and %d of a plain client's", got.Good, want.Good)
		}
	})
}

// byPath sends each request to the server of its path, behind an adaptive limiter alone.
func byPath(servers map[string]*loadsim.Server, events ...transport.Observer) http.RoundTripper {
	for path, s := range servers {
		servers[path] = s.Start()
	}
	return steady.New(steady.Config{
		Retry: retry.Config{Disabled: true}, Breaker: breaker.Config{Disabled: true}, Observers: events,
		Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return servers[req.URL.Path].RoundTrip(req) }),
	})
}

func TestTheLastAnswersOfASlowEndpointDoNotMakeAHangAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang, events := during(1.0, 1000, 20*sec, 35*sec), new(kit.Events)
		loadsim.Offer(
			byPath(map[string]*loadsim.Server{"/items": {Work: 100 * ms, Slowdown: hang}, "/search": {Work: 3 * sec, Slowdown: hang}}, events),
			loadsim.Load{Path: "/items", Rate: 50, Length: 50 * sec, Deadline: 2 * sec},
			loadsim.Load{Path: "/search", Rate: 20, Length: 50 * sec, Deadline: 8 * sec})
		if caps := events.Of(transport.EventQuota); len(caps) > 0 {
			t.Errorf("it was capped: %+v", caps[0])
		}
	})
}

func TestCallsThatHangUnderACapLoseTheirPlaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, began := (&loadsim.Server{Work: 400 * ms, Workers: workers(10)}).Start(), time.Now()
		rt := limiter.NewAdaptive(limiter.AdaptiveConfig{}).Wrap(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if _, bounded := req.Context().Deadline(); !bounded {
				time.Sleep(10*time.Minute - time.Since(began))
			}
			return server.RoundTrip(req)
		}))
		load := loadsim.Load{Rate: 50, Length: 60 * sec, Deadline: 5 * sec}
		loadsim.Offer(rt, load)
		var hung sync.WaitGroup
		for range 60 {
			hung.Go(func() { kit.Get(t.Context(), rt, "http://api.test/items") })
		}
		if got := loadsim.Offer(rt, load)[0]; got.Good < 1000 {
			t.Errorf("%d of 1500 possible calls succeeded", got.Good)
		}
		hung.Wait()
	})
}

// inLetters is a different word for each n, which nothing can tell from a name in a path.
func inLetters(n int64) string {
	return strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, fmt.Sprint(n))
}

// renamed sends each request to rt for a target of its own, with a new word in place of any *.
func renamed(rt http.RoundTripper, target string, words int64) http.RoundTripper {
	var calls atomic.Int64
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL.Path, req.URL.RawQuery, _ = strings.Cut(strings.ReplaceAll(target, "*", inLetters(calls.Add(1)%words)), "?")
		return rt.RoundTrip(req)
	})
}

// For a minute there is news for every poll, ever later, and then there is none.
func TestOtherCallsDoNotPayForLongPollsThatTimeOut(t *testing.T) {
	ends := map[string]kit.Step{"deadline": kit.After(time.Hour, kit.Answer(200, "")), "504": kit.After(19*sec, kit.Answer(504, ""))}
	for _, c := range []struct{ poll, other string }{{"/watch", "/items"}, {"/queues/*/watch", "/items/*"}, {"/pods?watch=1&from=*", "/pods?page=*"}} {
		for name, end := range ends {
			t.Run(c.poll+" "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					began := time.Now()
					stack := steady.New(steady.Config{Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
						switch now := time.Since(began); {
						case !strings.Contains(req.URL.String(), "watch"):
							return kit.After(50*ms, kit.Answer(200, ""))(req)
						case now < time.Minute:
							return kit.After(now/4, kit.Answer(200, ""))(req)
						}
						return end(req)
					})})
					var polls sync.WaitGroup
					polls.Go(func() {
						loadsim.Offer(renamed(stack, c.poll, math.MaxInt64), loadsim.Load{Rate: 3, Length: 200 * sec, Deadline: 20 * sec})
					})
					time.Sleep(90 * sec)
					got := loadsim.Offer(renamed(stack, c.other, math.MaxInt64), loadsim.Load{Rate: 0.5, Length: 100 * sec, Deadline: sec})[0]
					if got.Share() < 1 || got.Quantile(1) > 50*ms {
						t.Errorf("%d of %d other calls succeeded, within %v", got.Good, got.Calls, got.Quantile(1))
					}
					polls.Wait()
				})
			})
		}
	}
}

func TestAHostIsCappedHoweverItsCallsAreSpreadOverEndpoints(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, target := range []string{"/*", "/repos/*"} {
		for _, words := range []int64{40, math.MaxInt64} {
			synctest.Test(t, func(t *testing.T) {
				stack := steady.New(steady.Config{Base: (&loadsim.Server{Work: 400 * ms, Workers: workers(10)}).Start()})
				if got := loadsim.Offer(renamed(stack, target, words), loadsim.Load{Rate: 50, Length: 200 * sec, Deadline: 5 * sec})[0]; got.Good < 4500 {
					t.Errorf("%s with %d words: %d of 5000 possible calls succeeded", target, words, got.Good)
				}
			})
		}
	}
}

// The first calls of a burst are answered quickly, which does not show that the rest met no queue.
func TestAServerThatOneBurstOverloadsIsCapped(t *testing.T) {
	for _, work := range []time.Duration{300 * ms, sec} {
		for _, breakerOff := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				stack := steady.New(steady.Config{
					Base:    (&loadsim.Server{Work: work, Workers: workers(4)}).Start(),
					Timeout: transport.TimeoutConfig{Attempt: 3 * sec}, Breaker: breaker.Config{Disabled: breakerOff},
				})
				got := loadsim.Offer(stack, loadsim.Load{Workers: 60, Length: time.Minute, Deadline: time.Hour})[0]
				if capacity := int(4 * time.Minute / work); got.Good < capacity*3/4 {
					t.Errorf("work of %v, breaker off %t: %d of a possible %d calls finished", work, breakerOff, got.Good, capacity)
				}
			})
		}
	}
}
