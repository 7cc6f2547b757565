package quota

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	ms  = time.Millisecond
	sec = time.Second
	// The server's clock is decades from ours, which must change nothing.
	dated = "Date: Sun, 09 Sep 2001 01:46:40 GMT\n" // 1,000,000,000 s after 1970
)

func header(lines string) http.Header {
	h := http.Header{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(line, ":")
		h.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	return h
}

var samples = []struct {
	name, headers string
	want          []Reading
}{
	{"none", dated + "Content-Type: text/plain", nil},
	{"OpenAI", `x-ratelimit-limit-requests: 60
		x-ratelimit-remaining-requests: 59
		x-ratelimit-reset-requests: 20ms
		x-ratelimit-limit-tokens: 150000
		x-ratelimit-remaining-tokens: 149984
		x-ratelimit-reset-tokens: 6m0s
		x-ratelimit-remaining-project-tokens: 7`, []Reading{
		{Name: "requests", Shape: Bucket, Limit: 60, Remaining: 59, Reset: 20 * ms, Grain: ms},
		{Name: "tokens", Unit: Tokens, Shape: Bucket, Limit: 150000, Remaining: 149984, Reset: 360 * sec, Grain: sec},
		{Name: "project-tokens", Unit: Tokens, Shape: Bucket, Remaining: 7, Reset: NoReset},
	}},
	{"Azure", "x-ratelimit-limit-requests: 10\nx-ratelimit-remaining-requests: 9\nx-ratelimit-reset-requests: 6",
		[]Reading{{Name: "requests", Shape: Bucket, Limit: 10, Remaining: 9, Reset: 6 * sec, Grain: sec}}},
	{"Azure, unknown", "x-ratelimit-limit-tokens: -1\nx-ratelimit-remaining-tokens: -1\nx-ratelimit-reset-tokens: 0", nil},
	{"Groq", "x-ratelimit-limit-requests: 14400\nx-ratelimit-remaining-requests: 14370\nx-ratelimit-reset-requests: 2m59.56s",
		[]Reading{{Name: "requests", Shape: Bucket, Limit: 14400, Remaining: 14370, Reset: 179560 * ms, Grain: 10 * ms}}},
	{"Anthropic", dated + `anthropic-ratelimit-requests-limit: 50
		anthropic-ratelimit-requests-remaining: 40
		anthropic-ratelimit-requests-reset: 2001-09-09T01:46:52Z
		anthropic-ratelimit-input-tokens-remaining: 2000
		anthropic-ratelimit-output-tokens-remaining: 1000`, []Reading{
		{Name: "requests", Shape: Bucket, Limit: 50, Remaining: 40, Reset: 12 * sec, Grain: sec},
		{Name: "input-tokens", Unit: InputTokens, Shape: Bucket, Remaining: 2000, Reset: NoReset},
		{Name: "output-tokens", Unit: OutputTokens, Shape: Bucket, Remaining: 1000, Reset: NoReset},
	}},
	{"GitHub", dated + "x-ratelimit-limit: 30\nx-ratelimit-remaining: 0\nx-ratelimit-reset: 1000000042\nx-ratelimit-resource: search",
		[]Reading{{Name: "x-ratelimit", Resource: "search", Limit: 30, Reset: 42 * sec, Grain: sec}}},
	{"Discord", "X-RateLimit-Limit: 5\nX-RateLimit-Remaining: 1\nX-RateLimit-Reset: 1470173023.123\nX-RateLimit-Reset-After: 1.5\nX-RateLimit-Bucket: abcd",
		[]Reading{{Name: "x-ratelimit", Resource: "abcd", PerOwner: true, Limit: 5, Remaining: 1, Reset: 1500 * ms, Grain: 10 * ms}}},
	{"OpenRouter", dated + "X-RateLimit-Remaining: 3\nX-RateLimit-Reset: 1000000002500",
		[]Reading{{Name: "x-ratelimit", Remaining: 3, Reset: 2500 * ms, Grain: ms}}},
	{"the clock of testing/synctest", "Date: Sat, 01 Jan 2000 00:00:00 GMT\nX-RateLimit-Remaining: 3\nX-RateLimit-Reset: 946684830",
		[]Reading{{Name: "x-ratelimit", Remaining: 3, Reset: 30 * sec, Grain: sec}}},
	{"an HTTP date", dated + "X-Rate-Limit-Remaining: 3\nX-Rate-Limit-Reset: Sun, 09 Sep 2001 01:46:45 GMT",
		[]Reading{{Name: "x-rate-limit", Remaining: 3, Reset: 5 * sec, Grain: sec}}},
	{"Shopify", "X-Shopify-Shop-Api-Call-Limit: 32/40",
		[]Reading{{Name: "shopify", Shape: Bucket, Limit: 40, Period: 20 * sec, Remaining: 8, Reset: NoReset}}},
	{"IETF, early", "RateLimit-Limit: 100, 5;w=1, 100;w=10\nRateLimit-Remaining: 50\nRateLimit-Reset: 7",
		[]Reading{{Name: "ratelimit", Limit: 100, Period: 10 * sec, Remaining: 50, Reset: 7 * sec, Grain: sec}}},
	{"IETF 06", "RateLimit-Limit: 100\nRateLimit-Remaining: 50\nRateLimit-Reset: 7\nRateLimit-Policy: 100;w=10",
		[]Reading{{Name: "ratelimit", Limit: 100, Period: 10 * sec, Remaining: 50, Reset: 7 * sec, Grain: sec}}},
	{"IETF 07", "RateLimit: limit=100, remaining=50, reset=5\nRateLimit-Policy: 100;w=10",
		[]Reading{{Name: "ratelimit", Limit: 100, Period: 10 * sec, Remaining: 50, Reset: 5 * sec, Grain: sec}}},
	{"IETF 10", `RateLimit: "a,b;r=1";r=50;t=30;pk=:YQ==:, "slots";r=1
		RateLimit: "daily"; r=900
		RateLimit-Policy: "a,b;r=1";q=100;w=60,"slots";q=4;qu="concurrent-requests"
		RateLimit-Policy: "daily";q=1000;w=86400;qu="content-bytes"`, []Reading{
		{Name: "a,b;r=1", Limit: 100, Period: 60 * sec, Remaining: 50, Reset: 30 * sec, Grain: sec},
		{Name: "daily", Unit: Other, Limit: 1000, Period: 24 * time.Hour, Remaining: 900, Reset: NoReset},
	}},
	{"IETF 12", `RateLimit: "default";a=50;w=30, "points";a=9;c=3`, []Reading{
		{Name: "default", Remaining: 50, Reset: 30 * sec, Grain: sec},
		{Name: "points", Unit: Other, Remaining: 9, Reset: NoReset},
	}},
	{"Laravel", "X-RateLimit-Limit: 60\nX-RateLimit-Remaining: 59", []Reading{{Name: "x-ratelimit", Limit: 60, Remaining: 59, Reset: NoReset}}},
	{"Jira Data Center", "x-ratelimit-limit: 20\nx-ratelimit-remaining: 7\nx-ratelimit-fillrate: 10\nx-ratelimit-interval-seconds: 2",
		[]Reading{{Name: "x-ratelimit", Shape: Bucket, Limit: 20, Period: 4 * sec, Refill: 5, Remaining: 7, Reset: NoReset}}},
	{"Spring Cloud Gateway", "X-RateLimit-Burst-Capacity: 20\nX-RateLimit-Remaining: 7\nX-RateLimit-Replenish-Rate: 10",
		[]Reading{{Name: "x-ratelimit", Shape: Bucket, Limit: 20, Period: 2 * sec, Refill: 10, Remaining: 7, Reset: NoReset}}},
	{"Jira Cloud", dated + "X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 2001-09-09T01:48Z",
		[]Reading{{Name: "x-ratelimit", Reset: 80 * sec, Grain: time.Minute}}},
	{"Docker Hub", "ratelimit-limit: 100;w=21600\nratelimit-remaining: 76;w=21600",
		[]Reading{{Name: "ratelimit", Limit: 100, Period: 6 * time.Hour, Remaining: 76, Reset: NoReset}}},
	{"Cerebras", `x-ratelimit-limit-requests-day: 14400
		x-ratelimit-remaining-requests-day: 14399
		x-ratelimit-reset-requests-day: 33011.5
		x-ratelimit-limit-tokens-minute: 60000
		x-ratelimit-remaining-tokens-minute: 59000`, []Reading{
		{Name: "X-Ratelimit-Remaining-Requests-Day", Limit: 14400, Period: 24 * time.Hour, Remaining: 14399, Reset: 33011500 * ms, Grain: 10 * ms},
		{Name: "X-Ratelimit-Remaining-Tokens-Minute", Unit: Tokens, Limit: 60000, Period: time.Minute, Remaining: 59000, Reset: NoReset},
	}},
	{"Mistral", "x-ratelimit-limit-req-10-second: 60\nx-ratelimit-remaining-req-10-second: 59",
		[]Reading{{Name: "X-Ratelimit-Remaining-Req-10-Second", Limit: 60, Period: 10 * sec, Remaining: 59, Reset: NoReset}}},
	{"Together", "x-tokenlimit-limit: 3000\nx-tokenlimit-remaining: 2000",
		[]Reading{{Name: "X-Tokenlimit-Remaining", Unit: Tokens, Limit: 3000, Remaining: 2000, Reset: NoReset}}},
	{"Fireworks", "x-ratelimit-limit-requests: 60\nx-ratelimit-remaining-requests: 0\nx-ratelimit-over-limit: yes", nil},
	{"HubSpot", `X-HubSpot-RateLimit-Max: 100
		X-HubSpot-RateLimit-Remaining: 99
		X-HubSpot-RateLimit-Interval-Milliseconds: 10000
		X-HubSpot-RateLimit-Daily: 250000
		X-HubSpot-RateLimit-Daily-Remaining: 5`, []Reading{
		{Name: "X-Hubspot-Ratelimit-Daily-Remaining", Limit: 250000, Period: 24 * time.Hour, Remaining: 5, Reset: NoReset},
		{Name: "X-Hubspot-Ratelimit-Remaining", Limit: 100, Period: 10 * sec, Remaining: 99, Reset: NoReset},
	}},
	{"Azure Resource Manager", "x-ms-ratelimit-remaining-subscription-writes: 199",
		[]Reading{{Name: "X-Ms-Ratelimit-Remaining-Subscription-Writes", Resource: "Writes", Remaining: 199, Reset: NoReset}}},
	{"a family that no table names", "Acme-Rate-Limit-Points-15m-Limit: 9\nAcme-Rate-Limit-Points-15m-Remaining: 8",
		[]Reading{{Name: "Acme-Rate-Limit-Points-15m-Remaining", Unit: Other, Limit: 9, Period: 15 * time.Minute, Remaining: 8, Reset: NoReset}}},
	{"not a rate", "X-Storage-Bytes-Remaining: 0\nX-RateLimit-Concurrent-Remaining: 0\nX-User-Limit-24hour-Remaining: 0", nil},
	{"cached", "Age: 3\nX-RateLimit-Remaining: 0", nil},
	{"2^63 remain", "X-RateLimit-Limit: 5\nX-RateLimit-Remaining: 9223372036854775808", nil},
	{"absurd limit and reset", "X-RateLimit-Limit: 9223372036854775808\nX-RateLimit-Remaining: 0\nX-RateLimit-Reset: 9223372036854775807",
		[]Reading{{Name: "x-ratelimit", Reset: NoReset}}},
	{"more remains than the limit", "X-RateLimit-Limit: 5\nX-RateLimit-Remaining: 9\nX-RateLimit-Reset: -5s\nX-RateLimit-Resource: a\x1bb",
		[]Reading{{Name: "x-ratelimit", Limit: 5, Remaining: 5, Reset: NoReset}}},
	{"not numbers", "X-RateLimit-Remaining: NaN\nRateLimit: ;;;r=,\"\nX-Shopify-Shop-Api-Call-Limit: 4/0", nil},
}

func TestAppend(t *testing.T) {
	for _, c := range samples {
		got := Append(nil, header(c.headers))
		for i := range got {
			got[i].At, got[i].Date = time.Time{}, time.Time{}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s:\n got %+v\nwant %+v", c.name, got, c.want)
		}
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	for _, c := range samples {
		if c.name == "an HTTP date" || c.name == "Jira Cloud" || strings.Contains(c.headers, "\x1b") {
			continue // a failed parse makes an error
		}
		h := header(c.headers)
		if n := testing.AllocsPerRun(10, func() {
			var room [MaxReadings]Reading
			Append(room[:0], h)
		}); n > 0 {
			t.Errorf("%s: %v allocations", c.name, n)
		}
	}
}

func TestManyFamiliesGiveTheSameFewEachTime(t *testing.T) {
	h := header("X-Ratelimit-Remaining: 1")
	for _, letter := range "ABCDEFGHIJKL" {
		h.Set("X-Ratelimit-Remaining-"+string(letter), "1")
	}
	for range 20 {
		if got := Append(nil, h); len(got) != MaxReadings || got[0].Name != "x-ratelimit" || got[MaxReadings-1].Name != "X-Ratelimit-Remaining-G" {
			t.Fatalf("got %+v", got)
		}
	}
}

func TestRate(t *testing.T) {
	for name, c := range map[string]struct {
		Reading
		want float64
	}{
		"a stated period":           {Reading{Limit: 100, Period: 10 * sec}, 10},
		"a minute, enforced sooner": {Reading{Shape: Bucket, Limit: 6000, Remaining: 99, Reset: 10 * ms}, 100},
		"a day":                     {Reading{Shape: Bucket, Limit: 14400, Remaining: 14370, Reset: 180 * sec}, 14400.0 / 86400},
		"no limit":                  {Reading{Shape: Bucket, Remaining: 5, Reset: sec}, 0},
	} {
		if got := c.Rate(); math.Abs(got-c.want) > 1e-9 {
			t.Errorf("%s: rate %v, want %v", name, got, c.want)
		}
	}
}

func TestExhausted(t *testing.T) {
	for headers, want := range map[string]time.Duration{
		"X-RateLimit-Remaining: 1\nX-RateLimit-Reset: 30":                                                     -1,
		"X-RateLimit-Remaining: 0\nX-RateLimit-Reset: 30":                                                     30 * sec,
		"X-RateLimit-Remaining: 0":                                                                            0,
		`RateLimit: "a";r=0;t=5, "b";r=0;t=9, "c";r=1;t=60`:                                                   9 * sec,
		"x-ratelimit-limit-requests: 120\nx-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 60s": 500 * ms,
		"x-ratelimit-limit-requests: 10\nx-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 95ms": 95 * ms,
		"x-ratelimit-limit-tokens: 120\nx-ratelimit-remaining-tokens: 0\nx-ratelimit-reset-tokens: 60s":       0,
	} {
		if wait, ok := Exhausted(header(headers)); ok != (want >= 0) || wait != max(0, want) {
			t.Errorf("%q: %v, %v; want %v", headers, wait, ok, want)
		}
	}
}

func FuzzAppend(f *testing.F) {
	for _, c := range samples {
		f.Add(c.headers)
	}
	f.Add("RateLimit: " + strings.Repeat("a;r=1,", 40))
	f.Fuzz(func(t *testing.T, headers string) {
		readings := Append(nil, header(headers))
		if len(readings) > MaxReadings {
			t.Errorf("%d readings", len(readings))
		}
		for _, r := range readings {
			counts := r.Remaining >= 0 && r.Remaining <= maxCount && (r.Limit == 0 || r.Remaining <= r.Limit)
			times := r.Reset >= NoReset && r.Reset < MaxWait && r.Period >= 0 && r.Period < MaxWait
			if rate := r.Rate(); !counts || !times || !(rate >= 0) || math.IsInf(rate, 0) {
				t.Errorf("unsound: %+v", r)
			}
		}
	})
}

func BenchmarkAppend(b *testing.B) {
	for _, c := range samples[:2] {
		b.Run(c.name, func(b *testing.B) {
			h := header(c.headers)
			var room [MaxReadings]Reading
			for b.Loop() {
				Append(room[:0], h)
			}
		})
	}
}
