package steady_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/loadsim"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const timedURL = "https://a.test/v1/items"

// timelineOf runs an operation, and checks that its timeline adds up to what a stopwatch says. It needs virtual time.
func timelineOf(ctx context.Context, t *testing.T, operation func(context.Context)) observe.Timeline {
	t.Helper()
	began := time.Now()
	ctx, timeline := observe.TrackTimeline(ctx)
	operation(ctx)
	got := timeline()
	if took := time.Since(began); got.Duration != took {
		t.Errorf("the timeline covers %v of %v", got.Duration, took)
	}
	wantSum(t, got)
	return got
}

func timelineOfGet(t *testing.T, rt http.RoundTripper) observe.Timeline {
	t.Helper()
	return timelineOf(t.Context(), t, func(ctx context.Context) { kit.Get(ctx, rt, timedURL) })
}

func wantSum(t *testing.T, got observe.Timeline) {
	t.Helper()
	var sum time.Duration
	for _, p := range got.Parts {
		if sum += p.Duration; p.Duration < 0 || p.Overlap < 0 {
			t.Errorf("a part is negative: %+v", p)
		}
	}
	if sum != got.Duration {
		t.Errorf("the parts add up to %v in\n%v", sum, got)
	}
}

// wantParts compares the printed parts, without their offsets.
func wantParts(t *testing.T, got observe.Timeline, want ...string) {
	t.Helper()
	var lines []string
	for _, line := range strings.Split(got.String(), "\n")[1:] {
		lines = append(lines, strings.Join(strings.Fields(line)[1:], " "))
	}
	if !slices.Equal(lines, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(lines, "\n"), strings.Join(want, "\n"))
	}
}

// lateBody is a body that takes a while to begin.
type lateBody struct {
	io.Reader
	delay time.Duration
}

func (b *lateBody) Read(p []byte) (int, error) {
	time.Sleep(b.delay)
	b.delay = 0
	return b.Reader.Read(p)
}

func withLateBody(delay time.Duration, step kit.Step) kit.Step {
	return func(req *http.Request) (*http.Response, error) {
		resp, _ := step(req)
		resp.Body, resp.ContentLength = io.NopCloser(&lateBody{resp.Body, delay}), -1
		return resp, nil
	}
}

func fixedBackoff(d time.Duration) retry.Config {
	return retry.Config{MaxAttempts: 2, MinBackoff: d, MaxBackoff: d, Backoff: retry.Fixed}
}

func TestATimelineAddsUpThroughQueueingRetriesAHedgeAndAFallback(t *testing.T) {
	const ms = time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		base := kit.Play(
			kit.Answer(200, ""), // takes the limiter's only token
			kit.After(100*ms, kit.Answer(500, "", "X-Request-Id", "req_1")),
			kit.After(200*ms, kit.Lost(io.ErrUnexpectedEOF)),
			kit.After(time.Minute, kit.Answer(200, "")),
			kit.After(300*ms, withLateBody(2*time.Second, kit.Answer(200, "hello", "Request-Id", "req_4"))),
		)
		stack := steady.New(steady.Config{
			Base: base, Retry: fixedBackoff(500 * ms), Hedge: &retry.HedgeConfig{Delay: 3 * time.Second},
			Limiter: &limiter.Config{Rate: 0.5, Burst: 1, Key: transport.ByHost},
			PerCall: []transport.Middleware{fallback.New(fallback.Config{
				BaseURL: "https://a.test", Targets: []fallback.Target{{Name: "main"}, {Name: "backup", BaseURL: "https://b.test"}},
			})},
		})
		kit.Get(t.Context(), stack, timedURL)
		got := timelineOfGet(t, stack)
		wantParts(t, got,
			"+2s wait (rate) key=a.test",
			"+100ms attempt (first) 500 host=a.test target=main request_id=req_1",
			"+500ms wait (backoff)",
			"+1.4s wait (rate) key=a.test",
			"+200ms attempt (retry) connection_lost host=a.test target=main",
			"+3s attempt (first) canceled host=b.test target=backup overlap=300ms",
			"+300ms attempt (hedge) 200 host=b.test target=backup request_id=req_4",
			"+2s body",
		)
		if want := "GET a.test: 200 after 9.5s, call id " + got.ID + "\n"; !strings.HasPrefix(got.String(), want) {
			t.Errorf("got\n%v\nwant the heading %q", got, want)
		}
	})
}

func TestAHedgeThatLosesTakesNoTimeFromTheWinner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := kit.Play(kit.After(3*time.Second, kit.Answer(200, "")), kit.After(time.Minute, kit.Answer(200, "")))
		wantParts(t, timelineOfGet(t, steady.New(steady.Config{Base: base, Hedge: &retry.HedgeConfig{Delay: time.Second}})),
			"+3s attempt (first) 200 host=a.test", "+0s attempt (hedge) canceled host=a.test overlap=2s")
	})
}

// waitsOf sums the waits by reason.
func waitsOf(got observe.Timeline) map[string]time.Duration {
	sums := map[string]time.Duration{}
	for _, p := range got.Parts {
		if p.Kind == "wait" {
			sums[p.Reason] += p.Duration
		}
	}
	return sums
}

func TestATimelineNamesEachWait(t *testing.T) {
	const s = time.Second
	ok, noRetry := kit.Answer(200, ""), retry.Config{Disabled: true}
	inBackground := func(t *testing.T, rt http.RoundTripper) {
		go kit.Get(t.Context(), rt, timedURL)
		synctest.Wait()
	}
	for name, c := range map[string]struct {
		cfg     steady.Config
		prepare func(*testing.T, http.RoundTripper)
		want    string
	}{
		"a rate and then a cap": {
			steady.Config{
				Base:    kit.Play(kit.After(5*s, ok), ok),
				Limiter: &limiter.Config{Rate: 0.5, Burst: 1}, Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 1},
			},
			inBackground, "map[cap:3s rate:2s]",
		},
		"a pause": {
			steady.Config{Base: kit.Play(kit.Answer(429, "", "Retry-After", "4"), ok), Retry: noRetry},
			inBackground, "pause:4",
		},
		"a stated quota": {
			steady.Config{Base: kit.Play(kit.Answer(200, "", "RateLimit-Policy", `"q";q=10;w=60`, "RateLimit", `"q";r=0;t=7`), ok)},
			inBackground, "map[learned quota:",
		},
		"a breaker": {
			steady.Config{Base: kit.Play(kit.Unsent(errors.New("no route"))), Retry: noRetry},
			func(t *testing.T, rt http.RoundTripper) {
				isOpen := func(s transport.State) bool { return s.Breaker == breaker.Open }
				for range 100 {
					if slices.ContainsFunc(rt.(*steady.Stack).Snapshot(), isOpen) {
						return
					}
					kit.Get(t.Context(), rt, timedURL)
				}
			},
			"map[breaker:",
		},
		"a layer that reports its wait": {
			steady.Config{Base: kit.Play(ok), PerAttempt: []transport.Middleware{sleeper(2*s, true)}},
			func(*testing.T, http.RoundTripper) {}, "map[custom layer:2s]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stack := steady.New(c.cfg)
				c.prepare(t, stack)
				got := timelineOfGet(t, stack)
				unexplained := slices.ContainsFunc(got.Parts, func(p observe.Part) bool { return p.Kind == "other" })
				if !strings.Contains(fmt.Sprint(waitsOf(got)), c.want) || unexplained {
					t.Errorf("want the waits %s, and no other time, in\n%v", c.want, got)
				}
			})
		})
	}
}

func TestAPauseThatBeginsDuringAWaitIsToldApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := kit.Play(kit.After(time.Second, kit.Answer(429, "", "Retry-After", "5")), kit.Answer(200, ""))
		stack := steady.New(steady.Config{Base: base, Retry: retry.Config{Disabled: true}, Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 1}})
		go kit.Get(t.Context(), stack, timedURL)
		synctest.Wait()
		if got := timelineOfGet(t, stack); waitsOf(got)["cap"] != time.Second || waitsOf(got)["pause"] != 5*time.Second {
			t.Errorf("want 1s at the cap and 5s of pause in\n%v", got)
		}
	})
}

func TestUnderOverloadEverySlowCallIsExplained(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := observe.NewSlowCalls(observe.SlowConfig{Keep: 1000})
		server := &loadsim.Server{Work: 500 * time.Millisecond, Workers: func(time.Duration) int { return 5 }}
		stack := steady.New(steady.Config{Base: server.Start(), Observers: []transport.Observer{slow}})
		loadsim.Offer(stack, loadsim.Load{Rate: 20, Length: 40 * time.Second, Deadline: 5 * time.Second})
		var capped time.Duration
		for _, got := range slow.Recent() {
			wantSum(t, got)
			if capped += waitsOf(got)["learned cap"]; slices.ContainsFunc(got.Parts, func(p observe.Part) bool { return p.Kind == "other" }) {
				t.Fatalf("unexplained time in\n%v", got)
			}
		}
		if capped == 0 {
			t.Error("no call waited for a learned cap")
		}
	})
}

func sleeper(d time.Duration, reports bool) transport.Middleware {
	return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			if time.Sleep(d); reports {
				transport.RecordWait(req.Context(), d)
			}
			return next.RoundTrip(req)
		})
	})
}

func TestTimeInASilentLayerIsStillCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := steady.Chain(kit.Play(kit.After(time.Second, kit.Answer(200, ""))), sleeper(2*time.Second, false))
		wantParts(t, timelineOfGet(t, chain), "+2s other (layers)", "+1s attempt (first) 200 host=a.test")
	})
}

func TestTheTimelineOfADuplicate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{
			Base: kit.Play(kit.After(3*time.Second, kit.Answer(201, "made"))), PerCall: []transport.Middleware{idem.NewDedupe(idem.DedupeConfig{})},
		})
		order := func(ctx context.Context) {
			kit.Do(stack, kit.Request(idem.WithOperation(ctx, "order-1"), "POST", timedURL, strings.NewReader("{}")))
		}
		go order(t.Context())
		time.Sleep(time.Second)
		wantParts(t, timelineOf(t.Context(), t, order), "+2s wait (duplicate)", "+0s other (replay) 201")
	})
}

// distantStore takes a second for each read.
type distantStore struct{ idem.Store }

func (d distantStore) Load(ctx context.Context, key string) ([]byte, time.Duration, error) {
	time.Sleep(time.Second)
	return d.Store.Load(ctx, key)
}

func TestASlowStoreIsNotTakenForADuplicate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := steady.Chain(kit.Play(kit.Answer(201, "")), idem.NewDedupe(idem.DedupeConfig{Store: distantStore{idem.NewMemoryStore(0)}}))
		wantParts(t, timelineOf(t.Context(), t, func(ctx context.Context) {
			kit.Do(chain, kit.Request(idem.WithOperation(ctx, "order-1"), "POST", timedURL, strings.NewReader("{}")))
		}), "+1s wait (store)", "+0s attempt (first) 201 host=a.test")
	})
}

func TestTheTimelineOfADownloadThatResumes(t *testing.T) {
	const s, half = time.Second, 1 << 20
	synctest.Test(t, func(t *testing.T) {
		part := func(status int, length int64, end error, header ...string) kit.Step {
			return func(req *http.Request) (*http.Response, error) {
				resp, _ := kit.Answer(status, strings.Repeat("x", half), append(header, "ETag", `"v1"`)...)(req)
				resp.Body, resp.ContentLength = io.NopCloser(&lateBody{io.MultiReader(resp.Body, iotest.ErrReader(end)), 2 * s}), length
				return resp, nil
			}
		}
		base := kit.Play(part(200, 2*half, io.ErrUnexpectedEOF), part(206, half, io.EOF, "Content-Range", fmt.Sprintf("bytes %d-%d/%d", half, 2*half-1, 2*half)))
		wantParts(t, timelineOfGet(t, steady.New(steady.Config{Base: base, Retry: fixedBackoff(s)})),
			"+0s attempt (first) 200 host=a.test", "+2s body connection_lost", "+1s wait (backoff)", "+0s attempt (retry) 206 host=a.test", "+2s body")
	})
}

func TestTheTimelineOfACallThatIsCutShort(t *testing.T) {
	const s = time.Second
	t.Run("refused, with a last resort", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			stack := steady.New(steady.Config{
				Base: kit.Play(kit.Answer(200, "")), Limiter: &limiter.Config{Rate: 1, Burst: 1, MaxWait: transport.NoWait, Key: transport.ByHost},
				PerCall: []transport.Middleware{fallback.New(fallback.Config{LastResort: kit.After(s/2, kit.Answer(200, "sorry"))})},
			})
			kit.Get(t.Context(), stack, timedURL)
			wantParts(t, timelineOfGet(t, stack),
				"+0s refusal ("+limiter.ErrLimited.Error()+") layer=limiter key=a.test host=a.test target=target-1", "+500ms other (last resort) 200")
		})
	})
	t.Run("cancelled in a backoff", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			stack := steady.New(steady.Config{Base: kit.Play(kit.Answer(500, "")), Retry: fixedBackoff(9 * s)})
			got := timelineOf(t.Context(), t, func(ctx context.Context) {
				ctx, cancel := context.WithCancelCause(ctx)
				time.AfterFunc(2*s, func() { cancel(errors.New("shutting down")) })
				kit.Get(ctx, stack, timedURL)
				time.Sleep(s)
			})
			if wantParts(t, got, "+0s attempt (first) 500 host=a.test", "+2s wait (backoff)", "+1s other (caller)"); got.Error != "canceled" {
				t.Errorf("the call ended with %q", got.Error)
			}
		})
	})
	t.Run("an attempt's timeout", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			base := kit.Play(kit.After(time.Hour, kit.Answer(200, "")))
			stack := steady.New(steady.Config{Base: base, Retry: retry.Config{Disabled: true}, Timeout: transport.TimeoutConfig{Attempt: s}})
			wantParts(t, timelineOfGet(t, stack), "+1s attempt (first) attempt_timeout host=a.test")
		})
	})
	t.Run("read while it runs", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			stack := steady.New(steady.Config{Base: kit.Play(kit.After(2*s, kit.Answer(200, "")))})
			wantParts(t, timelineOf(t.Context(), t, func(ctx context.Context) {
				go kit.Get(ctx, stack, timedURL)
				time.Sleep(s)
			}), "+1s attempt (first) running host=a.test")
			time.Sleep(2 * s)
		})
	})
}

func TestATimelineCoversAnSDKsOwnRetriesAndRedirects(t *testing.T) {
	const s = time.Second
	synctest.Test(t, func(t *testing.T) {
		base := kit.Play(kit.After(s, kit.Answer(500, "")), kit.After(s, kit.Answer(302, "", "Location", "https://b.test/x")), kit.After(s, kit.Answer(200, "")))
		client := &http.Client{Transport: steady.New(steady.Config{Base: base, Retry: retry.Config{Disabled: true}})}
		got := timelineOf(t.Context(), t, func(ctx context.Context) {
			for {
				resp, _ := client.Do(kit.Request(ctx, "GET", timedURL, nil))
				if _ = resp.Body.Close(); resp.StatusCode == http.StatusOK {
					return
				}
				time.Sleep(4 * s)
			}
		})
		wantParts(t, got, "+1s attempt (first) 500 call=1 host=a.test", "+4s other (caller)",
			"+1s attempt (first) 302 call=2 host=a.test", "+1s attempt (redirect) 200 call=3 host=b.test")
	})
}

func TestNestedStacksRecordEachAttemptOnce(t *testing.T) {
	inner := func(base http.RoundTripper) http.RoundTripper {
		return steady.New(steady.Config{Base: base, Retry: fixedBackoff(time.Second)})
	}
	for name, outer := range map[string]func(base http.RoundTripper) steady.Config{
		"a stack as the base": func(base http.RoundTripper) steady.Config {
			return steady.Config{Base: inner(base), Retry: retry.Config{Disabled: true}}
		},
		"a wrapped stack": func(base http.RoundTripper) steady.Config {
			return steady.Config{Base: transport.RoundTripperFunc(inner(base).RoundTrip), Retry: retry.Config{Disabled: true}}
		},
		"a router to a stack": func(base http.RoundTripper) steady.Config {
			return steady.Config{Base: transport.NewRouter(transport.RouterConfig{Default: inner(base)}), Retry: retry.Config{Disabled: true}}
		},
		"a router to a plain transport": func(base http.RoundTripper) steady.Config {
			return steady.Config{Base: transport.NewRouter(transport.RouterConfig{Default: base}), Retry: fixedBackoff(time.Second)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				base := kit.Play(kit.After(time.Second, kit.Answer(500, "")), kit.After(time.Second, kit.Answer(200, "")))
				wantParts(t, timelineOfGet(t, steady.New(outer(base))),
					"+1s attempt (first) 500 host=a.test", "+1s wait (backoff)", "+1s attempt (retry) 200 host=a.test")
			})
		})
	}
}

func TestATimelineUnderAPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		members := pool.New(pool.Config{BaseURL: "https://a.test", Members: []pool.Member{
			{Name: "east", BaseURL: "https://east.test"}, {Name: "west", BaseURL: "https://west.test"},
		}})
		stack := steady.New(steady.Config{
			Base: kit.Play(kit.After(3*time.Second, kit.Answer(200, ""))), Pools: []*pool.Pool{members},
			Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 1, Key: transport.ByHost},
		})
		for range 2 {
			go kit.Get(t.Context(), stack, timedURL)
			synctest.Wait()
		}
		got := timelineOfGet(t, stack)
		member := got.Parts[len(got.Parts)-1].Scope
		wantParts(t, got, "+3s wait (pool) key=a.test/*", "+3s attempt (first) 200 host="+member+".test scope="+member)
	})
}

func TestATimelineUnderLLM(t *testing.T) {
	const s, chunk = time.Second, `data: {"choices":[{"delta":{"content":"hi"}}]}` + "\n\ndata: [DONE]\n\n"
	synctest.Test(t, func(t *testing.T) {
		stream := kit.After(s, withLateBody(4*s, kit.Answer(200, chunk, "Content-Type", "text/event-stream", "X-Request-Id", "req_2")))
		stack := llm.New(llm.Config{
			Stack:  steady.Config{Base: kit.Play(kit.After(s, kit.Answer(500, "")), stream), Retry: retry.Config{MaxAttempts: 1}},
			Models: []string{"large", "small"}, Quotas: map[string]llm.Quota{"small": {Tokens: 600}},
		})
		chat := func(ctx context.Context) {
			body := `{"model":"large","stream":true,"max_tokens":500,"messages":[{"role":"user","content":"hi"}]}`
			kit.Do(stack, kit.Request(ctx, "POST", "https://a.test/v1/chat/completions", strings.NewReader(body), "Content-Type", "application/json"))
		}
		wantParts(t, timelineOf(t.Context(), t, chat),
			"+1s attempt (first) 500 host=a.test scope=large", "+1s attempt (first) 200 host=a.test scope=small request_id=req_2", "+4s body")

		small := llm.WithModels(t.Context(), "small")
		var other sync.WaitGroup
		other.Go(func() { chat(small) })
		synctest.Wait()
		if got := timelineOf(small, t, chat); waitsOf(got)["tokens"] == 0 {
			t.Errorf("no wait for tokens in\n%v", got)
		}
		other.Wait()
	})
}

func TestATimelineIsBoundedAndStillAddsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := steady.Chain(kit.Play(kit.After(time.Second, kit.Answer(500, ""))),
			retry.New(retry.Config{MaxAttempts: 500, MaxWait: transport.Forever, Budget: retry.Budget{Floor: 1000}}))
		if got := timelineOfGet(t, failing); len(got.Parts) > 65 || got.Omitted == 0 || got.Parts[len(got.Parts)-1].Reason != "omitted" {
			t.Errorf("a call of 500 attempts:\n%v", got)
		}

		base := kit.Play(kit.After(time.Second, kit.Answer(200, "")))
		stack := steady.New(steady.Config{Base: base})
		got := timelineOf(t.Context(), t, func(ctx context.Context) {
			var calls sync.WaitGroup
			for range 1000 {
				calls.Go(func() { kit.Get(ctx, stack, timedURL) })
				time.Sleep(100 * time.Millisecond)
			}
			calls.Wait()
			base.Then(kit.Answer(404, ""))
			kit.Get(ctx, stack, timedURL)
		})
		if len(got.Parts) > 33 || got.Omitted != 1001-32 || got.Status != http.StatusNotFound {
			t.Errorf("1,001 calls:\n%v", got)
		}
	})
}

func TestATimelineHoldsNoSecretAndKeepsServersTextAsText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const forged = "x\n      0s      +1s  attempt\x1b[2J"
		base := kit.Play(
			kit.Lost(fmt.Errorf("GET /hunter2: %w", io.ErrUnexpectedEOF)),
			kit.Answer(500, "", "X-Request-Id", "for token-hunter2"),
			kit.Answer(500, "", "X-Request-Id", "for /path-hunter2", "Cf-Ray", strings.Repeat("r", 1<<20)),
			kit.Answer(200, "hunter2", "X-Request-Id", forged),
		)
		stack := steady.New(steady.Config{Base: base})
		got := timelineOf(t.Context(), t, func(ctx context.Context) {
			kit.Do(stack, kit.Request(ctx, "GET", "https://user:hunter2x@a.test/path-hunter2?key=key-hunter2", nil, "Authorization", "Bearer token-hunter2"))
		})
		encoded, _ := json.Marshal(got)
		text := got.String()
		if strings.Contains(text+string(encoded), "hunter2") || len(text) > 2000 {
			t.Errorf("%.3000s\n%.3000s", text, encoded)
		}
		if strings.Count(text, "\n") != len(got.Parts) || strings.Contains(text, "\x1b") || got.Parts[len(got.Parts)-1].RequestID != forged {
			t.Errorf("a request id did not stay text:\n%s", text)
		}
	})
}

// On a real clock, so the only bounds are those that a sleep guarantees.
func TestATimelineOverSockets(t *testing.T) {
	const pause = 20 * time.Millisecond
	for _, http2 := range []bool{false, true} {
		headersSeen := make(chan struct{})
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(pause)
			w.Header().Set("X-Amzn-RequestId", "r-1")
			_ = http.NewResponseController(w).Flush()
			<-headersSeen
			time.Sleep(pause)
			fmt.Fprint(w, "done")
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		ctx, timeline := observe.TrackTimeline(t.Context())
		req := kit.Request(ctx, "POST", server.URL, strings.NewReader("{}"))
		resp, err := steady.New(steady.Config{}).WrapClient(server.Client()).Do(req)
		close(headersSeen)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		got := timeline()
		server.Close()

		wantSum(t, got)
		parts := slices.DeleteFunc(slices.Clone(got.Parts), func(p observe.Part) bool { return p.Kind == "other" })
		if len(parts) != 2 || parts[0].Connect <= 0 || parts[0].Duration < parts[0].Connect+pause || parts[0].RequestID != "r-1" ||
			parts[1].Kind != "body" || parts[1].Duration < pause || parts[1].Running {
			t.Errorf("HTTP/2 %v:\n%v", http2, got)
		}
	}
}
