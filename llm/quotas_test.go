package llm_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

// sized is a request to model a whose prompt is estimated at so many tokens.
func sized(tokens int, fields ...string) string {
	return `{"model":"a",` + strings.Join(fields, "") + `"input":"` + strings.Repeat("word", tokens) + `"}`
}

func limited(q llm.Quota) llm.Config {
	return llm.Config{Stack: noRetries, Quotas: map[string]llm.Quota{llm.AnyModel: q}}
}

func stating(limit, remaining int) []string {
	return []string{"X-Ratelimit-Limit-Tokens", fmt.Sprint(limit), "X-Ratelimit-Remaining-Tokens", fmt.Sprint(remaining)}
}

func statesOf(stack *llm.Stack, layer string) (states []transport.State) {
	for _, state := range stack.Snapshot() {
		if state.Layer == layer {
			states = append(states, state)
		}
	}
	return states
}

func stateOf(t *testing.T, stack *llm.Stack, layer string) transport.State {
	t.Helper()
	states := statesOf(stack, layer)
	if len(states) != 1 {
		t.Fatalf("the states of %s are %+v", layer, states)
	}
	return states[0]
}

func TestWhatIsChargedBeforeAndAfter(t *testing.T) {
	const capped = `"max_tokens":3000,`
	cachedUsage := testkit.Answer(http.StatusOK, `{"usage":{"input_tokens":10,"cache_read_input_tokens":80,"cache_creation_input_tokens":5}}`)
	for name, tc := range map[string]struct {
		quota         llm.Quota
		url, body     string
		step          testkit.Step
		before, after float64
	}{
		"OpenAI: the cap":      {llm.Quota{Tokens: 6000}, chatURL, sized(100, capped), used(110, 20), 3000, 130},
		"OpenAI: the prompt":   {llm.Quota{Tokens: 6000}, chatURL, sized(4000, capped), used(4500, 20), 4000, 4520},
		"Anthropic: no cap":    {llm.Quota{Tokens: 6000}, messagesURL, sized(100, capped), used(110, 20), 100, 130},
		"Anthropic: no cache":  {llm.Quota{Input: 6000}, messagesURL, sized(100, capped), cachedUsage, 100, 15},
		"Anthropic: output":    {llm.Quota{Output: 6000}, messagesURL, sized(100, capped), used(110, 20), 1024, 20},
		"a lost reply":         {llm.Quota{Input: 6000}, messagesURL, sized(100), testkit.Lost(io.EOF), 100, 100},
		"no usage":             {llm.Quota{Tokens: 6000}, chatURL, sized(100), testkit.Answer(http.StatusOK, "{}"), 100, 100},
		"never connected":      {llm.Quota{Tokens: 6000}, chatURL, sized(100), testkit.Unsent(io.EOF), 100, 0},
		"OpenAI rejects":       {llm.Quota{Tokens: 6000}, chatURL, sized(100), testkit.Answer(http.StatusBadRequest, ""), 100, 100},
		"Anthropic rejects":    {llm.Quota{Input: 6000}, messagesURL, sized(100), testkit.Answer(529, ""), 100, 0},
		"a debt has its bound": {llm.Quota{Tokens: 6000}, chatURL, sized(100), used(1e9, 0), 100, 6000},
	} {
		synctest.Test(t, func(t *testing.T) {
			var stack *llm.Stack
			var before float64
			stack, _ = scripted(limited(tc.quota), func(req *http.Request) (*http.Response, error) {
				before = 6000 - stateOf(t, stack, "tokens").Remaining
				return tc.step(req)
			})
			post(t.Context(), stack, tc.url, tc.body)
			if after := 6000 - stateOf(t, stack, "tokens").Remaining; before != tc.before || after != tc.after {
				t.Errorf("%s: charged %v and then %v, want %v and %v", name, before, after, tc.before, tc.after)
			}
			time.Sleep(2 * time.Minute)
			if left := stateOf(t, stack, "tokens").Remaining; left != 6000 {
				t.Errorf("%s: %v are left after a rest", name, left)
			}
		})
	}
}

func TestARefundLetsAWaitingCallGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, _ := scripted(limited(llm.Quota{Tokens: 6000}), testkit.After(time.Second, used(10, 10)), used(10, 10))
		go post(context.Background(), stack, chatURL, sized(10, `"max_tokens":6000,`))
		synctest.Wait()
		ctx := transport.WithMaxWait(t.Context(), 2*time.Second)
		if got := post(ctx, stack, chatURL, sized(3000)); got.Err != nil || got.Took != time.Second {
			t.Errorf("got %+v", got)
		}
	})
}

func TestACallThatCannotWaitLongEnoughIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limited(llm.Quota{Tokens: 6000})
		cfg.MaxWait = 10 * time.Second
		stack, _ := scripted(cfg, used(6000, 0))
		post(t.Context(), stack, chatURL, sized(6000)).Want(t, http.StatusOK, usage(6000, 0))
		got := post(t.Context(), stack, chatURL, sized(3000))
		wantRefusal(t, got, "tokens", limiter.ErrLimited)
		if refusal := new(transport.Refusal); !errors.As(got.Err, &refusal) || got.Took != 0 || refusal.RetryAfter < 30*time.Second {
			t.Errorf("got %+v", got)
		}
	})
}

func TestARequestLargerThanTheBucketIsRefusedAndHoldsNobodyUp(t *testing.T) {
	for name, cfg := range map[string]llm.Config{"configured": limited(llm.Quota{Tokens: 6000}), "learned": {}} {
		synctest.Test(t, func(t *testing.T) {
			stack, script := scripted(cfg, used(10, 0, stating(6000, 5990)...))
			post(t.Context(), stack, chatURL, sized(10))
			got := post(t.Context(), stack, chatURL, sized(6001))
			wantRefusal(t, got, "tokens", limiter.ErrTooLarge)
			next := post(t.Context(), stack, chatURL, sized(10))
			if !strings.Contains(fmt.Sprint(got.Err), "about 6001 tokens, against 6000 a minute") || got.Took+next.Took != 0 || script.Sent() != 2 {
				t.Errorf("%s: got %+v and then %+v", name, got, next)
			}
			if cached := post(t.Context(), stack, messagesURL, sized(9000, `"cache_control":{},`)); cached.Err != nil {
				t.Errorf("%s: a prompt that may be in the cache got %v", name, cached.Err)
			}
		})
	}
}

func TestEachModelAndCredentialHasItsOwnQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limited(llm.Quota{Tokens: 100})
		cfg.Quotas["free"], cfg.MaxWait, cfg.MaxKeys = llm.Quota{}, transport.NoWait, 3
		cfg.Estimate = func(string, []byte) int { return 100 }
		stack, _ := scripted(cfg, used(100, 0))
		call := func(model, key string) testkit.Result {
			return testkit.Do(stack, request(t.Context(), chatURL, `{"model":"`+model+`"}`, "Authorization", key))
		}
		for _, c := range [][2]string{{"a", "secret1"}, {"b", "secret1"}, {"a", "secret2"}, {"free", "secret1"}, {"free", "secret1"}} {
			call(c[0], c[1]).Want(t, http.StatusOK, usage(100, 0))
		}
		wantRefusal(t, call("a", "secret1"), "tokens", limiter.ErrLimited)
		wantRefusal(t, call("c", "secret1"), "tokens", limiter.ErrQueueFull)
		if text := fmt.Sprint(stack.Snapshot()); strings.Contains(text, "secret") {
			t.Errorf("the snapshot is %s", text)
		}
		time.Sleep(time.Minute)
		call("c", "secret1").Want(t, http.StatusOK, usage(100, 0))
	})
}

func TestTokensComeBackWhenAnObserverPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limited(llm.Quota{Tokens: 100})
		cfg.Estimate = func(string, []byte) int { return 100 }
		stack, _ := scripted(cfg, used(100, 0))
		call := func(observers ...transport.Observer) testkit.Result {
			return testkit.Do(stack, request(transport.WithObservers(t.Context(), observers...), chatURL, `{"model":"a"}`))
		}
		call().Want(t, http.StatusOK, usage(100, 0))
		defer func() {
			if recover() == nil {
				t.Error("the call did not queue")
			}
			call().Want(t, http.StatusOK, usage(100, 0))
		}()
		call(transport.ObserverFunc(func(context.Context, transport.Event) { panic("a faulty observer") }))
	})
}

func TestTokensComeBackFromACallThatALaterLayerRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limited(llm.Quota{Tokens: 6000})
		cfg.Stack.Concurrency = &limiter.ConcurrencyConfig{MaxInFlight: 1, MaxWait: transport.NoWait}
		stack, _ := scripted(cfg, testkit.After(time.Second, used(10, 0)))
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() { post(t.Context(), stack, chatURL, sized(10)) })
		synctest.Wait()
		wantRefusal(t, post(t.Context(), stack, chatURL, sized(5000)), "concurrency", limiter.ErrLimited)
		if left := stateOf(t, stack, "tokens").Remaining; left != 5990 {
			t.Errorf("%v tokens are left", left)
		}
	})
}

func TestACallThatQueuedForTokensIsNotSentThroughAnOpenBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limited(llm.Quota{Tokens: 600})
		cfg.Stack.Breaker = breaker.Config{ConsecutiveFailures: 1, OpenFor: time.Hour}
		stack, _ := scripted(cfg, testkit.After(time.Second, down))
		go post(context.Background(), stack, chatURL, sized(600))
		synctest.Wait()
		wantRefusal(t, post(t.Context(), stack, chatURL, sized(100)), "breaker", breaker.ErrOpen)
	})
}

func TestALearnedLimitIsShownAndMakesNobodyWaitWhilePlentyRemains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events, remaining := new(testkit.Events), 60_000
		stack, _ := scripted(llm.Config{}, func(req *http.Request) (*http.Response, error) {
			remaining -= 1000
			return used(1000, 0, stating(60_000, remaining)...)(req)
		})
		for i := range 59 {
			if got := post(transport.WithObservers(t.Context(), events), stack, chatURL, sized(1000)); got.Err != nil || (got.Took > 0) != (i == 58) {
				t.Fatalf("call %d got %+v", i, got)
			}
		}
		state, learned := stateOf(t, stack, "tokens"), events.Of(transport.EventQuota)
		if state.Rate != 1000 || state.Source != "headers" || state.Remaining != 1000 || len(learned) != 1 || learned[0].Scope != "a" {
			t.Errorf("state %+v, events %+v", state, learned)
		}
	})
}

func TestWhichHeadersAreLearned(t *testing.T) {
	anthropic := func(kind, limit string) string {
		return "Anthropic-Ratelimit-" + kind + "-Limit " + limit + " Anthropic-Ratelimit-" + kind + "-Remaining 1000 "
	}
	for header, want := range map[string]int{
		anthropic("Input-Tokens", "9000") + anthropic("Output-Tokens", "2000") + anthropic("Tokens", "2000"): 2,
		anthropic("Input-Tokens", "9000") + anthropic("Output-Tokens", "2000") + anthropic("Tokens", "5000"): 3,
		"X-Ratelimit-Limit-Project-Tokens 9000 X-Ratelimit-Remaining-Project-Tokens 10":                      1,
		"X-Ratelimit-Limit-Tokens -1 X-Ratelimit-Remaining-Tokens -1":                                        0,
		"X-Ratelimit-Limit-Tokens 0 X-Ratelimit-Remaining-Tokens 0":                                          0,
		"X-Ratelimit-Limit-Tokens 5 X-Ratelimit-Remaining-Tokens 0":                                          0, // and yet 100 were served
		"X-Ratelimit-Limit-Tokens 9223372036854775808 X-Ratelimit-Remaining-Tokens 0":                        0,
	} {
		stack, _ := scripted(llm.Config{}, used(100, 0, strings.Fields(header)...))
		post(t.Context(), stack, messagesURL, sized(100))
		if got := statesOf(stack, "tokens"); len(got) != want {
			t.Errorf("%s: learned %+v", header, got)
		}
	}
	var cfg llm.Config
	cfg.Stack.Adaptive.Disabled = true
	stack, _ := scripted(cfg, used(100, 0, stating(6000, 0)...))
	if post(t.Context(), stack, chatURL, sized(100)); len(statesOf(stack, "tokens")) > 0 {
		t.Error("a limit was learned with learning off")
	}
}

func TestAWrongLimitHeals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, _ := scripted(llm.Config{}, used(1, 0, stating(1, 0)...), used(100, 0))
		post(t.Context(), stack, chatURL, sized(1))
		wantRefusal(t, post(t.Context(), stack, chatURL, sized(100)), "tokens", limiter.ErrTooLarge)
		time.Sleep(2 * time.Minute)
		post(t.Context(), stack, chatURL, sized(100)).Want(t, http.StatusOK, usage(100, 0))
	})
}

func TestAPanicBeneathLeavesNoTokensHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limited(llm.Quota{Tokens: 600})
		cfg.MaxKeys = 1
		stack, _ := scripted(cfg, func(*http.Request) (*http.Response, error) { panic("beneath") }, used(1, 0))
		func() {
			defer func() { _ = recover() }()
			post(t.Context(), stack, chatURL, sized(600))
		}()
		wantTotal(t, stack, llm.Row{Requests: 1, Errors: 1, Unknown: 1})
		time.Sleep(time.Minute)
		post(t.Context(), stack, chatURL, `{"model":"b"}`).Want(t, http.StatusOK, usage(1, 0))
	})
}

// Short questions with long answers must not make a long question look many times its size.
func TestLongAnswersAddToAnEstimateAndDoNotMultiplyIt(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg      llm.Config
		header   []string
		low, top float64
	}{
		"configured": {limited(llm.Quota{Tokens: 60_000}), nil, 12_000, 17_000},
		"learned":    {llm.Config{}, stating(60_000, 60_000), 10_000, 10_000}, // OpenAI's count leaves output out
	} {
		synctest.Test(t, func(t *testing.T) {
			stack, script := scripted(tc.cfg, used(10, 2000, tc.header...))
			for range 5 {
				post(t.Context(), stack, chatURL, sized(10))
			}
			time.Sleep(time.Minute)
			script.Then(func(req *http.Request) (*http.Response, error) {
				if taken := 60_000 - stateOf(t, stack, "tokens").Remaining; taken < tc.low || taken > tc.top {
					t.Errorf("%s: %v tokens were taken", name, taken)
				}
				return used(1, 1)(req)
			})
			post(t.Context(), stack, chatURL, sized(10_000)).Want(t, http.StatusOK, usage(1, 1))
		})
	}
}

func TestALearnedLimitAllowsForEstimatesThatRunHigh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, _ := scripted(llm.Config{}, used(500, 0, stating(6000, 5500)...))
		post(t.Context(), stack, chatURL, sized(1000))
		wantRefusal(t, post(t.Context(), stack, chatURL, sized(13_000)), "tokens", limiter.ErrTooLarge)
		wantRefusal(t, post(t.Context(), stack, chatURL, sized(10, `"max_tokens":7000,`)), "tokens", limiter.ErrTooLarge)
		post(t.Context(), stack, chatURL, sized(8000)).Want(t, http.StatusOK, usage(500, 0))
	})
}

func TestAPromptThatIsLargerThanItsEstimateWaitsForMoreAfterA429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &tokenServer{scenario: scenario{limit: llm.Quota{Tokens: 40_000}}, input: minuteBucket(40_000)}
		stack := llm.New(llm.Config{Stack: steady.Config{Base: server}})
		call := func(estimate, actual int) testkit.Result {
			return post(t.Context(), stack, chatURL, sized(estimate, fmt.Sprintf(`"metadata":{"input":%d},`, actual)))
		}
		call(39_000, 39_000)
		var others sync.WaitGroup
		defer others.Wait()
		others.Go(func() { // they take what the refused prompt leaves in the bucket
			for range 40 {
				time.Sleep(4 * time.Second)
				others.Go(func() { call(2500, 2500) })
			}
		})
		if got := call(10_000, 14_000); got.Status != http.StatusOK || got.Attempts != 2 {
			t.Errorf("got %+v, want an answer at the second attempt", got)
		}
	})
}

func TestTheFirstReadingAllowsForTheCallsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := &tokenServer{scenario: scenario{limit: llm.Quota{Tokens: 60_000}, perToken: time.Second}, input: minuteBucket(60_000)}
		stack := llm.New(llm.Config{Stack: steady.Config{Base: server}})
		var calls sync.WaitGroup
		for _, output := range []int{0, 20, 20, 20, 20, 20, 0, 0, 0} { // only the first is answered before the last three leave
			calls.Go(func() {
				post(t.Context(), stack, chatURL, sized(10_000, fmt.Sprintf(`"metadata":{"input":10000,"output":%d},`, output)))
			})
			time.Sleep(90 * time.Millisecond)
		}
		if calls.Wait(); server.refused > 0 {
			t.Errorf("%d calls were refused", server.refused)
		}
	})
}
