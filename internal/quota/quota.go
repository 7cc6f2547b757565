// Package quota reads what a response's headers say about a quota, in every common dialect. It only
// parses: what to believe, and what to do about it, is the caller's business.
package quota

import (
	"net/http"
	"strings"
	"time"
)

// Unit is what a quota counts.
type Unit uint8

// The units.
const (
	Requests Unit = iota
	Tokens
	InputTokens
	OutputTokens
	// Other is bytes, points or anything else that a call spends an unknown amount of.
	Other
)

// Shape is how a quota comes back.
type Shape uint8

// The shapes.
const (
	// Window starts its count again at the reset.
	Window Shape = iota
	// Bucket refills all the time, and is full at the reset.
	Bucket
)

// NoReset is the Reset of a reading that states none.
const NoReset time.Duration = -1

// MaxReadings is the most that one response yields.
const MaxReadings = 8

// Reading is one quota as one response describes it. Its strings may be slices of a header.
type Reading struct {
	// Name tells apart the quotas that hold at once, such as "requests" and "project-tokens".
	Name string
	// Resource names the group of endpoints that the quota covers, if the server does.
	Resource string
	// PerOwner says that the Resource is counted apart for each channel, guild or webhook, as Discord's are.
	PerOwner bool
	Unit     Unit
	// Shape is the one usual for the dialect. Some servers borrow a dialect for the other shape.
	Shape Shape

	// Limit is how many units a Period allows. Either is zero if it is not stated.
	Limit  float64
	Period time.Duration
	// Refill is the units a second that a Bucket regains, if the server states that. Limit is then
	// the bucket's size, and Period the time that it takes to fill.
	Refill float64
	// Remaining is never negative, nor above a stated Limit.
	Remaining float64

	// Reset is the time until the quota is whole, whatever the server's clock says, or NoReset.
	// Rounding may have put it off by up to Grain.
	Reset, Grain time.Duration
	// At is the reset on the server's clock, and Date is that clock as the response left. Both are
	// zero unless the reset was stated as an instant.
	At, Date time.Time
}

// Rate is the units a second that r alone suggests, or zero. With no period stated it takes the limit
// to be a minute's, unless the reset shows a slower refill, as it does for a daily limit.
func (r Reading) Rate() float64 {
	if r.Refill > 0 {
		return r.Refill
	}
	if r.Period > 0 {
		return r.Limit / r.Period.Seconds()
	}
	rate := r.Limit / time.Minute.Seconds()
	if used, least := r.Limit-r.Remaining, r.Reset-r.Grain; r.Shape == Bucket && used > 0 && least > 0 {
		return min(rate, used/least.Seconds())
	}
	return rate
}

// Append adds to dst the readings in h, at most MaxReadings. It passes over values that are malformed,
// negative or absurd, and all those of a response from a cache or with soft limits. Given room in
// dst, it does not allocate for well-formed headers.
func Append(dst []Reading, h http.Header) []Reading {
	var (
		found   familySet
		shopify bool
		ietf    bool
	)
	for name := range h { // one pass over the names costs less than looking up each dialect's
		switch {
		case name == softLimitHeader:
			return dst
		case name == shopifyHeader:
			shopify = true
		case name == ietfHeader:
			ietf = true
		case len(name) >= shortestRemaining:
			if f, ok := familyOf(name, remainingWord); ok {
				found.add(&f)
			}
		}
	}
	if found.n == 0 && !shopify && !ietf || IsCached(h) {
		return dst
	}
	most := len(dst) + MaxReadings
	for i := range found.n {
		if r, ok := found.all[i].read(h); ok {
			dst = append(dst, r)
		}
	}
	if shopify && len(dst) < most {
		dst = appendShopify(dst, h)
	}
	if ietf {
		dst = appendIETF(dst, h, most)
	}
	return dst
}

const shortestRemaining = len("Ratelimit-Remaining")

// Stated reports whether h may have the headers of a quota. It spares a caller the room for Append.
func Stated(h http.Header) bool {
	for name := range h {
		if name == ietfHeader || name == shopifyHeader || len(name) >= shortestRemaining && strings.Contains(name, remainingWord) {
			return true
		}
	}
	return false
}

// IsCached reports whether a cache says that it served the response.
func IsCached(h http.Header) bool {
	mark := first(h, "X-From-Cache")
	return Age(h) > 0 || mark == "1" || strings.EqualFold(mark, "true")
}

// Age is how long a cache says that it has held the response.
func Age(h http.Header) time.Duration { return seconds(first(h, "Age")) }

// IsLocal reports whether a refusal says that it is about one bucket alone, as Discord's can.
func IsLocal(h http.Header) bool {
	scope := first(h, "X-Ratelimit-Scope")
	return scope == "user" || scope == "shared"
}

// Exhausted reports whether h shows a quota with nothing left, and the least wait for one more
// request: the reset of a window, but only one request's refill of a bucket.
func Exhausted(h http.Header) (wait time.Duration, exhausted bool) {
	var room [MaxReadings]Reading
	for _, r := range Append(room[:0], h) {
		if r.Remaining >= 1 {
			continue
		}
		exhausted = true
		if r.Shape == Window {
			wait = max(wait, r.Reset)
		} else if rate := r.Rate(); r.Unit == Requests && rate > 0 {
			one := Duration(1/rate, time.Second)
			if r.Reset > 0 { // the limit may be less than a minute's
				one = min(one, r.Reset)
			}
			wait = max(wait, one)
		}
	}
	return wait, exhausted
}

// Sound returns r made fit to use, and false if it cannot be.
func (r Reading) Sound() (Reading, bool) {
	if !(r.Limit >= 1 && r.Limit <= maxCount) {
		r.Limit = 0
	}
	if r.Limit > 0 && r.Remaining <= maxCount {
		r.Remaining = min(r.Remaining, r.Limit)
	}
	if r.Reset < 0 || r.Reset >= MaxWait {
		r.Reset, r.Grain, r.At, r.Date = NoReset, 0, time.Time{}, time.Time{}
	}
	if !(r.Refill > 0 && r.Refill <= maxCount) {
		r.Refill = 0
	}
	if r.Period < 0 || r.Period >= MaxWait {
		r.Period = 0
	}
	r.Name, r.Resource = label(r.Name), label(r.Resource)
	return r, r.Remaining >= 0 && r.Remaining <= maxCount
}

// label returns a server's name for something if it is fit to show in a key or a log.
func label(text string) string {
	const longest = 64
	if len(text) > longest || strings.ContainsFunc(text, func(c rune) bool { return c < ' ' || c > '~' }) {
		return ""
	}
	return text
}

// first is h.Get for a name that is already canonical.
func first(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}
