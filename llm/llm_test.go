package llm_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

const (
	host        = "https://api.test"
	chatURL     = host + "/v1/chat/completions"
	messagesURL = host + "/v1/messages"
	hello       = `{"model":"a","messages":[{"role":"user","content":"Hello"}]}`
	helloStream = `{"model":"a","stream":true}`
)

func request(ctx context.Context, url, body string, header ...string) *http.Request {
	return testkit.Request(ctx, http.MethodPost, url, strings.NewReader(body), header...)
}

func post(ctx context.Context, rt http.RoundTripper, url, body string) testkit.Result {
	return testkit.Do(rt, request(ctx, url, body))
}

func usage(input, output int) string {
	return fmt.Sprintf(`{"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`, input, output)
}

func used(input, output int, header ...string) testkit.Step {
	return testkit.Answer(http.StatusOK, usage(input, output), header...)
}

// scripted returns the stack of cfg over a script.
func scripted(cfg llm.Config, steps ...testkit.Step) (*llm.Stack, *testkit.Script) {
	script := testkit.Play(steps...)
	cfg.Stack.Base = script
	return llm.New(cfg), script
}

func wantTotal(t *testing.T, stack *llm.Stack, want llm.Row) {
	t.Helper()
	if got := stack.Report().Total; got != want {
		t.Errorf("total\n got %+v\nwant %+v", got, want)
	}
}

func wantRefusal(t *testing.T, got testkit.Result, layer string, reason error) {
	t.Helper()
	var refusal *transport.Refusal
	if !errors.As(got.Err, &refusal) || refusal.Layer != layer || !errors.Is(got.Err, reason) {
		t.Errorf("got %d, %v; want a refusal by %s: %v", got.Status, got.Err, layer, reason)
	}
}

func serve(t *testing.T) (*steadytest.Provider, string) {
	p := steadytest.NewProvider(steadytest.Config{})
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	return p, server.URL
}

var quickRetries = steady.Config{Retry: retry.Config{MaxBackoff: time.Millisecond}}

// generations are a call of each format, unary and streamed.
var generations = []struct{ path, body string }{
	{"/v1/chat/completions", hello}, {"/v1/chat/completions", helloStream},
	{"/v1/responses", hello}, {"/v1/responses", helloStream},
	{"/v1/messages", hello}, {"/v1/messages", helloStream},
	{"/v1beta/models/a:generateContent", `{}`}, {"/v1beta/models/a:streamGenerateContent?alt=sse", `{}`},
}

func TestEveryFormatRetriesFallsBackAndMatchesTheLedger(t *testing.T) {
	for _, g := range generations {
		p, base := serve(t)
		stack := llm.New(llm.Config{Stack: quickRetries, Models: []string{"a", "b"}, LastResort: llm.Reply("Sorry."), StreamUsage: true})
		ctx, answered := fallback.Track(t.Context())
		call := func(want fallback.Answer, text string) {
			t.Helper()
			if got := post(ctx, stack, base+g.path, g.body); got.Status != http.StatusOK || got.Err != nil || answered() != want || !strings.Contains(got.Body, text) {
				t.Errorf("%v: %+v from %+v, want %q from %+v", g, got, answered(), text, want)
			}
		}
		p.Script(steadytest.Throttle, steadytest.LostReply, steadytest.OverloadedStream)
		call(fallback.Answer{Target: "a"}, "help?")
		p.SetOutage("a", steadytest.OverloadedStream)
		call(fallback.Answer{Target: "b", Degraded: true}, "help?")
		p.SetOutage("b", steadytest.SpentCredit)
		call(fallback.Answer{Target: fallback.LastResort, Degraded: true}, "Sorry.")

		report, ledger := stack.Report(), p.Ledger()
		for _, row := range report.Rows {
			if got := (steadytest.Usage{Requests: int(row.Requests - row.Errors), Input: int(row.Input), Output: int(row.Output),
				Cached: int(row.Cached), Reasoning: int(row.Reasoning)}); got != ledger.Reported[row.Model] {
				t.Errorf("%v: %s used %+v, but the ledger has %+v", g, row.Model, got, ledger.Reported[row.Model])
			}
		}
		if len(report.Rows) != 2 || int(report.Total.Requests) != ledger.Requests {
			t.Errorf("%v: %d requests arrived, but the report is\n%v", g, ledger.Requests, report)
		}
	}
}

func TestOnlyWhatCreatesNothingLastingIsRepeatedAfterDoubt(t *testing.T) {
	for _, tc := range []struct {
		path, body string
		sent       int
	}{
		{"/v1/chat/completions", hello, 2},
		{"/v1/embeddings", hello, 2},
		{"/v1/messages/count_tokens", hello, 2},
		{"/v1/responses", hello, 2},
		{"/v1/responses", `{"model":"a","background":true}`, 1},
		{"/v1/responses", `{"model":"a","conversation":{"id":"c"}}`, 1},
		{"/v1/messages", `{"model":"a","thread":{"type":"continue","previous_message_id":"m"}}`, 1},
		{"/v1/responses", `not JSON`, 1},
		{"/v1/completions", hello, 2},
		{"/model/a/converse", `{}`, 2},
		{"/api/chat", hello, 2},
		{"/api/chat", `{"model":"a","id":"chat-7","messages":[]}`, 1},
		{"/courses/7/completions", `{"user":"ann"}`, 1},
		{"/v1/messages/batches", hello, 1},
		{"/v1/files", hello, 1},
		{"/v1/moderations", `{"input":"Hello"}`, 2},
		{"/v1/responses", `{"prompt":{"id":"pmpt_1"}}`, 2},
		{"/v1/chat/completions", `{"messages":[]}`, 2},
		// Other kinds of API have these paths too.
		{"/v1/messages", `{"to":"+15550100","text":"Your order has shipped"}`, 1},
		{"/surveys/7/responses", `{"prompt":"How did we do?","score":5}`, 1},
		{"/collections/c/embeddings", `{"vector":[1]}`, 1},
		{"/posts/7/moderations", `{"action":"warn"}`, 1},
	} {
		for _, doubt := range []testkit.Step{testkit.Lost(io.EOF), testkit.Answer(http.StatusInternalServerError, "")} {
			synctest.Test(t, func(t *testing.T) {
				stack, script := scripted(llm.Config{Models: []string{"a", "b"}, LastResort: llm.Reply("Sorry.")}, doubt, used(1, 1))
				if got := post(t.Context(), stack, host+tc.path, tc.body); script.Sent() != tc.sent || (got.Status == http.StatusOK) != (tc.sent == 2) {
					t.Errorf("%s %s: sent %d times, want %d; got %+v", tc.path, tc.body, script.Sent(), tc.sent, got)
				}
			})
		}
	}
}

func TestWhatCannotBeReadPassesUntouchedAndIsUnmetered(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(w, hello)
	_ = w.Close()
	long := hello + strings.Repeat(" ", 100)
	for name, tc := range map[string]struct {
		body, answer         string
		header, answerHeader []string
		unknownLength        bool
	}{
		"not JSON":          {body: "model=a", answer: usage(1, 1)},
		"empty":             {answer: usage(1, 1)},
		"compressed":        {body: zipped.String(), header: []string{"Content-Encoding", "gzip"}, answer: usage(1, 1)},
		"too long":          {body: long, answer: usage(1, 1)},
		"too long, chunked": {body: long, answer: usage(1, 1), unknownLength: true},
		"HTML answer":       {body: `{"model":"b"}`, answer: "<p>hi"},
		"compressed answer": {body: `{"model":"b"}`, answer: zipped.String(), answerHeader: []string{"Content-Encoding", "gzip"}},
	} {
		t.Run(name, func(t *testing.T) {
			stack, script := scripted(llm.Config{Models: []string{"b"}, MaxBody: 128}, testkit.Answer(http.StatusOK, tc.answer, tc.answerHeader...))
			req := request(t.Context(), chatURL, tc.body, tc.header...)
			if tc.unknownLength {
				req.ContentLength, req.GetBody = -1, nil
			}
			testkit.Do(stack, req).Want(t, http.StatusOK, tc.answer)
			if got := script.Arrivals()[0].Body; got != tc.body {
				t.Errorf("the server got %q", got)
			}
			wantTotal(t, stack, llm.Row{Requests: 1, Unknown: 1, Unmetered: 1})
		})
	}
}

func TestOtherEndpointsAreLeftAloneEvenOnAnInheritedContext(t *testing.T) {
	stack, _ := scripted(llm.Config{Models: []string{"b"}}, func(req *http.Request) (*http.Response, error) {
		resp, err := used(5, 5)(req)
		resp.Request = req
		return resp, err
	})
	resp, err := stack.RoundTrip(request(t.Context(), chatURL, hello))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	inherited := context.WithoutCancel(resp.Request.Context())
	testkit.Get(inherited, stack, host+"/v1/models").Want(t, http.StatusOK, usage(5, 5))
	wantTotal(t, stack, llm.Row{})
}

func TestTheUsersLayersAreKeptInTheirPlaces(t *testing.T) {
	var seen []string
	note := func(place string) []transport.Middleware {
		return []transport.Middleware{transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
			return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				seen = append(seen, fmt.Sprint(place, ":", transport.Scope(req.Context()), ":", transport.RepeatableOf(req) == transport.RepeatAnywhere))
				return next.RoundTrip(req)
			})
		})}
	}
	stack, _ := scripted(llm.Config{
		Models: []string{"b", "c"},
		Stack:  steady.Config{Retry: retry.Config{Disabled: true}, PerCall: note("call"), ExtraLimiters: note("limit"), PerAttempt: note("attempt")},
	}, testkit.Answer(http.StatusBadGateway, ""), used(1, 1))
	post(t.Context(), stack, chatURL, hello)
	if got, want := strings.Join(seen, " "), "call::true limit:b:true attempt:b:true limit:c:true attempt:c:true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestValidateNamesEveryBadField(t *testing.T) {
	err := llm.Config{
		Stack:  steady.Config{Retry: retry.Config{MaxAttempts: -1}, PerCall: []transport.Middleware{fallback.New(fallback.Config{})}},
		Models: []string{""}, Tiers: map[string][]string{"best": nil}, ModelTimeout: -1, LastResort: llm.Reply(""),
		Quotas: map[string]llm.Quota{"a": {Output: -2}}, MaxWait: -2, MaxQueue: -1,
		Prices: map[string]llm.Price{"a": {Cached: llm.Dollars(1e30)}}, MaxSpend: -1, FirstEventWait: -2, MaxBody: -1, MaxModels: -1, MaxKeys: -1,
		Budgets: llm.BudgetConfig{Lease: 1, MaxAccounts: -1},
	}.Validate()
	for _, field := range []string{
		"Models", `Tiers["best"]`, "ModelTimeout", "LastResort", `Quotas["a"].Output`, "MaxWait", "MaxQueue", `Prices["a"].Cached`,
		"MaxSpend", "FirstEventWait", "MaxBody", "MaxModels", "MaxKeys", "Budgets.Lease", "Budgets.MaxAccounts",
	} {
		if !strings.Contains(fmt.Sprint(err), "llm.Config."+field+" is") {
			t.Errorf("%s is not named in: %v", field, err)
		}
	}
	if !strings.Contains(fmt.Sprint(err), "retry.Config.MaxAttempts") {
		t.Errorf("the stack's own error is missing from: %v", err)
	}
	if (llm.Config{MaxSpend: llm.Dollar}).Validate() == nil {
		t.Error("a cap with no prices is valid")
	}
}
