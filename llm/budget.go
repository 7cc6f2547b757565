package llm

import (
	"math"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/bucket"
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

// budget is one limit on tokens, and the calls that wait for it. The layer's lock guards it.
type budget struct {
	admit.Queue
	unit   quota.Unit
	bucket bucket.Bucket
	mirror *mirror // nil if the limit is configured

	inFlight    float64
	firm, loose bias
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
func (b *budget) need(cost float64, queued bool) float64 {
	limit, need := b.bucket.Burst(), cost
	if queued || b.mirror != nil {
		need += cost/4 + margin*limit // for a low estimate
	}
	if b.mirror != nil && b.unit == quota.OutputTokens {
		need += b.inFlight // a reading leaves out what has yet to be generated
	}
	return min(need, limit)
}

func (b *budget) Wait(now time.Time, cost float64, queued bool) (time.Duration, error) {
	if !b.inForce(now) {
		return 0, nil
	}
	wait := b.bucket.Wait(now, b.need(cost, queued))
	if b.mirror != nil {
		wait = min(max(wait, b.mirror.pause(now)), b.mirror.staleAt.Sub(now))
	}
	return max(0, wait), nil
}

func (b *budget) Forecast(now time.Time, ahead, cost float64) admit.Forecast {
	if !b.inForce(now) {
		return admit.Forecast{}
	}
	need := b.need(cost, true)
	f := admit.Forecast{Likely: b.bucket.Wait(now, ahead+need)}
	if b.mirror == nil {
		// What is in flight may all come back, and those ahead may get back as much as others have.
		f.Certain = b.bucket.Wait(now, ahead*min(1, b.firm.ratio())+need-b.inFlight)
	}
	return f
}

// idle reports whether a new budget would serve as well.
func (b *budget) idle(now time.Time) bool {
	return b.inFlight == 0 && (!b.inForce(now) || b.bucket.Full(now))
}

// state needs the lock.
func (b *budget) state(now time.Time, host string) transport.State {
	source := configured
	if b.mirror != nil {
		source = fromHeaders
	}
	return transport.State{
		Layer: tokensLayer, Key: b.Key, Host: host, Source: source, Rate: b.bucket.Rate(),
		Remaining: math.Floor(max(0, b.bucket.Level(now))), Queued: b.Len(), MaxQueue: b.Layer.Capacity(),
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
