package llm_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

var (
	noRetries = steady.Config{Retry: retry.Config{Disabled: true}}
	down      = testkit.Answer(http.StatusServiceUnavailable, "down")
)

func modelsTried(script *testkit.Script) string {
	var models []string
	for _, arrival := range script.Arrivals() {
		models = append(models, gjson.Get(arrival.Body, "model").Str)
	}
	return strings.Join(models, " ")
}

func TestWhichModelsAreTried(t *testing.T) {
	ctx := t.Context()
	for name, tc := range map[string]struct {
		ctx       context.Context
		url, want string
	}{
		"the client's list": {ctx, chatURL, "b c"},
		"a tier":            {llm.WithTier(ctx, "best"), chatURL, "d a"},
		"one call's list":   {llm.WithModels(llm.WithTier(ctx, "best"), "e"), chatURL, "e"},
		"no list":           {llm.WithModels(ctx), chatURL, "a"},
		"embeddings":        {ctx, host + "/v1/embeddings", "a"},
		"an unknown tier":   {llm.WithTier(ctx, "bset"), chatURL, ""},
		"an empty name":     {llm.WithModels(ctx, "a", ""), chatURL, ""},
	} {
		stack, script := scripted(llm.Config{Stack: noRetries, Models: []string{"b", "c"}, Tiers: map[string][]string{"best": {"d", "a"}}}, down)
		got := post(tc.ctx, stack, tc.url, hello)
		if tried := modelsTried(script); tried != tc.want || (got.Body == "down") != (tc.want != "") {
			t.Errorf("%s: tried %q, want %q; got %+v", name, tried, tc.want, got)
		}
	}
}

func TestFallbackChangesTheModelAndNothingElse(t *testing.T) {
	const body = "{ \"seed\":12345678901234567890,\n\"model\" : \"%s\", \"user\":\"<\\u00e9>\" }"
	const gemini = host + "/v1beta/models/%s:generateContent?key=k&b=%%2F"
	var urls []string
	stack, script := scripted(llm.Config{Stack: noRetries, Models: []string{"b", "longer"}}, func(req *http.Request) (*http.Response, error) {
		urls = append(urls, req.URL.String())
		return down(req)
	})
	post(t.Context(), stack, chatURL, fmt.Sprintf(body, "a"))
	req := request(t.Context(), fmt.Sprintf(gemini, "a"), fmt.Sprintf(body, "a"))
	testkit.Do(stack, req)
	for i, model := range []string{"b", "longer", "a", "a"} {
		if got, want := script.Arrivals()[i].Body, fmt.Sprintf(body, model); got != want {
			t.Errorf("sent %s, want %s", got, want)
		}
	}
	if want := []string{chatURL, chatURL, fmt.Sprintf(gemini, "b"), fmt.Sprintf(gemini, "longer")}; !slices.Equal(urls, want) {
		t.Errorf("sent to %q, want %q", urls, want)
	}
	if req.URL.String() != fmt.Sprintf(gemini, "a") {
		t.Errorf("the caller's request now has %s", req.URL)
	}
}

func TestTheCallersOwnMistakeGoesToNoOtherModel(t *testing.T) {
	stack, script := scripted(llm.Config{Models: []string{"a", "b"}, LastResort: llm.Reply("Sorry.")}, testkit.Answer(http.StatusBadRequest, "bad"))
	post(t.Context(), stack, chatURL, hello).Want(t, http.StatusBadRequest, "bad")
	if script.Sent() != 1 {
		t.Errorf("sent %d times", script.Sent())
	}
}

func TestADeadModelOpensOnlyItsOwnBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, script := scripted(llm.Config{Stack: noRetries, Models: []string{"a", "b"}}, func(req *http.Request) (*http.Response, error) {
			if transport.Scope(req.Context()) == "a" {
				return down(req)
			}
			return used(1, 1)(req)
		})
		for range 100 {
			post(t.Context(), stack, chatURL, hello).Want(t, http.StatusOK, usage(1, 1))
		}
		if tried := strings.Count(modelsTried(script), "a"); tried > 25 {
			t.Errorf("the dead model got %d calls", tried)
		}
	})
}

func TestASlowModelGivesWayAfterModelTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, _ := scripted(llm.Config{Models: []string{"a", "b"}, ModelTimeout: 3 * time.Second}, testkit.After(time.Hour, down), used(1, 1))
		if got := post(t.Context(), stack, chatURL, hello); got.Status != http.StatusOK || got.Took != 3*time.Second {
			t.Errorf("got %+v", got)
		}
		wantTotal(t, stack, llm.Row{Requests: 2, Errors: 1, Input: 1, Output: 1, Unknown: 2, Unpriced: 1})
	})
}

func TestARedirectKeepsTheModelThatWasTried(t *testing.T) {
	moved := testkit.Answer(http.StatusTemporaryRedirect, "", "Location", "/eu/v1/chat/completions")
	for want, steps := range map[string][]testkit.Step{"b b": {moved, used(1, 1)}, "b c c": {down, moved, used(1, 1)}} {
		stack, script := scripted(llm.Config{Stack: noRetries, Models: []string{"b", "c"}}, steps...)
		resp, err := (&http.Client{Transport: stack}).Do(request(t.Context(), chatURL, hello))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		rows := stack.Report().Rows
		if last := rows[len(rows)-1]; modelsTried(script) != want || last.Input != 1 || last.Requests != 2 {
			t.Errorf("tried %q, want %q; report %+v", modelsTried(script), want, rows)
		}
	}
}

func TestAModelThatTheUsersOwnFallbackNamesStands(t *testing.T) {
	cfg := llm.Config{Stack: noRetries, Models: []string{"b", "c"}}
	cfg.Stack.PerCall = []transport.Middleware{fallback.New(fallback.Config{
		BaseURL: host, LastResort: llm.Reply("Sorry."),
		Targets: []fallback.Target{{}, {BaseURL: "https://gateway.test", RewriteBody: func(_ context.Context, body []byte) ([]byte, error) {
			return bytes.Replace(body, []byte(`"b"`), []byte(`"vendor/b"`), 1), nil
		}}},
	})}
	stack, script := scripted(cfg, down)
	if got := post(t.Context(), stack, chatURL, hello); modelsTried(script) != "b c vendor/b" || !strings.Contains(got.Body, "Sorry.") {
		t.Errorf("tried %q, and got %+v", modelsTried(script), got)
	}
	if rows := stack.Report().Rows; len(rows) != 3 || rows[2].Model != "vendor/b" {
		t.Errorf("report %+v", rows)
	}
}

func TestDedupeSharesNeitherALastResortNorAnotherTiersAnswer(t *testing.T) {
	cfg := llm.Config{Stack: noRetries, LastResort: llm.Reply("Sorry.")}
	cfg.Stack.PerCall = []transport.Middleware{idem.NewDedupe(idem.DedupeConfig{FromContent: true})}
	stack, script := scripted(cfg, down, used(5, 1))
	if got := post(t.Context(), stack, chatURL, hello); !strings.Contains(got.Body, "Sorry.") {
		t.Errorf("got %+v", got)
	}
	for _, ctx := range []context.Context{t.Context(), t.Context(), llm.WithModels(t.Context(), "b")} {
		post(ctx, stack, chatURL, hello).Want(t, http.StatusOK, usage(5, 1))
	}
	if total := stack.Report().Total; modelsTried(script) != "a a b" || total.Requests != 3 || total.Input != 10 {
		t.Errorf("tried %q, and metered %+v", modelsTried(script), total)
	}
}

func TestMadeUpModelNamesAreBoundedAndKeepNoRealOneOut(t *testing.T) {
	scopes := map[string]bool{}
	status := http.StatusNotFound
	stack, _ := scripted(llm.Config{MaxModels: 8, LastResort: llm.Reply("Sorry.")}, func(req *http.Request) (*http.Response, error) {
		scopes[transport.Scope(req.Context())] = true
		return testkit.Answer(status, usage(1, 1))(req)
	})
	for _, model := range []string{`a\nb`, fallback.LastResort, strings.Repeat("x", 1<<16)} {
		post(t.Context(), stack, chatURL, `{"model":"`+model+`"}`)
	}
	for i := range 500 {
		post(t.Context(), stack, chatURL, fmt.Sprintf(`{"model":"m%d"}`, i))
	}
	status = http.StatusOK
	for range 2 {
		post(t.Context(), stack, chatURL, `{"model":"real"}`)
	}
	for scope := range scopes {
		if len(scope) > 200 || strings.Contains(scope, "\n") {
			t.Errorf("a scope is %.40q", scope)
		}
	}
	report := stack.Report()
	if len(scopes) != 6 || !scopes["real"] || !scopes[llm.Other] || len(report.Rows) != 6 || report.Total.Requests != 505 || len(stack.Snapshot()) > 12 {
		t.Errorf("%d scopes, %d states, and the report\n%v", len(scopes), len(stack.Snapshot()), report)
	}
}

func TestAGatewayThatIsOutOfCreditGetsTheLastResort(t *testing.T) {
	stack, _ := scripted(llm.Config{LastResort: llm.Reply("Sorry.")}, testkit.Answer(http.StatusPaymentRequired, `{"error":{"message":"Insufficient Balance"}}`))
	if got := post(t.Context(), stack, chatURL, hello); !strings.Contains(got.Body, "Sorry.") {
		t.Errorf("got %+v", got)
	}
}
