package signal

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// MaxWait caps any wait read from a server, so that no arithmetic on it can overflow.
const MaxWait = 366 * 24 * time.Hour

// headerWait reads the retry hints, the most exact first. A malformed one is passed over.
func headerWait(h http.Header) (wait time.Duration, stated bool) {
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After"} {
		if wait, ok := parseWait(h.Get(name), time.Millisecond); ok {
			return wait, true
		}
	}
	text := h.Get("Retry-After")
	if text == "" {
		return 0, false
	}
	if wait, ok := parseWait(text, time.Second); ok {
		return wait, true
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0, false
	}
	return until(at, h), true
}

// parseWait reads a plain decimal count of units.
func parseWait(text string, unit time.Duration) (time.Duration, bool) {
	count, ok := parseDecimal(text)
	return toDuration(count, unit), ok
}

func parseDecimal(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if text == "" || strings.Trim(text, "0123456789.") != "" { // ParseFloat also takes signs, "Inf" and hex
		return 0, false
	}
	count, err := strconv.ParseFloat(text, 64)
	return count, err == nil
}

func toDuration(count float64, unit time.Duration) time.Duration {
	return time.Duration(min(count*float64(unit), float64(MaxWait)))
}

// until is the time to an instant on the server's clock, which the Date header shows.
func until(at time.Time, h http.Header) time.Duration {
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(0, at.Sub(now)), MaxWait)
}

// exhaustedUntil reports whether the headers show a window with nothing left, and when it ends.
func exhaustedUntil(h http.Header) (time.Duration, bool) {
	if h.Get("X-Ratelimit-Remaining") != "0" {
		return 0, false
	}
	reset, _ := parseDecimal(h.Get("X-Ratelimit-Reset"))
	return until(time.Unix(0, 0).Add(time.Duration(reset*1e9)), h), true
}
