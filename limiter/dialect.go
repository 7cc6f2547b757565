package limiter

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/quota"
)

// Dialect reads one quota from a response's headers, for a server whose headers the [Adaptive] does
// not know. It returns false if they state none. It is called for every response, from many
// goroutines at once.
type Dialect func(http.Header) (Quota, bool)

// Quota is what a response says of one limit. It needs Remaining, and a Limit or a Reset. A Quota
// whose Remaining is negative or absurd is ignored.
type Quota struct {
	// Name tells apart limits that hold at once.
	Name string
	// Resource names the group of endpoints that the limit covers. Each gets a queue of its own, and
	// the name appears in keys. Empty means the whole host.
	Resource string

	// Limit is how many units a Period allows.
	Limit  float64
	Period time.Duration
	// Remaining is how many units are left.
	Remaining float64
	// Reset is the time from the response until the quota is whole again. Zero means not stated.
	Reset time.Duration

	// Bucket says that the quota refills all the time, and not all at once at the reset.
	Bucket bool
	// Weighted says that a call may cost many units, as with tokens or points.
	Weighted bool
}

// appendReadings adds to an empty dst what the user's dialects find in h, or else the built-in ones.
func appendReadings(dst []quota.Reading, h http.Header, dialects []Dialect) []quota.Reading {
	for _, dialect := range dialects {
		if q, ok := dialect(h); ok && !quota.IsCached(h) {
			if r, ok := quota.Custom(q).Reading(); ok {
				dst = append(dst, r)
			}
		}
	}
	if len(dst) > 0 {
		return dst
	}
	return quota.Append(dst, h)
}
