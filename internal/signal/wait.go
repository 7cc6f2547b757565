package signal

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/quota"
)

// MaxWait caps any wait read from a server, so that no arithmetic on it can overflow.
const MaxWait = quota.MaxWait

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
	return quota.Until(at, h), true
}

// parseWait reads a plain decimal count of units.
func parseWait(text string, unit time.Duration) (time.Duration, bool) {
	count, ok := quota.Decimal(text)
	return quota.Duration(count, unit), ok
}
