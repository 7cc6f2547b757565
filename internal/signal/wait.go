package signal

import (
	"cmp"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/steady/steady/internal/quota"
)

// MaxWait caps any wait read from a server, so that no arithmetic on it can overflow.
const MaxWait = quota.MaxWait

// headerWait reads the retry hints, the most exact first. A malformed one is passed over.
func headerWait(h http.Header) (wait time.Duration, stated bool) {
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After"} {
		if count, ok := quota.Decimal(h.Get(name)); ok {
			return quota.Duration(count, time.Millisecond), true
		}
	}
	return quota.Wait(h.Get("Retry-After"), h)
}

// prefixedWait reads the variants of Retry-After. Some servers put these on every answer, so they give
// the wait of a throttle, and never make an answer one.
func prefixedWait(h http.Header) time.Duration {
	wait, _ := quota.Wait(cmp.Or(h.Get("X-Retry-After"), h.Get("X-Ratelimit-Retry-After"), h.Get("X-Rate-Limit-Retry-After")), h)
	return wait
}

// wait is the longest wait that a field states, at any depth.
func (fs fields) wait(h http.Header) time.Duration {
	wait := max(fs.nestedReset(h), fs.refillWait())
	for _, f := range fs {
		wait = max(wait, f.wait(h))
	}
	return wait
}

// waitNames begin the keys that hold a wait. A unit may follow, as in retry_after_ms.
var waitNames = [...]string{"retryafter", "retrydelay", "retryin", "retryat", "tryagainin", "resetafter", "resetsin", "resetin", "waittime", "wait", "backoff"}

func (f field) wait(h http.Header) time.Duration {
	key := f.key()
	if key == "seconds" { // a protobuf Duration: retryDelay.seconds
		key = field{path: strings.TrimSuffix(f.path, ".seconds")}.key() + key
	}
	for _, name := range waitNames {
		unitName, found := strings.CutPrefix(key, name)
		if !found {
			continue
		}
		if unitName == "" {
			wait, _ := quota.Wait(f.value, h)
			return wait
		}
		if unit := unitOf(strings.TrimPrefix(unitName, "in")); unit > 0 {
			count, _ := quota.Decimal(f.value)
			return quota.Duration(count, unit)
		}
	}
	return 0
}

func unitOf(name string) time.Duration {
	switch name {
	case "ms", "millis", "millisecond", "milliseconds":
		return time.Millisecond
	case "s", "sec", "secs", "second", "seconds":
		return time.Second
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute
	case "h", "hour", "hours":
		return time.Hour
	}
	return 0
}

// nestedReset reads quota headers that were sent inside the body, as OpenRouter's are.
func (fs fields) nestedReset(outer http.Header) time.Duration {
	h := http.Header{"Date": outer["Date"]}
	for _, f := range fs {
		if _, name, found := strings.Cut(f.path, "headers."); found {
			h.Set(name, f.value)
		}
	}
	wait, _ := quota.Exhausted(h)
	return wait
}

// refillWait is the time until a bucket of GraphQL points, as Shopify states it, holds the query's cost.
func (fs fields) refillWait() time.Duration {
	number := func(path string) float64 {
		n, _ := quota.Decimal(fs.get(path))
		return n
	}
	rate := number("extensions.cost.throttleStatus.restoreRate")
	short := number("extensions.cost.requestedQueryCost") - number("extensions.cost.throttleStatus.currentlyAvailable")
	if rate <= 0 || short <= 0 {
		return 0
	}
	return quota.Duration(short/rate, time.Second)
}

// proseWait matches "try again in 1m26.4s" and "retry after 20 seconds".
var proseWait = regexp.MustCompile(`(?:try again|retry|available) (?:in|after) ((?:[\d.]+[hms]+)+\b)?(?:([\d.]+) ?([a-z]+))?`)

// waitInProse is the wait that a message asks for.
func (fs fields) waitInProse() time.Duration {
	for text := range fs.messages {
		if m := proseWait.FindStringSubmatch(text); m != nil {
			compact, _ := time.ParseDuration(m[1])
			count, _ := quota.Decimal(m[2])
			return min(cmp.Or(compact, quota.Duration(count, unitOf(m[3]))), MaxWait)
		}
	}
	return 0
}

// messages yields, in lower case, the first few fields that are meant for people.
func (fs fields) messages(yield func(string) bool) {
	left := 4
	for _, f := range fs {
		switch f.key() {
		case "message", "msg", "detail", "error", "description", "errormessage", "errordescription":
			if left--; left < 0 || !yield(strings.ToLower(f.value)) {
				return
			}
		}
	}
}
