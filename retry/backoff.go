package retry

import (
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/steady/steady/transport"
)

// Backoff returns the wait before a retry. It is given Config.MinBackoff and Config.MaxBackoff, the
// number of retries already made, and the failed response, which is nil after an error.
// The Backoff values of go-retryablehttp have this type.
type Backoff = func(base, limit time.Duration, retries int, resp *http.Response) time.Duration

// Fixed is a [Backoff] that always waits base.
func Fixed(base, limit time.Duration, _ int, _ *http.Response) time.Duration {
	return min(base, limit)
}

// Linear is a [Backoff] that waits base, then twice that, then three times, up to limit.
func Linear(base, limit time.Duration, retries int, _ *http.Response) time.Duration {
	return times(base, uint64(max(0, retries))+1, limit)
}

// Exponential is a [Backoff] that waits base and doubles it with each retry, up to limit.
func Exponential(base, limit time.Duration, retries int, _ *http.Response) time.Duration {
	return times(base, 1<<min(max(0, retries), 63), limit)
}

// FullJitter is a [Backoff] that waits a random part of what [Exponential] would.
func FullJitter(base, limit time.Duration, retries int, _ *http.Response) time.Duration {
	return between(0, Exponential(base, limit, retries, nil))
}

// EqualJitter is a [Backoff] that waits from half to all of what [Exponential] would.
func EqualJitter(base, limit time.Duration, retries int, _ *http.Response) time.Duration {
	ceiling := Exponential(base, limit, retries, nil)
	return between(ceiling/2, ceiling)
}

// DecorrelatedJitter is a [Backoff] that waits from base to three times the previous wait, up to
// limit. A Backoff keeps no state, so it draws the previous waits afresh; each wait has the same
// distribution as if it had remembered them.
func DecorrelatedJitter(base, limit time.Duration, retries int, _ *http.Response) time.Duration {
	const settled = 100 // draws, after which the distribution no longer changes
	wait := base
	for range min(max(0, retries), settled) + 1 {
		wait = min(limit, between(base, times(wait, 3, transport.Forever)))
	}
	return wait
}

// times is d × factor, or limit if that is less. It cannot overflow.
func times(d time.Duration, factor uint64, limit time.Duration) time.Duration {
	if d <= 0 || limit <= 0 {
		return 0
	}
	if factor > uint64(limit/d) {
		return limit
	}
	return d * time.Duration(factor)
}

func between(low, high time.Duration) time.Duration {
	if high <= low {
		return low
	}
	return low + rand.N(high-low)
}

// spread returns a little more than a server's stated wait, so that its callers do not all come back
// at once. It takes at most half of the room that is left, since the retry needs time to be answered.
func spread(stated, room time.Duration) time.Duration {
	return between(stated, stated+min(stated/10, time.Second, (room-stated)/2))
}
