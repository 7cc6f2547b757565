package llm

import (
	"math"
	"time"

	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/transport"
)

const (
	tokensLayer = "tokens"

	// The sources of a limit.
	configured  = "configured"
	fromHeaders = "headers"

	// margin is the part of a limit that calls leave alone once they queue, to absorb wrong estimates.
	margin = 0.02
)

// budget is one limit on tokens, and the queue before it, whose lock guards it.
//
// A call holds its tokens from its turn until it is sent, and only then are they taken from the
// bucket. Other queues lie between the two, and the provider's bucket knows only of what was sent.
type budget struct {
	queue.Queue
	unit   quota.Unit
	bucket bucket.Bucket
	mirror *mirror // nil if the limit is configured

	held, inFlight float64
	firm, loose    bias
	service        serviceTime
	// turnedAway is about the largest call that lately ran out of time in the queue.
	turnedAway fading
}

func perMinute(limit float64) (rate float64) { return limit / time.Minute.Seconds() }

func (b *budget) inForce(now time.Time) bool { return b.mirror == nil || b.mirror.isFresh(now) }

// costOf corrects a charge by what calls like it have used, and by what has proved too few for this one.
func (b *budget) costOf(now time.Time, c charge, tooFew float64) float64 {
	cost := b.loose.correct(c.tokens)
	if c.firm {
		cost = max(c.tokens, b.firm.correct(c.tokens), tooFew)
	}
	if b.inForce(now) {
		return min(cost, b.bucket.Burst())
	}
	return cost
}

// need is the level at which a call may go.
//
// Under lasting overload every call reaches the head with little time left. If it needed only its own
// cost there, small ones would always get through and large ones never. So while calls are being turned
// away, all wait for the level that the largest needs. That costs no throughput: what a call leaves in
// the bucket is there for the next.
func (b *budget) need(now time.Time, cost float64, queued bool) float64 {
	limit := b.bucket.Burst()
	need := max(cost, min(1.25*b.turnedAway.at(now), 0.8*limit))
	if queued || b.mirror != nil {
		slack := need / 4 // for a low estimate
		if b.turnedAway.amount > 0 {
			slack /= 2 // the common level has some already, and more would favour small calls
		}
		need += slack + margin*limit
	}
	if b.mirror != nil && b.unit == quota.OutputTokens {
		need += b.inFlight // a reading leaves out what has yet to be generated
	}
	return min(need, limit)
}

func (b *budget) noteTurnedAway(cost float64) {
	b.Lock()
	defer b.Unlock()
	now := time.Now()
	b.turnedAway = fading{max(cost, b.turnedAway.at(now)), now, 10 * time.Minute}
}

// Take implements [queue.Source].
func (b *budget) Take(now time.Time, cost float64, queued bool) time.Duration {
	if b.inForce(now) {
		if b.bucket.Full(now) && b.Len() == 0 {
			b.turnedAway = fading{} // the overload is over
		}
		wait := b.bucket.Wait(now, b.held+b.need(now, cost, queued))
		if b.mirror != nil {
			wait = min(max(wait, b.mirror.pause(now)), b.mirror.staleAt.Sub(now))
		}
		if wait > 0 {
			return wait
		}
	}
	b.held += cost
	if b.mirror != nil {
		b.mirror.admit(now, cost)
	}
	return 0
}

// GiveBack implements [queue.Holder].
func (b *budget) GiveBack(cost float64) {
	b.Lock()
	defer b.Unlock()
	b.letGo(cost)
}

// letGo needs the lock.
func (b *budget) letGo(cost float64) {
	b.held = max(0, b.held-cost) // rounding must not make it negative
	b.Wake()
}

// Forecast implements [queue.Source].
func (b *budget) Forecast(now time.Time, ahead, cost float64) queue.Forecast {
	f := queue.Forecast{Service: b.service.allowance()}
	if !b.inForce(now) {
		return f
	}
	need := b.need(now, cost, true)
	f.Likely = b.bucket.Wait(now, b.held+ahead+need)
	if b.mirror == nil {
		// What is in flight may all come back, and those ahead may get back as much as others have.
		f.Certain = b.bucket.Wait(now, ahead*min(1, b.firm.ratio())+need-b.inFlight)
	}
	return f
}

// idle reports whether a new budget would serve as well.
func (b *budget) idle(now time.Time) bool {
	b.Lock()
	defer b.Unlock()
	return !b.inForce(now) || b.bucket.Full(now)
}

// state needs the lock.
func (b *budget) state(now time.Time, host string) transport.State {
	source := configured
	if b.mirror != nil {
		source = fromHeaders
	}
	return transport.State{
		Layer: tokensLayer, Key: b.Key, Host: host, Source: source, Rate: b.bucket.Rate(),
		Remaining: math.Floor(max(0, b.bucket.Level(now)-b.held)), Queued: b.Len(), MaxQueue: b.Limits.Capacity(),
	}
}

// fading is an amount that shrinks by a factor of e in each span.
type fading struct {
	amount float64
	since  time.Time
	span   time.Duration
}

func (f fading) at(now time.Time) float64 {
	if f.amount == 0 {
		return 0
	}
	return f.amount * math.Exp(-max(0, now.Sub(f.since).Seconds())/f.span.Seconds())
}

// serviceTime follows how long answers take to begin, as TCP follows a round trip.
type serviceTime struct{ mean, deviation time.Duration }

func (s *serviceTime) add(sample time.Duration) {
	if s.mean == 0 {
		s.mean = sample
	}
	s.deviation += ((sample - s.mean).Abs() - s.deviation) / 8
	s.mean += (sample - s.mean) / 8
}

func (s *serviceTime) allowance() time.Duration { return s.mean + 2*s.deviation }
