package limiter

import (
	"slices"
	"time"

	"github.com/steady/steady/internal/check"
)

// AdaptiveConfig sets up an [Adaptive]. The zero value is ready to use.
type AdaptiveConfig struct {
	// Disabled makes Wrap return its argument.
	Disabled bool

	// Dialects read quota headers of your own. For a response in which any of them finds a quota,
	// the built-in dialects are not consulted.
	Dialects []Dialect
	// RequestsOnly leaves quotas of tokens to another layer, one that knows what each call costs. By
	// default they are paced too, by the mean cost of a call.
	RequestsOnly bool
	// NoCap leaves the number of calls in flight alone. By default it is capped for a server that fails calls
	// because too many are in flight.
	NoCap bool

	// MaxWait is the longest that a call waits. The default is 2 minutes. See [transport.NoWait],
	// [transport.Forever] and [transport.WithMaxWait].
	MaxWait time.Duration
	// MaxQueue is how many calls may wait for each quota. The default is 100,000.
	MaxQueue int
	// MaxKeys is how many sets of host, credential and scope are kept. Only one that holds no call
	// back is dropped to make room, and calls that find no room are not paced. The default is 131,072.
	MaxKeys int
	// ArrivalOrder serves the calls of each priority strictly in order of arrival, in this limiter and in
	// those next to it. By default tenants get fair shares, and under lasting overload the newest call goes first.
	ArrivalOrder bool
}

// Validate names every bad field and its value.
func (c AdaptiveConfig) Validate() error {
	nilDialect := slices.IndexFunc(c.Dialects, func(d Dialect) bool { return d == nil })
	return check.Config("limiter.AdaptiveConfig",
		check.Field("Dialects", c.Dialects, nilDialect < 0, "must not hold nil"),
		check.MaxWait(c.MaxWait),
		check.NotNegative("MaxQueue", c.MaxQueue),
		check.NotNegative("MaxKeys", c.MaxKeys),
	)
}
