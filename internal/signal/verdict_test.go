package signal

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"slices"
	"testing"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
)

const date = "Fri, 31 Dec 1999 23:59:00 GMT" // 946684740

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

type sample struct {
	name   string
	status int
	body   string
	header []string
	want   Verdict
}

func (c sample) response() *http.Response {
	resp, _ := kit.Answer(c.status, c.body, c.header...)(kit.Request(context.Background(), http.MethodPost, "http://api.test/graphql", nil))
	return resp
}

func (c sample) check(t *testing.T) {
	t.Helper()
	resp := c.response()
	if first, again := Read(resp), Read(resp); first != c.want || again != c.want {
		t.Errorf("%s, %d %.80s: got %+v, then %+v; want %+v", c.name, c.status, c.body, first, again, c.want)
	}
}

var verdicts = []sample{
	{"seconds", 429, "", []string{"Retry-After", "120"}, Verdict{Kind: Throttled, Wait: 2 * time.Minute}},
	{"decimal seconds", 429, "", []string{"Retry-After", "2.5"}, Verdict{Kind: Throttled, Wait: 2500 * time.Millisecond}},
	{"a date on the server's clock", 503, "", []string{"Date", date, "Retry-After", "Fri, 31 Dec 1999 23:59:59 GMT"}, Verdict{Kind: Overloaded, Effect: NotRun, Wait: 59 * time.Second}},
	{"a date that has passed", 503, "", []string{"Retry-After", date}, Verdict{Kind: Overloaded, Effect: NotRun}},
	{"milliseconds first", 429, "", []string{"Retry-After", "1", "Retry-After-Ms", "20.5"}, Verdict{Kind: Throttled, Wait: 20500 * time.Microsecond}},
	{"Azure", 429, "", []string{"X-Ms-Retry-After-Ms", "30"}, Verdict{Kind: Throttled, Wait: 30 * time.Millisecond}},
	{"AWS", 500, "", []string{"X-Amz-Retry-After", "40"}, Verdict{Kind: Failed, Wait: 40 * time.Millisecond}},
	{"a bad hint is passed over", 429, "", []string{"Retry-After", "3", "Retry-After-Ms", "NaN"}, Verdict{Kind: Throttled, Wait: 3 * time.Second}},
	{"a negative wait proves nothing", 503, "", []string{"Retry-After", "-1"}, Verdict{Kind: Failed}},
	{"2^63", 429, "", []string{"Retry-After", "9223372036854775808"}, Verdict{Kind: Throttled, Wait: MaxWait}},
	{"advice", 400, "", []string{"X-Should-Retry", "true"}, Verdict{Advice: DoRetry}},
	{"a replay", 500, "", []string{"Idempotent-Replayed", "true", "Stripe-Should-Retry", "true"}, Verdict{Kind: Failed, Advice: DoNotRetry}},

	{"OpenAI, passing", 429, `{"error":{"code":"rate_limit_exceeded"}}`, nil, Verdict{Kind: Throttled}},
	{"OpenAI, spent", 429, `{"error":{"code":"credit_balance_exhausted","param":null}}`, []string{"Retry-After", "9"}, Verdict{Kind: Spent}},
	{"OpenAI, spent and compressed", 429, gzipped(`{"error":{"type":"insufficient_quota"}}`), []string{"Content-Encoding", "gzip"}, Verdict{Kind: Spent}},
	{"OpenAI, too large", 429, `{"error":{"type":"tokens","message":"Request too large for gpt-4o"}}`, nil, Verdict{Kind: Oversized}},
	{"Anthropic's monthly cap", 429, `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, nil, Verdict{Kind: Spent}},
	{"Anthropic's billing", 402, `{"error":{"type":"billing_error"}}`, nil, Verdict{Kind: Spent}},
	{"a declined card", 402, `{"error":{"type":"card_error"}}`, nil, Verdict{}},
	{"Gemini, in a list", 429, `[{"error":{"code":429,"message":"check your billing","details":[{},{"retryDelay":"45.5s"}]}}]`, nil, Verdict{Kind: Throttled, Wait: 45500 * time.Millisecond}},
	{"Gemini, daily", 429, `{"error":{"code":429,"details":[{"violations":[{"quotaId":"RequestsPerDayPerProject"}]},{"retryDelay":"3s"}]}}`, nil, Verdict{Kind: Spent}},
	{"Discord", 429, `{"retry_after":1.5,"global":true}`, nil, Verdict{Kind: Throttled, Wait: 1500 * time.Millisecond, Global: true}},
	{"OpenRouter", 429, `{"error":{"code":429,"metadata":{"headers":{"X-RateLimit-Limit":"20","X-RateLimit-Remaining":"0","X-RateLimit-Reset":"1760486400000"}}}}`,
		[]string{"Date", "Tue, 14 Oct 2025 23:59:30 GMT"}, Verdict{Kind: Throttled, Wait: 30 * time.Second}},
	{"GitHub, primary", 403, "", []string{"Date", "Tue, 14 Oct 2025 23:59:30 GMT", "X-Ratelimit-Limit", "60", "X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", "1760486400"}, Verdict{Kind: Throttled, Wait: 30 * time.Second}},
	{"GitHub, secondary", 403, `{"documentation_url":"https://docs.test/#secondary-rate-limits"}`, nil, Verdict{Kind: Throttled, Wait: time.Minute, Global: true}},
	{"GitHub, forbidden", 403, `{"message":"no"}`, []string{"X-Ratelimit-Remaining", "12"}, Verdict{}},
	{"not JSON", 429, "<html>insufficient_quota", nil, Verdict{Kind: Throttled}},
}

func TestRead(t *testing.T) {
	for _, c := range verdicts {
		c.check(t)
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range slices.Concat(verdicts, vendorAnswers, anyService) {
		h := slices.Concat(c.header, make([]string, 4))
		f.Add(c.status, c.body[:min(len(c.body), 1000)], h[0], h[1], h[2], h[3])
	}
	f.Add(429, `{"retry_after":1e308}`, "Retry-After", "Mon, 01 Jan 9999 00:00:00 GMT", "Date", "Mon, 01 Jan 0001 00:00:00 GMT")
	f.Fuzz(func(t *testing.T, status int, body, name, value, name2, value2 string) {
		resp := sample{status: status, body: body, header: []string{name, value, name2, value2}}.response()
		if v := Read(resp); v.Wait < 0 || v.Wait > MaxWait {
			t.Errorf("a wait of %v", v.Wait)
		}
		if left, err := io.ReadAll(resp.Body); err != nil || string(left) != body {
			t.Errorf("the body became %q, error %v", left, err)
		}
	})
}
