package limiter

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/transport"
)

// Unlimited is a rate that holds no call back.
const Unlimited = math.MaxFloat64

// Config sets up a [Limiter]. Only Rate is required.
type Config struct {
	// Rate is the units that each bucket gains in a second: 500.0/60 for 500 a minute.
	Rate float64
	// Burst is the most that a bucket holds, and so the most that one call may cost. The default is
	// one second's worth, and at least 1.
	Burst float64
	// Cost returns the units that a request spends. It must not read the body. A call that costs 0
	// does not queue, and one whose cost is negative or NaN is refused. The default is 1 for each.
	Cost func(*http.Request) float64
	// Key gives each group of calls a bucket and a queue of its own, as [transport.ByTenant] does.
	// The default is one for all.
	Key transport.KeyFunc
	// KeyRate gives a key a rate and burst of its own, such as those of a tenant's plan. A zero rate
	// means the limiter's rate and burst, and a zero burst one second's worth. It is asked on every
	// call, so it should be quick; a new answer also applies to the key's calls that are waiting.
	KeyRate func(key string) (rate, burst float64)

	// MaxWait is the longest that a call waits. The default is 2 minutes. See [transport.NoWait],
	// [transport.Forever] and [transport.WithMaxWait].
	MaxWait time.Duration
	// MaxQueue is how many calls may wait for each key. The default is 100,000.
	MaxQueue int
	// MaxKeys is how many buckets are kept. Only a full one is dropped to make room, and a call that
	// finds no room is refused. The default is 131,072.
	MaxKeys int
	// ArrivalOrder serves the calls of each priority strictly in order of arrival, in this limiter and in
	// those next to it. By default tenants get fair shares, and under lasting overload the newest call goes first.
	ArrivalOrder bool

	// Store makes the rate one for every process that uses the same store, and shares between them
	// the pauses that servers ask for. Each limit needs a store of its own. The default is none.
	Store Store
	// Outage is what happens to calls while Store is slow or down. The default is [LocalShare].
	Outage Outage
	// Replicas is the number that LocalShare divides by. The default is the Store's last count of the
	// processes that use it, and 1 if it has never answered.
	Replicas int
}

// Validate names every bad field and its value.
func (c Config) Validate() error {
	return check.Config("limiter.Config",
		checkRate(c.Rate),
		check.Amount("Burst", c.Burst),
		check.Field("Key", "nil", c.Key != nil || c.KeyRate == nil, "must be set if KeyRate is"),
		check.MaxWait(c.MaxWait),
		check.NotNegative("MaxQueue", c.MaxQueue),
		check.NotNegative("MaxKeys", c.MaxKeys),
		check.Field("Outage", c.Outage, c.Outage >= LocalShare && c.Outage <= AllowAll, "must be LocalShare, RefuseAll or AllowAll"),
		check.NotNegative("Replicas", c.Replicas),
	)
}

func checkRate(rate float64) error {
	return check.Field("Rate", rate, rate > 0 && rate <= Unlimited, "must be above 0 and finite; see limiter.Unlimited")
}

// bucketSize is a valid rate and burst, with the default filled in.
type bucketSize struct{ rate, burst float64 }

func sizeOf(rate, burst float64) bucketSize {
	if rate == Unlimited {
		return bucketSize{Unlimited, Unlimited}
	}
	return bucketSize{rate, cmp.Or(burst, max(1, rate))}
}

// checkSize checks a rate and burst that come from origin while the limiter runs.
func checkSize(origin string, rate, burst float64) error {
	if rate > 0 && rate <= Unlimited && burst >= 0 && burst <= Unlimited {
		return nil // without building the text of any rule, since KeyRate is checked on every call
	}
	return check.Config(origin, checkRate(rate), check.Amount("Burst", burst))
}
