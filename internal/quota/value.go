package quota

import (
	"net/http"
	"strconv"
	"strings"
	"time"
)

// MaxWait caps any wait read from a server, so that no arithmetic on it can overflow.
const MaxWait = 366 * 24 * time.Hour

// maxCount is past any real quota. Servers write larger numbers to mean that there is none.
const maxCount = 1e15

// Decimal reads a plain decimal: no sign, exponent, "Inf" or hex, all of which ParseFloat takes.
func Decimal(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if text == "" || strings.ContainsFunc(text, func(c rune) bool { return c != '.' && (c < '0' || c > '9') }) {
		return 0, false
	}
	count, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, false
	}
	return count, true
}

// Duration is count units, and at most MaxWait.
func Duration(count float64, unit time.Duration) time.Duration {
	return time.Duration(min(count*float64(unit), float64(MaxWait)))
}

func between(now, at time.Time) time.Duration { return min(max(0, at.Sub(now)), MaxWait) }

func serverNow(h http.Header) time.Time {
	if text := first(h, "Date"); text != "" {
		if date, err := http.ParseTime(text); err == nil {
			return date
		}
	}
	return time.Now()
}

// A count of seconds or milliseconds since 1970 is told from a wait by its size.
const (
	epochSeconds = 1e8 // as a wait, three years
	epochMillis  = 1e11
)

// setReset reads a reset in any of its forms: seconds to wait, a duration such as "6m0s", seconds or
// milliseconds since 1970, an RFC 3339 time or an HTTP date.
func (r *Reading) setReset(text string, h http.Header) {
	text = strings.TrimSpace(text)
	r.Reset, r.Grain = NoReset, time.Second
	if strings.Contains(text, ".") {
		r.Grain = 10 * time.Millisecond
	}
	switch count, isNumber := Decimal(text); {
	case text == "" || count > maxCount:
	case count >= epochMillis:
		r.Grain = time.Millisecond
		r.setInstant(time.UnixMilli(int64(count)), h)
	case count >= epochSeconds:
		r.setInstant(time.UnixMilli(int64(count*1000)), h)
	case isNumber:
		r.Reset = Duration(count, time.Second)
	case !strings.Contains(text, ":"):
		if wait, err := time.ParseDuration(text); err == nil {
			r.Reset = wait
		}
		if strings.HasSuffix(text, "ms") {
			r.Grain = time.Millisecond
		}
	default:
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			r.setInstant(at, h)
		} else if at, err := time.Parse(minuteLayout, text); err == nil {
			r.Grain = time.Minute
			r.setInstant(at, h)
		} else if at, err := http.ParseTime(text); err == nil {
			r.setInstant(at, h)
		}
	}
}

// minuteLayout is RFC 3339 without the seconds, as Jira Cloud writes it.
const minuteLayout = "2006-01-02T15:04Z07:00"

// Wait reads a wait in any of the forms of a reset. An instant is counted from the Date in h.
func Wait(text string, h http.Header) (time.Duration, bool) {
	var r Reading
	r.setReset(text, h)
	// A number that is no recent instant, such as 999999999, means "not for a very long time".
	if count, ok := Decimal(text); ok && (count > maxCount || r.Date.Sub(r.At) > 24*time.Hour) {
		return MaxWait, true
	}
	return min(max(0, r.Reset), MaxWait), r.Reset >= 0
}

func (r *Reading) setInstant(at time.Time, h http.Header) {
	r.At, r.Date = at, serverNow(h)
	r.Reset = between(r.Date, at)
}
