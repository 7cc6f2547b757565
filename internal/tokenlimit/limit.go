package tokenlimit

import (
	"math"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/transport"
)

// margin is the part of a limit that waiting calls leave alone, to absorb wrong estimates.
const margin = 0.02

// limit is one limit on tokens.
type limit struct {
	admit.Queue
	unit    quota.Unit
	counter counter

	// unsettled is the estimates of the calls that have been sent, and have yet to report their usage.
	unsettled float64
	// The errors of recent estimates, for those that are checked up front and for the others.
	upFront, afterwards bias
}

// counter knows how many tokens a limit has left. It is either configured or stated.
type counter interface {
	inForce(now time.Time) bool
	// size is the most tokens that one call can have, or +Inf if that is not known.
	size(now time.Time) float64
	// refill is as in [admit.Refiller].
	refill() float64
	wait(now time.Time, l *limit, cost float64, queued bool) time.Duration
	forecast(now time.Time, l *limit, ahead, cost float64) admit.Forecast

	spend(now time.Time, cost float64, queued bool) learn.Mark
	// refund undoes a spend, for a call that was not sent after all.
	refund(now time.Time, cost float64, m learn.Mark)
	// settle is told what a call used, in place of the cost that was spent.
	settle(now time.Time, cost, used float64)

	idle(now time.Time) bool
	view(now time.Time) learn.View
}

// withHeadroom is the level at which a call may go if its estimate could be too low.
func withHeadroom(cost, size float64) float64 { return cost + cost/4 + margin*size }

// costOf corrects an estimate by what calls like it have used, and by what has proved too few for this one.
func (l *limit) costOf(now time.Time, e estimate, tooFew float64) float64 {
	cost := l.afterwards.correct(e.tokens)
	if e.upFront {
		cost = max(e.tokens, l.upFront.correct(e.tokens), tooFew)
	}
	return min(cost, l.counter.size(now))
}

func (l *limit) state(now time.Time, host string) transport.State {
	v := l.counter.view(now)
	return transport.State{
		Layer: layerName, Key: l.Key, Host: host, Source: v.Source, Rate: v.Rate,
		Remaining: math.Floor(max(0, v.Remaining)), Queued: l.Len(), MaxQueue: l.Layer.Capacity(),
	}
}

// charge is one attempt's part in one limit, and so one of its constraints.
type charge struct {
	*limit
	estimate estimate
	cost     float64 // zero until it is sent, and once it is settled
	mark     learn.Mark
}

func (c *charge) Wait(now time.Time, cost float64, queued bool) (time.Duration, error) {
	return c.counter.wait(now, c.limit, cost, queued), nil
}

func (c *charge) Forecast(now time.Time, ahead, cost float64) admit.Forecast {
	return c.counter.forecast(now, c.limit, ahead, cost)
}

func (c *charge) Refill() float64 { return c.counter.refill() }

func (c *charge) Charge(now time.Time, cost float64, queued bool) {
	c.cost, c.mark = cost, c.counter.spend(now, cost, queued)
	c.unsettled += cost
}

func (c *charge) Refund(now time.Time, _ float64) {
	c.counter.refund(now, c.cost, c.mark)
	c.mark = learn.Mark{}
	c.release()
}

func (c *charge) release() {
	if c.unsettled -= c.cost; c.unsettled < 1 {
		c.unsettled = 0 // drops any rounding error
	}
	c.cost = 0
}
