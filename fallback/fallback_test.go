package fallback_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

var errRefused = &transport.Refusal{Layer: "breaker", Err: errors.New("open")}

func TestWhenItMovesOn(t *testing.T) {
	for name, tc := range map[string]struct {
		first       server
		read, write string // the reason at the first target, for a GET and for a POST
	}{
		"200":             {answers(200, ""), "answered", "answered"},
		"304":             {answers(304, ""), "answered", "answered"},
		"400":             {answers(400, "{}"), "rejected", "rejected"},
		"401":             {answers(401, ""), "rejected", "rejected"},
		"402":             {answers(402, `{"error":{"message":"no"}}`), "spent", "rejected"}, // to a write, it may be a declined card
		"404":             {answers(404, ""), "rejected", "rejected"},
		"409":             {answers(409, ""), "rejected", "rejected"},
		"501":             {answers(501, ""), "rejected", "rejected"},
		"bad header":      {fails(errors.New(`net/http: invalid header field name "a b"`)), "rejected", "rejected"},
		"429":             {answers(429, ""), "throttled", "throttled"},
		"rate-limit 403":  {answers(403, "", "Retry-After", "1"), "throttled", "throttled"},
		"oversized":       {answers(429, `{"error":{"message":"Request too large for m"}}`), "throttled", "throttled"},
		"spent 429":       {answers(429, `{"error":{"type":"insufficient_quota"}}`), "spent", "spent"},
		"spent 400":       {answers(400, `{"error":{"message":"reached your specified API usage limits"}}`), "spent", "spent"},
		"529":             {answers(529, ""), "failed", "failed"},
		"503 with a wait": {answers(503, "", "Retry-After", "1"), "failed", "failed"},
		"no connection":   {refusesConnections, "failed", "failed"},
		"local refusal":   {fails(errRefused), "refused", "refused"},
		"bare 503":        {answers(503, ""), "failed", "in_doubt"},
		"500":             {answers(500, ""), "failed", "in_doubt"},
		"lost reply":      {losesReplies, "failed", "in_doubt"},
		"429 after a lost reply": {func(req *http.Request) (*http.Response, error) {
			return transport.Outcome{Attempts: 2, MayHaveRun: true}.Record(answers(429, "")(req))
		}, "throttled", "in_doubt"},
	} {
		rt := fallback.New(aThenB()).Wrap(hosts{"a": tc.first, "b": answers(200, "from b")})
		for method, reason := range map[string]string{"GET": tc.read, "POST": tc.write} {
			got, want := call(t.Context(), t, rt, method, strings.NewReader("x")), "a:"+reason
			stays := reason == "answered" || reason == "rejected" || reason == "in_doubt"
			if !stays {
				want += " b:answered"
			}
			if got.events != want || (got.body == "from b") == stays || got.answer.Degraded == stays {
				t.Errorf("%s, %s: %+v, want %s", name, method, got, want)
			}
		}
	}
}

func TestWriteInDoubt(t *testing.T) {
	cfg := aThenB()
	cfg.LastResort = sorry
	cfg.AlsoFailed = func(*http.Response, []byte) bool { return true }
	rt := fallback.New(cfg).Wrap(hosts{"a": answers(429, ""), "b": losesReplies})
	for name, got := range map[string]seen{
		"POST":       call(t.Context(), t, rt, "POST", nil),
		"keyed POST": call(t.Context(), t, rt, "POST", nil, "Idempotency-Key", "k"),
		"PUT":        call(t.Context(), t, rt, "PUT", nil),
		"at origin":  call(transport.WithRepeatable(t.Context(), transport.RepeatAtOrigin), t, rt, "POST", nil),
	} {
		// Neither the last resort nor the earlier 429 may stand in for the lost reply.
		if !errors.Is(got.err, io.ErrUnexpectedEOF) || got.outcome != (transport.Outcome{Attempts: 2, MayHaveRun: true}) {
			t.Errorf("%s: %+v", name, got)
		}
	}
	got := call(transport.WithRepeatable(t.Context(), transport.RepeatAnywhere), t, rt, "POST", nil)
	if got.body != "sorry" || !got.outcome.MayHaveRun {
		t.Errorf("repeatable anywhere: %+v", got)
	}
	rt = fallback.New(cfg).Wrap(hosts{"a": answers(409, "")})
	if got := call(t.Context(), t, rt, "POST", nil, "Idempotency-Key", "k"); got.status != 409 {
		t.Errorf("a write that is still running: %+v", got)
	}
}

func TestAllFail(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	for name, tc := range map[string]struct {
		a, b         server
		body, target string
		err          error
	}{
		"the last answer":          {a: answers(500, "a"), b: answers(503, "b"), body: "b", target: "b"},
		"whole, however long":      {a: answers(500, "a"), b: answers(503, long), body: long, target: "b"},
		"an answer over a refusal": {a: answers(500, "a"), b: fails(errRefused), body: "a", target: "a"},
		"an answer over an error":  {a: answers(500, "a"), b: losesReplies, body: "a", target: "a"},
		"an error over a refusal":  {a: losesReplies, b: fails(errRefused), err: io.ErrUnexpectedEOF},
		"refusals alone":           {a: fails(errRefused), b: fails(errRefused), err: errRefused},
	} {
		for _, lastResort := range []server{nil, fails(nil), fails(errors.New("no copy in the cache"))} {
			cfg := aThenB()
			cfg.LastResort = lastResort
			got := call(t.Context(), t, fallback.New(cfg).Wrap(hosts{"a": tc.a, "b": tc.b}), "GET", nil)
			if got.body != tc.body || got.answer.Target != tc.target || !errors.Is(got.err, tc.err) {
				t.Errorf("%s: %d bytes from %q, error %v", name, len(got.body), got.answer.Target, got.err)
			}
		}
	}
}

func TestLastResort(t *testing.T) {
	cfg := aThenB()
	cfg.LastResort = func(req *http.Request) (*http.Response, error) {
		question, err := io.ReadAll(req.Body)
		return &http.Response{Body: io.NopCloser(bytes.NewReader(question))}, err
	}
	rt := fallback.New(cfg).Wrap(hosts{"a": answers(429, ""), "b": answers(401, "")})
	got := call(t.Context(), t, rt, "POST", iotest.OneByteReader(strings.NewReader("question")))
	want := seen{
		status: 200, body: "question", answer: fallback.Answer{Target: fallback.LastResort, Degraded: true},
		outcome: transport.Outcome{Attempts: 2}, events: "a:throttled b:unauthorized last-resort:answered",
	}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAlsoFailed(t *testing.T) {
	cfg := aThenB()
	cfg.AlsoFailed = func(_ *http.Response, body []byte) bool { return string(body) == "model_not_found" }
	rt := fallback.New(cfg).Wrap(hosts{"a": answers(404, "model_not_found"), "b": answers(404, "no such file")})
	if got := call(t.Context(), t, rt, "POST", nil); got.events != "a:failed b:rejected" || got.body != "no such file" {
		t.Errorf("%+v", got)
	}
}

func TestCancellationEndsTheCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := aThenB()
		cfg.LastResort = sorry
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		got := call(ctx, t, fallback.New(cfg).Wrap(hosts{"a": answers(500, ""), "b": hangs}), "GET", nil)
		if !errors.Is(got.err, context.Canceled) || got.events != "a:failed b:canceled" {
			t.Errorf("%+v", got)
		}
	})
}

func TestFailedAnswerFreesItsSlot(t *testing.T) {
	one := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1, MaxWait: transport.NoWait, Key: func(*http.Request) string { return "" }})
	rt := fallback.New(aThenB()).Wrap(one.Wrap(hosts{"a": answers(500, strings.Repeat("x", 1<<20)), "b": answers(200, "")}))
	if got := call(t.Context(), t, rt, "GET", nil); got.status != 200 {
		t.Error(got.events)
	}
}

func TestPanicFreesTheSlot(t *testing.T) {
	one := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1, MaxWait: transport.NoWait})
	base := one.Wrap(hosts{"a": answers(404, strings.Repeat("x", 1<<20))})
	defer func() {
		if recover() == nil || call(t.Context(), t, fallback.New(fallback.Config{}).Wrap(base), "GET", nil).status != 404 {
			t.Error("want the panic to pass, and the slot to be free")
		}
	}()
	panics := func(*http.Response, []byte) bool { panic("a bug of the user's") }
	call(t.Context(), t, fallback.New(fallback.Config{AlsoFailed: panics}).Wrap(base), "GET", nil)
}

func upper(_ context.Context, body []byte) ([]byte, error) {
	return append(bytes.ToUpper(body), '!'), nil
}

func TestBodies(t *testing.T) {
	oneShot := func(text string) io.Reader { return iotest.HalfReader(strings.NewReader(text)) }
	for name, tc := range map[string]struct {
		body         io.Reader
		rewrite      func(context.Context, []byte) ([]byte, error)
		want, events string
	}{
		"with GetBody":             {strings.NewReader("over the limit"), nil, "over the limit", "a:throttled b:answered"},
		"recorded":                 {oneShot("short"), nil, "short", "a:throttled b:answered"},
		"rewritten":                {oneShot("short"), upper, "SHORT!", "a:throttled b:answered"},
		"too long to resend":       {oneShot("over the limit"), nil, "busy", "a:throttled"},
		"too long to be rewritten": {strings.NewReader("over the limit"), upper, "busy", "a:throttled b:skipped"},
	} {
		cfg := aThenB()
		cfg.MaxBody, cfg.Targets[1].RewriteBody = 8, tc.rewrite
		got := call(t.Context(), t, fallback.New(cfg).Wrap(hosts{"a": answers(429, "busy"), "b": echoes}), "POST", tc.body)
		if got.body != tc.want || got.events != tc.events {
			t.Errorf("%s: %+v", name, got)
		}
	}
	rt := fallback.New(fallback.Config{MaxBody: 1, Targets: []fallback.Target{{RewriteBody: upper}}}).Wrap(hosts{})
	if got := call(t.Context(), t, rt, "POST", oneShot("long")); !errors.Is(got.err, fallback.ErrBodyTooLarge) || got.outcome != (transport.Outcome{}) {
		t.Errorf("no target could be tried: %+v", got)
	}
}

func TestEachTargetStartsFromTheCallersRequest(t *testing.T) {
	var got []string
	base := server(func(req *http.Request) (*http.Response, error) {
		again, _ := req.GetBody()
		body, _ := io.ReadAll(again)
		got = append(got, strings.Join([]string{transport.Scope(req.Context()), req.URL.Path, req.Header.Get("Tier"), string(body)}, "|"))
		return answers(429, "")(req)
	})
	rewrite := func(_ context.Context, u *url.URL, h http.Header) error {
		u.Path += "/y"
		h["Tier"][0] = "low"
		return nil
	}
	ctx := fallback.WithTargets(t.Context(),
		fallback.Target{Scope: "small", Rewrite: rewrite, RewriteBody: upper},
		fallback.Target{Rewrite: func(context.Context, *url.URL, http.Header) error { return errors.New("no token") }},
		fallback.Target{Rewrite: func(_ context.Context, u *url.URL, _ http.Header) error { u.Host = "b"; return nil }},
		fallback.Target{Header: http.Header{"tier": nil}},
		fallback.Target{})
	s := call(ctx, t, fallback.New(aThenB()).Wrap(base), "POST", strings.NewReader("q"), "Tier", "high")
	if got, want := strings.Join(got, " "), "small|/x/y|low|Q! |/x||q |/x|high|q"; got != want {
		t.Errorf("sent %s, want %s", got, want)
	}
	if want := "small:throttled target-2:skipped target-3:skipped target-4:throttled target-5:throttled"; s.events != want {
		t.Errorf("events %s, want %s", s.events, want)
	}
}

func TestNestedLayers(t *testing.T) {
	inner := aThenB()
	inner.LastResort = sorry
	ctx := fallback.WithTargets(t.Context(), fallback.Target{Name: "outer"})
	for want, b := range map[string]server{"outer": answers(200, ""), fallback.LastResort: answers(500, "")} {
		rt := fallback.New(fallback.Config{}).Wrap(fallback.New(inner).Wrap(hosts{"a": answers(500, ""), "b": b}))
		if got := call(ctx, t, rt, "GET", nil); got.answer != (fallback.Answer{Target: want, Degraded: true}) || !strings.HasPrefix(got.events, "a:failed b:") {
			t.Errorf("%+v", got)
		}
	}
}

func TestBadConfig(t *testing.T) {
	bad := []fallback.Target{
		{Name: fallback.LastResort, BaseURL: "b/?key=hunter2", Timeout: -1},
		{BaseURL: "https://me:hunter2@b", Header: http.Header{"Authorization": {"hunter2\n"}}},
	}
	fields := []string{"Targets[0].Name", "Targets[0].BaseURL", "Targets[0].Timeout is -1ns", "Targets[1].BaseURL", `Targets[1].Header["Authorization"]`}
	for err, want := range map[error][]string{
		fallback.Config{Targets: bad, MaxBody: -1}.Validate():                                                    append([]string{"Config.BaseURL is empty", "MaxBody is -1"}, fields...),
		fallback.Config{BaseURL: "http://a?key=hunter2"}.Validate():                                              {"Config.BaseURL"},
		call(fallback.WithTargets(t.Context(), bad...), t, fallback.New(aThenB()).Wrap(hosts{}), "GET", nil).err: fields,
	} {
		for _, field := range want {
			if err == nil || !strings.Contains(err.Error(), field) || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("want %s, and no secret, in: %v", field, err)
			}
		}
	}
}

func TestLastResortIsNotReplayedAfterTheOutage(t *testing.T) {
	for _, down := range []server{refusesConnections, losesReplies} {
		base := hosts{"a": down}
		rt := steady.Chain(base, idem.NewDedupe(idem.DedupeConfig{FromContent: true}), fallback.New(fallback.Config{LastResort: sorry}))
		ask := func() string {
			req, _ := http.NewRequestWithContext(transport.WithRepeatable(t.Context(), transport.RepeatAnywhere), http.MethodPost, "http://a/x", nil)
			resp, err := rt.RoundTrip(req)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			text, _ := io.ReadAll(resp.Body)
			return string(text)
		}
		during := ask()
		base["a"] = answers(200, "real")
		if after := ask(); during != "sorry" || after != "real" {
			t.Errorf("%q during the outage, and %q after it", during, after)
		}
	}
}

func TestALastResortMayShareItsHeaderBetweenCalls(t *testing.T) {
	shared := http.Header{"Content-Type": {"text/plain"}}
	rt := fallback.New(fallback.Config{LastResort: func(*http.Request) (*http.Response, error) {
		return &http.Response{Header: shared}, nil
	}}).Wrap(hosts{"a": refusesConnections})
	if got := call(t.Context(), t, rt, "GET", nil); got.answer.Target != fallback.LastResort || len(shared) != 1 {
		t.Errorf("got %+v, and the shared header is now %v", got, shared)
	}
}
