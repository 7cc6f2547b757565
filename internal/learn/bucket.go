package learn

import (
	"cmp"
	"math"
	"time"

	"github.com/steady/steady/internal/quota"
)

// bucket follows a quota that refills all the time.
type bucket struct {
	rate float64 // units a second
	at   seconds // when the tank was last refilled
	// shown is the least rate that the resets allow. One reading of a nearly full bucket says little.
	shown float64
	// faster is the share by which the refill has proved to be faster than the headers suggest.
	faster float64

	nextPaced seconds
}

func (b *bucket) advance(t *tank, now seconds) {
	if now > b.at {
		t.refill(b.rate * (now - b.at))
		b.at = now
	}
}

// learn takes the rate and the depth from a reading. fullest is the most that has been seen to
// remain. The limit is not the depth: a server may advertise a minute's and enforce it by the second.
func (b *bucket) learn(t *tank, s *sample, fullest float64) {
	limit := cmp.Or(s.Limit, t.size)
	b.rate = limit / cmp.Or(s.Period, time.Minute).Seconds()
	if s.Reset == quota.NoReset {
		b.rate *= 1 + b.faster
		return
	}
	// What is missing comes back by the reset, which bounds the rate whatever the period is.
	least, most := s.untilReset()
	missing := fullest - s.Remaining
	if least > 0 {
		missing = max(1, missing) // what this call took
	}
	if timed := s.seq > 0; timed && (missing/most > b.shown || s.Remaining < fullest/2) {
		b.shown = missing / most
	}
	b.rate = max(b.rate, b.shown, missing/most) * (1 + b.faster)
	if used := s.Limit - s.Remaining; used > 0 && least > 0 {
		b.rate = min(b.rate, used/least)
	}
	if s.Remaining > 0 { // an empty bucket may be overdrawn
		t.size = max(t.size, min(limit, s.Remaining+b.rate*least))
	}
}

// correct takes in a charge that is not 1. Below 1 it can only mean that the rate is too low. Above,
// it undoes that finding first. It reports whether the rate has changed.
func (b *bucket) correct(charge float64) bool {
	const fastest = 1e4
	was := b.faster
	b.faster = min(max(0, (1+was)/max(charge, 0.5)-1), fastest)
	b.rate *= (1 + b.faster) / (1 + was)
	return b.faster != was
}

// jitter is how much sooner than planned a call may reach the server.
const jitter seconds = 0.05

// loneReserve is what a client with the quota to itself leaves unspent.
func (b *bucket) loneReserve(size float64) float64 { return min((size-1)/2, 1+jitter*b.rate) }

// sharedReserve is what a client among strangers leaves unspent, for what they send unseen. One with
// a small share, and so a high charge, leaves less. It is served first, which evens the shares out.
func (b *bucket) sharedReserve(size, charge float64, latency seconds) float64 {
	common := min((size-1)*0.7, max(0.03*size, b.rate*latency, 16))
	return common * math.Pow(max(1, charge), -0.25)
}

// pace books one send of a queue among strangers. After a pause they would all spend the same full
// bucket at once, so what is spare goes out slowly enough for answers to show what the others took.
// The power lets a client with a small share go a little faster than that share.
func (b *bucket) pace(now seconds, spare, charge float64, latency seconds) {
	gap := math.Pow(charge, 0.7) / (b.rate + max(0, spare)/max(0.5, 3*latency))
	b.nextPaced = min(max(b.nextPaced, now-catchUp)+gap, now+1)
}

// weightedReserve leaves room for a call that costs more than the mean.
func weightedReserve(size float64) float64 { return (size - 1) / 10 }
