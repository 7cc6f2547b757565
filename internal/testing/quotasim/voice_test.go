package quotasim

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"
)

// voice is how a server tells of its quota.
type voice struct {
	name    string
	state   func(h http.Header, s standing, clock time.Time) // nil if it states no limit
	hints   bool                                             // a refusal has Retry-After
	forbids bool                                             // a refusal is a 403
}

var (
	bare       = voice{name: "bare"}
	retryAfter = voice{name: "retry-after", hints: true}
	gitHub     = voice{name: "github", forbids: true, state: func(h http.Header, s standing, clock time.Time) {
		triple(h, "X-Ratelimit-%s", s, strconv.FormatInt(after(clock, s.whole).Unix(), 10))
	}}
	shopify = voice{name: "shopify", hints: true, state: func(h http.Header, s standing, _ time.Time) {
		size := (s.limit + 1) / 3 // twenty seconds' worth
		h.Set("X-Shopify-Shop-Api-Call-Limit", fmt.Sprintf("%d/%d", max(0, size-s.left), size))
	}}

	silentVoices = []voice{bare, retryAfter}

	bucketVoices = []voice{
		{name: "openai", hints: true, state: func(h http.Header, s standing, _ time.Time) {
			triple(h, "X-Ratelimit-%s-Requests", s, duration(s.whole).Round(time.Millisecond).String())
		}},
		{name: "azure", hints: true, state: func(h http.Header, s standing, _ time.Time) {
			triple(h, "X-Ratelimit-%s-Requests", s, roundUp(s.whole))
		}},
		{name: "anthropic", hints: true, state: func(h http.Header, s standing, clock time.Time) {
			triple(h, "Anthropic-Ratelimit-Requests-%s", s, after(clock, s.whole).UTC().Format(time.RFC3339))
		}},
		shopify,
	}

	// eitherVoices are spoken by servers of both shapes.
	eitherVoices = []voice{
		{name: "plain", state: func(h http.Header, s standing, _ time.Time) {
			triple(h, "X-Ratelimit-%s", s, roundUp(s.whole))
		}},
		{name: "ietf-06", hints: true, state: func(h http.Header, s standing, _ time.Time) {
			triple(h, "Ratelimit-%s", s, roundUp(s.whole))
		}},
		{name: "ietf-07", hints: true, state: func(h http.Header, s standing, _ time.Time) {
			h.Set("Ratelimit", fmt.Sprintf("limit=%d, remaining=%d, reset=%s", s.limit, s.left, roundUp(s.whole)))
			h.Set("Ratelimit-Policy", fmt.Sprintf("%d;w=%s", s.limit, roundUp(s.period)))
		}},
		{name: "ietf-10", hints: true, state: ietfItem(`"main";r=%d;t=%s`)},
		{name: "ietf-12", hints: true, state: ietfItem(`"main";a=%d;w=%s`)},
	}

	windowVoices = []voice{
		gitHub,
		{name: "discord", hints: true, state: func(h http.Header, s standing, clock time.Time) {
			triple(h, "X-Ratelimit-%s", s, fmt.Sprintf("%.3f", float64(after(clock, s.whole).UnixMilli())/1000))
			h.Set("X-Ratelimit-Reset-After", fmt.Sprintf("%.3f", s.whole))
			h.Set("X-Ratelimit-Bucket", "b"+strconv.Itoa(s.limit))
		}},
		{name: "openrouter", state: func(h http.Header, s standing, clock time.Time) {
			triple(h, "X-Ratelimit-%s", s, strconv.FormatInt(after(clock, s.whole).UnixMilli(), 10))
		}},
	}
)

func triple(h http.Header, pattern string, s standing, reset string) {
	h.Set(fmt.Sprintf(pattern, "Limit"), strconv.Itoa(s.limit))
	h.Set(fmt.Sprintf(pattern, "Remaining"), strconv.Itoa(s.left))
	h.Set(fmt.Sprintf(pattern, "Reset"), reset)
}

func ietfItem(format string) func(http.Header, standing, time.Time) {
	return func(h http.Header, s standing, _ time.Time) {
		h.Set("Ratelimit", fmt.Sprintf(format, s.left, roundUp(s.whole)))
		h.Set("Ratelimit-Policy", fmt.Sprintf(`"main";q=%d;w=%s`, s.limit, roundUp(s.period)))
	}
}

func roundUp(s seconds) string { return strconv.Itoa(int(max(1, math.Ceil(s)))) }

func duration(s seconds) time.Duration { return time.Duration(s * float64(time.Second)) }

func after(clock time.Time, s seconds) time.Time { return clock.Add(duration(s)) }
