package llm_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

func noting(told *[]llm.Usage) func(context.Context, llm.Usage) {
	return func(_ context.Context, u llm.Usage) { *told = append(*told, u) }
}

func TestOnUsageHearsOfEachAttemptThatMayCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told []llm.Usage
		stack, _ := scripted(llm.Config{Prices: dollarAToken, OnUsage: noting(&told)},
			testkit.Answer(http.StatusTooManyRequests, ""), testkit.Answer(http.StatusInternalServerError, "", "X-Request-Id", "req_1"),
			testkit.Answer(http.StatusOK, `{"id":"chat_2","model":"a-2026","usage":{"prompt_tokens":3,"completion_tokens":4}}`))
		post(transport.WithTenant(t.Context(), "acme"), stack, chatURL+"?key=secret", hello)
		failed := llm.Usage{Tenant: "acme", Model: "a", Host: "api.test", Path: "/v1/chat/completions"}
		answered := failed
		failed.RequestID, failed.Failed, failed.Unknown = "req_1", true, true
		answered.RequestID, answered.AnsweredAs, answered.Input, answered.Output, answered.Cost = "chat_2", "a-2026", 3, 4, 7*llm.Dollar
		if want := []llm.Usage{failed, answered}; !slices.Equal(told, want) {
			t.Errorf("got  %+v\nwant %+v", told, want)
		}
	})
}

func TestAStreamThatIsStoppedEarlyIsChargedAnEstimate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var told []llm.Usage
		stack, _ := scripted(llm.Config{Prices: dollarAToken, OnUsage: noting(&told), MaxSpend: 1000 * llm.Dollar},
			streaming(append(slices.Repeat([]part{{time.Millisecond, word, nil}}, 200), part{text: lastWords})...))
		resp, err := stack.RoundTrip(request(t.Context(), chatURL, `{"model":"a","stream":true,"input":"`+strings.Repeat("word", 9)+`"}`))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.CopyN(io.Discard, resp.Body, int64(191*len(word)))
		_ = resp.Body.Close()
		if len(told) != 1 || !told[0].Estimated || told[0].Failed || told[0].Input != 9 || told[0].Output != 191 || told[0].Cost != 200*llm.Dollar {
			t.Errorf("got %+v", told)
		}
		wantTotal(t, stack, llm.Row{Requests: 1, Unknown: 1, Cost: 200 * llm.Dollar, Estimated: 200 * llm.Dollar})
		if left := stateOf(t, stack, "spend").Remaining; left != 800 {
			t.Errorf("%v dollars are left", left)
		}
	})
}

func TestOnUsageOutlivesItsCallAndMayPanic(t *testing.T) {
	var logged strings.Builder
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)
	synctest.Test(t, func(t *testing.T) {
		stack, _ := scripted(llm.Config{OnUsage: func(ctx context.Context, _ llm.Usage) {
			if ctx.Err() == nil {
				panic("no database")
			}
		}}, streaming(part{text: word}, part{pause: time.Hour}))
		ctx, cancel := context.WithCancel(t.Context())
		_, _ = stack.RoundTrip(request(ctx, chatURL, helloStream)) //nolint:bodyclose // so that it ends on another goroutine
		cancel()
		synctest.Wait()
	})
	if !strings.Contains(logged.String(), "OnUsage panicked: no database") {
		t.Errorf("logged %q", logged.String())
	}
}

func TestEveryMeteredEndpointCountsAgainstTheCap(t *testing.T) {
	const counts = `{"usage":{"input_tokens":3,"output_tokens":4}}`
	for path, answer := range map[string]string{
		"/v1/completions": usage(3, 4), "/v1/responses/compact": counts, "/model/a/invoke": counts,
		"/v1/publishers/anthropic/models/a:rawPredict": counts,
		"/model/a/converse":                            `{"usage":{"inputTokens":3,"outputTokens":4}}`,
		"/api/chat":                                    `{"done":true,"prompt_eval_count":3,"eval_count":4}`,
		"/api/generate":                                `{"done":true,"prompt_eval_count":3,"eval_count":4}`,
	} {
		t.Run(path, func(t *testing.T) {
			stack, script := scripted(llm.Config{Prices: dollarAToken, MaxSpend: 7 * llm.Dollar, Models: []string{"b"}, LastResort: llm.Reply("Sorry.")},
				testkit.Answer(http.StatusOK, answer))
			post(t.Context(), stack, host+path, hello).Want(t, http.StatusOK, answer)
			wantRefusal(t, post(t.Context(), stack, host+path, hello), "spend", llm.ErrMaxSpend)
			wantTotal(t, stack, llm.Row{Requests: 1, Input: 3, Output: 4, Cost: 7 * llm.Dollar})
			if sent := script.Arrivals()[0].Body; sent != hello {
				t.Errorf("a list that was meant for another API changed the request to %s", sent)
			}
		})
	}
}

func TestAListOfModelsAppliesToASecondaryEndpointThatNamesOneOfThem(t *testing.T) {
	stack, script := scripted(llm.Config{Stack: noRetries, Models: []string{"a", "b"}}, testkit.Answer(http.StatusBadGateway, ""), used(1, 1))
	if post(t.Context(), stack, host+"/v1/completions", hello); modelsTried(script) != "a b" {
		t.Errorf("tried %q", modelsTried(script))
	}
}

func TestCallsThatAreNotUnderstoodAreReported(t *testing.T) {
	var told []llm.Usage
	stack, _ := scripted(llm.Config{Prices: dollarAToken, MaxSpend: llm.Dollar, OnUsage: noting(&told)}, used(1, 0))
	for _, path := range []string{"/v1/images/generations", "/v2/new", "/v1/files", "/v1/messages/count_tokens"} {
		post(t.Context(), stack, host+path, hello).Want(t, http.StatusOK, usage(1, 0))
	}
	wantTotal(t, stack, llm.Row{Requests: 2, Unknown: 2, Unmetered: 2})
	if len(told) != 2 || !told[1].Unmetered || told[1].Path != "/v2/new" {
		t.Errorf("got %+v", told)
	}
	post(t.Context(), stack, chatURL, hello)
	wantRefusal(t, post(t.Context(), stack, host+"/v1/images/generations", hello), "spend", llm.ErrMaxSpend)
	post(t.Context(), stack, host+"/v1/refunds", "charge=7").Want(t, http.StatusOK, usage(1, 0))
}

func TestASignedRequestIsNeverAltered(t *testing.T) {
	const signature = "AWS4-HMAC-SHA256 Credential=test"
	signer := []transport.Middleware{transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Authorization", signature)
			return next.RoundTrip(req)
		})
	})}
	for name, tc := range map[string]struct {
		stack  steady.Config
		header []string
		tried  string
		asks   bool
	}{
		"by the SDK": {header: []string{"Authorization", signature}, tried: "a"},
		"per call":   {stack: steady.Config{PerCall: signer}, tried: "b"},
		"beneath":    {stack: steady.Config{PerAttempt: signer}, tried: "b c", asks: true},
	} {
		tc.stack.Retry.Disabled = true
		stack, script := scripted(llm.Config{Stack: tc.stack, Models: []string{"b", "c"}, StreamUsage: true}, testkit.Answer(http.StatusBadGateway, ""))
		testkit.Do(stack, request(t.Context(), chatURL, helloStream, tc.header...))
		if body := script.Arrivals()[0].Body; modelsTried(script) != tc.tried || strings.Contains(body, "include_usage") != tc.asks {
			t.Errorf("signed %s: tried %q, first with %s", name, modelsTried(script), body)
		}
	}
}

func TestACostThatLeavesOutAFeeIsNotCalledExact(t *testing.T) {
	const tokens = `"input_tokens":3,"output_tokens":4`
	for _, tc := range []struct{ path, answer string }{
		{"/v1/messages", `{"usage":{` + tokens + `,"server_tool_use":{"web_search_requests":N,"web_fetch_requests":2}}}`},
		{"/v1/responses", `{"tool_usage":{"web_search":{"num_requests":N}},"usage":{` + tokens + `}}`},
		{"/v1/responses", `{"usage":{` + tokens + `},"tool_usage":{"image_gen":{"input_tokens":N,"total_tokens":N}}}`},
		{"/v1/chat/completions", `{"usage":{"prompt_tokens":3,"completion_tokens":4,"completion_tokens_details":{"audio_tokens":N}}}`},
	} {
		for uses := range int64(2) {
			stack, _ := scripted(llm.Config{Prices: dollarAToken}, testkit.Answer(http.StatusOK, strings.ReplaceAll(tc.answer, "N", fmt.Sprint(uses))))
			post(t.Context(), stack, host+tc.path, hello)
			wantTotal(t, stack, llm.Row{Requests: 1, Input: 3, Output: 4, Cost: 7 * llm.Dollar, Unknown: uses})
		}
	}
}
