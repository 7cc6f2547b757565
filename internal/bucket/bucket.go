// Package bucket is the token bucket of the fixed-rate limiter and of token quotas.
package bucket

import (
	"math"
	"time"

	"github.com/steady/steady/transport"
)

// slack forgives rounding, so that ten costs of 0.1 fit in a burst of 1.
const slack = 1e-9

// Bucket gains units at a steady rate, up to its burst. It is refilled when it is read, so it needs
// no timer. It has no lock: its queue's lock guards it. No amount passed to it may be NaN.
type Bucket struct {
	rate, burst float64
	level       float64 // at the moment at; negative in debt
	at          time.Time
}

// New returns a full bucket that gains rate units a second.
func New(rate, burst float64) Bucket { return Bucket{rate: rate, burst: burst, level: burst} }

// Rate is the units gained in a second.
func (b *Bucket) Rate() float64 { return b.rate }

// Burst is the most that the bucket holds.
func (b *Bucket) Burst() float64 { return b.burst }

// Level is what the bucket holds. It is negative in debt.
func (b *Bucket) Level(now time.Time) float64 {
	if b.level >= b.burst {
		return b.burst
	}
	return min(b.burst, b.level+b.rate*max(0, now.Sub(b.at).Seconds()))
}

// Full reports whether a new bucket would serve as well as this one.
func (b *Bucket) Full(now time.Time) bool { return b.Level(now) >= b.burst }

// Wait is how long it is until amount can have been taken. The amount may be the sum of many calls,
// and so more than the burst. A wait too long for a Duration is transport.Forever.
func (b *Bucket) Wait(now time.Time, amount float64) time.Duration {
	return b.timeToGain(amount - b.Level(now))
}

// Take spends cost and returns 0, or spends nothing and returns the wait until it could. For a cost
// over the burst that is transport.Forever.
func (b *Bucket) Take(now time.Time, cost float64) time.Duration {
	if cost > b.burst {
		return transport.Forever
	}
	level := b.Level(now)
	wait := b.timeToGain(cost - level)
	if wait == 0 {
		b.SetLevel(now, level-cost)
	}
	return wait
}

// Add refunds a positive amount, up to the burst, or debits a negative one, into debt if need be.
func (b *Bucket) Add(now time.Time, amount float64) { b.SetLevel(now, b.Level(now)+amount) }

// SetLevel replaces the level with one that is known better, such as a server's own count.
func (b *Bucket) SetLevel(now time.Time, level float64) {
	b.level = min(level, b.burst)
	if now.After(b.at) {
		b.at = now
	}
}

// SetRate changes the rate and the burst from now on. What was gained at the old rate is kept. A full
// bucket stays full, so that it makes no difference whether an idle one was evicted.
func (b *Bucket) SetRate(now time.Time, rate, burst float64) {
	level := b.Level(now)
	if level >= b.burst {
		level = burst
	}
	b.rate, b.burst = rate, burst
	b.SetLevel(now, level)
}

func (b *Bucket) timeToGain(amount float64) time.Duration {
	if amount <= slack*min(1, b.burst) {
		return 0
	}
	// Rounded up, so that a caller who sleeps this long finds the units there.
	wait := math.Ceil(amount / b.rate * float64(time.Second))
	if wait >= float64(transport.Forever) {
		return transport.Forever
	}
	return max(1, time.Duration(wait))
}
