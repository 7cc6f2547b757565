package tokenlimit

import (
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/learn"
)

// configured is a limit that the user has set: a token bucket that holds a minute's worth.
type configured struct{ bucket bucket.Bucket }

func newConfigured(perMinute float64) *configured {
	return &configured{bucket.New(perMinute/time.Minute.Seconds(), perMinute)}
}

func (c *configured) inForce(time.Time) bool  { return c.bucket.Burst() != lifted }
func (c *configured) size(time.Time) float64  { return c.bucket.Burst() }
func (c *configured) refill() float64         { return c.bucket.Rate() }
func (c *configured) idle(now time.Time) bool { return c.bucket.Full(now) }

func (c *configured) needOfWaiter(cost float64) float64 {
	return min(withHeadroom(cost, c.bucket.Burst()), c.bucket.Burst())
}

func (c *configured) wait(now time.Time, _ *limit, cost float64, queued bool) time.Duration {
	if queued {
		cost = c.needOfWaiter(cost)
	}
	return c.bucket.Wait(now, min(cost, c.bucket.Burst())) // a floor may date from a larger limit
}

func (c *configured) forecast(now time.Time, l *limit, ahead, cost float64) admit.Forecast {
	need := c.needOfWaiter(cost)
	return admit.Forecast{
		// What is unsettled may all come back, and those ahead may get back as much as others have.
		Certain: c.bucket.Wait(now, ahead*min(1, l.upFront.ratio())+need-l.unsettled),
		Likely:  c.bucket.Wait(now, ahead+need),
	}
}

func (c *configured) spend(now time.Time, cost float64, _ bool) learn.Mark {
	c.bucket.Add(now, -cost)
	return learn.Mark{}
}

func (c *configured) refund(now time.Time, cost float64, _ learn.Mark) { c.bucket.Add(now, cost) }

// settle bounds the debt, so that one absurd count stops calls for two minutes at most.
func (c *configured) settle(now time.Time, cost, used float64) {
	c.bucket.SetLevel(now, max(-c.bucket.Burst(), c.bucket.Level(now)+cost-used))
}

func (c *configured) view(now time.Time) learn.View {
	return learn.View{Source: "configured", Rate: c.bucket.Rate(), Remaining: c.bucket.Level(now)}
}
