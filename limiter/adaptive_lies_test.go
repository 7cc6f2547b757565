package limiter_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
)

const twoTo63 = "9223372036854775808"

func plainSays(limit, remaining, reset string) []string {
	return []string{"X-Ratelimit-Limit", limit, "X-Ratelimit-Remaining", remaining, "X-Ratelimit-Reset", reset}
}

func openAISays(limit, remaining, reset string) []string {
	return []string{"X-Ratelimit-Limit-Requests", limit, "X-Ratelimit-Remaining-Requests", remaining, "X-Ratelimit-Reset-Requests", reset}
}

// nonsense is headers that can be seen to say nothing.
var nonsense = map[string][]string{
	"-1":                 openAISays("-1", "-1", "0"),
	"-1 in a window":     plainSays("-1", "-1", "-1"),
	"0":                  openAISays("0", "0", "0"),
	"0 in a window":      plainSays("0", "0", "0"),
	"2^63":               openAISays(twoTo63, twoTo63, twoTo63),
	"2^63 in a window":   plainSays(twoTo63, twoTo63, twoTo63),
	"not numbers":        plainSays("NaN", "Inf", "soon"),
	"cached":             append(plainSays("100", "0", "3600"), "Age", "120"),
	"cached by a client": append(plainSays("100", "0", "3600"), "X-From-Cache", "1"),
}

// lies is headers that only sending can disprove.
var lies = map[string][]string{
	"spent for a month":           plainSays("100", "0", "2592000"),
	"a bucket spent for a month":  openAISays("100", "0", "720h"),
	"spent for 2^63 seconds":      plainSays("100", "0", twoTo63),
	"spent until long ago":        plainSays("100", "0", "1000000000"),
	"always one left":             plainSays("1", "1", "3600"),
	"always one left in a bucket": openAISays("2", "1", "30s"),
	"a count that never moves":    plainSays("100", "5", "3600"),
	"more left than the limit":    plainSays("1", "500", "3600"),
	"a limit of 2^63, all spent":  openAISays(twoTo63, "0", "1h"),
	"two that disagree":           slices.Concat(openAISays("10000", "9999", "6ms"), plainSays("10", "0", "86400")),
	"a wait of 2^63":              {"Retry-After", twoTo63},
	"a wait of -1":                {"Retry-After", "-1"},
	"a wait of 0":                 {"Retry-After", "0"},
}

func TestAdaptiveIgnoresNonsense(t *testing.T) {
	for name, header := range nonsense {
		inBubble(t, name, func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{}, testkit.Play(answers(200, header...)))
			expectNoWait(t.Context(), t, rt, "/")
		})
	}
}

// Each server here in truth has no limit. Calls come two a second, and may wait for five.
func TestAdaptiveIsNeverWedged(t *testing.T) {
	const maxWait = 5 * time.Second
	for _, headers := range []map[string][]string{nonsense, lies} {
		for name, header := range headers {
			for told, c := range map[string]struct {
				steps []testkit.Step
				heals time.Duration
			}{
				"once":         {[]testkit.Step{answers(http.StatusOK, header...), answers(http.StatusOK)}, 130 * time.Second},
				"always":       {[]testkit.Step{answers(http.StatusOK, header...)}, 200 * time.Second},
				"in a refusal": {[]testkit.Step{answers(http.StatusTooManyRequests, header...), answers(http.StatusOK)}, 310 * time.Second},
			} {
				inBubble(t, name+", "+told, func(t *testing.T) {
					_, rt := adapt(limiter.AdaptiveConfig{MaxWait: maxWait}, testkit.Play(c.steps...))
					for _, r := range offer(500*time.Millisecond, c.heals, func(int) testkit.Result { return getPath(t.Context(), rt, "/") }) {
						if r.Took > maxWait+answerTime {
							t.Fatalf("a call took %v", r.Took)
						}
					}
					expectNoWait(t.Context(), t, rt, "/")
				})
			}
		}
	}
}

func TestAdaptiveLearnsFromRefusalsWhenHeadersPromiseTooMuch(t *testing.T) {
	for name, header := range map[string][]string{"bucket": openAISays("60000", "59999", "1ms"), "window": plainSays("5000", "4000", "60")} {
		inBubble(t, name, func(t *testing.T) {
			server := &allowance{size: 20, period: time.Second, state: func(h http.Header, _ standing) {
				for pair := range slices.Chunk(header, 2) {
					h.Set(pair[0], pair[1])
				}
			}}
			_, rt := adapt(limiter.AdaptiveConfig{}, server)
			work(t.Context(), rt, "/items", 2*time.Minute)
			server.expect(t, 2300, 96)
		})
	}
}
