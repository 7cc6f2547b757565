package steadytest

import (
	"math"
	"net/http"
	"strconv"
	"time"
)

// Hints is what a provider says about its quota.
type Hints int

// The kinds of hint.
const (
	// QuotaHeaders puts OpenAI's x-ratelimit-*-requests headers on every answer, and Retry-After and
	// Retry-After-Ms on a 429.
	QuotaHeaders Hints = iota
	// RetryAfter puts Retry-After, in whole seconds, on a 429.
	RetryAfter
	// NoHints says nothing but 429.
	NoHints
)

// bucket is a token bucket that refills continuously.
type bucket struct {
	rate, depth, level float64
	filled             time.Time
}

func newBucket(rate, depth float64) bucket {
	if depth == 0 {
		depth = max(1, rate)
	}
	return bucket{rate: rate, depth: depth, level: depth, filled: time.Now()}
}

// take charges one request if there is room, and writes the hints to h.
func (b *bucket) take(hints Hints, h http.Header) bool {
	if b.rate == 0 {
		return true
	}
	now := time.Now()
	b.level, b.filled = min(b.depth, b.level+now.Sub(b.filled).Seconds()*b.rate), now
	admitted := b.level >= 1
	if admitted {
		b.level--
	}
	if hints == QuotaHeaders {
		h.Set("X-Ratelimit-Limit-Requests", strconv.Itoa(int(b.depth)))
		h.Set("X-Ratelimit-Remaining-Requests", strconv.Itoa(int(b.level)))
		h.Set("X-Ratelimit-Reset-Requests", (time.Duration(b.until(b.depth, time.Millisecond)) * time.Millisecond).String())
	}
	if !admitted && hints == QuotaHeaders {
		h.Set("Retry-After-Ms", strconv.Itoa(b.until(1, time.Millisecond)))
	}
	if !admitted && hints != NoHints {
		h.Set("Retry-After", strconv.Itoa(b.until(1, time.Second)))
	}
	return admitted
}

// until is how many units of time the bucket needs to reach level, rounded up.
func (b *bucket) until(level float64, unit time.Duration) int {
	return int(math.Ceil((level - b.level) / b.rate / unit.Seconds()))
}
