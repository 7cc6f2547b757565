package steadytest_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/steadytest"
)

func record(p *steadytest.Provider, path, body, key string) *httptest.ResponseRecorder {
	req := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	req.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	p.ServeHTTP(w, req)
	return w
}

func TestQuota(t *testing.T) {
	for hints, want := range map[steadytest.Hints]string{steadytest.QuotaHeaders: "1 250 2 0 500ms", steadytest.RetryAfter: "1", steadytest.NoHints: ""} {
		synctest.Test(t, func(t *testing.T) {
			p := steadytest.NewProvider(steadytest.Config{Rate: 4, Burst: 2, Hints: hints})
			order := func() *httptest.ResponseRecorder { return record(p, "/orders", `{"order":"a"}`, "") }
			order()
			order()
			h := order().Header()
			got := strings.TrimSpace(strings.Join([]string{
				h.Get("Retry-After"), h.Get("Retry-After-Ms"), h.Get("X-Ratelimit-Limit-Requests"),
				h.Get("X-Ratelimit-Remaining-Requests"), h.Get("X-Ratelimit-Reset-Requests"),
			}, " "))
			if got != want {
				t.Errorf("hints %d: the 429 says %q, want %q", hints, got, want)
			}
			time.Sleep(250 * time.Millisecond)
			order()
			if l := p.Ledger(); l.Requests != 4 || l.Throttled != 1 || l.Effects["a"] != 3 || l.Duplicates != 2 {
				t.Errorf("ledger %+v", l)
			}
		})
	}
}

func TestKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const path, form = "/v1/payment_intents", "amount=5&metadata[order]=a"
		p := steadytest.NewProvider(steadytest.Config{Latency: time.Second})
		go record(p, path, form, "k")
		synctest.Wait()
		running := record(p, path, form, "k")
		time.Sleep(2 * time.Second)
		replayed, changed := record(p, path, form, "k"), record(p, path, form+"b", "k")
		if running.Code != 409 || replayed.Code != 200 || replayed.Header().Get("Idempotent-Replayed") != "true" || changed.Code != 400 {
			t.Errorf("running %d, replayed %d, changed %d", running.Code, replayed.Code, changed.Code)
		}
		if l := p.Ledger(); l.Effects["a"] != 1 || l.Replays != 1 {
			t.Errorf("ledger %+v", l)
		}
	})
}

func TestLostReplyDoesTheWork(t *testing.T) {
	for ignore, effects := range map[bool]int{false: 1, true: 3} {
		p := steadytest.NewProvider(steadytest.Config{IgnoreKeys: ignore})
		server := httptest.NewServer(p)
		t.Cleanup(server.Close)
		p.Script(steadytest.LostReply, steadytest.CutShort)
		for try := range 3 {
			req, _ := http.NewRequest(http.MethodPost, server.URL+"/orders", strings.NewReader(`{"order":"a"}`))
			req.Header.Set("Idempotency-Key", "k")
			resp, err := server.Client().Do(req)
			if err == nil {
				_, err = io.ReadAll(resp.Body)
				resp.Body.Close()
			}
			if (err == nil) != (try == 2) {
				t.Errorf("try %d: error %v", try, err)
			}
		}
		if l := p.Ledger(); l.Effects["a"] != effects || l.Lost != 2 {
			t.Errorf("IgnoreKeys %v: ledger %+v", ignore, l)
		}
	}
}

func TestVendors(t *testing.T) {
	for path, counts := range map[string][2]string{ // the fields that sum to the input, and to the output
		"/v1/chat/completions":             {"usage.[prompt_tokens]", "usage.[completion_tokens]"},
		"/v1/responses":                    {"usage.[input_tokens]", "usage.[output_tokens]"},
		"/v1/embeddings":                   {"usage.[prompt_tokens]", "usage.[]"},
		"/v1/messages":                     {"usage.[input_tokens,cache_read_input_tokens]", "usage.[output_tokens]"},
		"/v1beta/models/m:generateContent": {"usageMetadata.[promptTokenCount]", "usageMetadata.[candidatesTokenCount,thoughtsTokenCount]"},
	} {
		p := steadytest.NewProvider(steadytest.Config{})
		p.SetOutage("other", steadytest.ServerError)
		ask := func() *httptest.ResponseRecorder { return record(p, path, `{"model":"m","input":"some words"}`, "") }
		body := ask().Body.String()
		var got [2]int
		for i, fields := range counts {
			for _, n := range gjson.Get(body, fields).Array() {
				got[i] += int(n.Int())
			}
		}
		if u := p.Ledger().Reported["m"]; u.Input == 0 || got != [2]int{u.Input, u.Output} {
			t.Errorf("%s reports %v, the ledger %+v", path, got, u)
		}
		for fault, want := range map[steadytest.Fault]signal.Kind{
			steadytest.Throttle: signal.Throttled, steadytest.SpentCredit: signal.Spent, steadytest.ServerError: signal.Failed, steadytest.BadRequest: signal.Final,
		} {
			p.SetOutage("m", fault)
			if got := signal.Read(ask().Result()).Kind; got != want {
				t.Errorf("%s: fault %d reads as %d, want %d", path, fault, got, want)
			}
		}
	}
}

func TestChatStreamReportsUsageOnlyIfAsked(t *testing.T) {
	p := steadytest.NewProvider(steadytest.Config{})
	silent := record(p, "/chat/completions", `{"model":"m","stream":true}`, "").Body.String()
	asked := record(p, "/chat/completions", `{"model":"m","stream":true,"stream_options":{"include_usage":true}}`, "").Body.String()
	if strings.Contains(silent, "usage") || !strings.Contains(asked, "prompt_tokens") || !strings.HasSuffix(asked, "data: [DONE]\n\n") {
		t.Errorf("not asked:\n%s\nasked:\n%s", silent, asked)
	}
	if l := p.Ledger(); l.Billed["m"].Requests != 2 || l.Reported["m"].Requests != 1 {
		t.Errorf("ledger %+v", l)
	}
}
