package limiter

import (
	"math"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/transport"
)

// track is one learned quota and the queue before it.
type track struct {
	admit.Queue
	model learn.Model

	announced learn.View // as the last EventQuota gave it
	checked   time.Time
}

func newTrack(l *admit.Layer, key string) *track {
	t := &track{}
	t.Layer, t.Key = l, key
	return t
}

func (t *track) differs(c *pacedCall, heard *answer) bool {
	return c.track == t && t.model.Differs(&c.ticket, &heard.Answer)
}

func (t *track) isStray(heard *answer) bool {
	return t.model.IsStray(&heard.Answer)
}

// observe learns from an answer, and reports whether it began a burst of unexplained refusals.
func (t *track) observe(c *pacedCall, heard *answer, requestsOnly bool) (newBurst bool) {
	if c.track != t {
		c.abandon()
	}
	newBurst = t.model.Observe(&c.ticket, &heard.Answer, requestsOnly)
	c.track = nil
	t.Wake()
	return newBurst
}

// change returns an event if the source has changed, or the rate by a fifth. It looks once a second.
func (t *track) change(now time.Time) (transport.Event, bool) {
	if now.Sub(t.checked) < time.Second {
		return transport.Event{}, false
	}
	v, old := t.model.View(now), t.announced
	if v.Source != "" {
		t.checked = now
	}
	if v.Source == old.Source && math.Abs(v.Rate-old.Rate) <= old.Rate/5 {
		return transport.Event{}, false
	}
	t.announced, t.checked = v, now
	return transport.Event{
		Kind: transport.EventQuota, Layer: adaptiveLayer, Key: t.Key, Reason: v.Source, Rate: v.Rate, Remaining: v.Remaining, Queued: t.Len(),
	}, true
}

// pause holds the track's calls back, and reports whether that is news.
func (t *track) pause(at time.Time, d time.Duration, explained bool) bool {
	news := t.model.Pause(at, d, explained)
	if news && d > time.Second { // shorter pauses come too often to visit every waiter for each
		t.Review()
	}
	return news
}

func (t *track) idle(now time.Time) bool {
	return !t.InUse() && t.model.Idle(now)
}

func (t *track) state(host string) transport.State {
	v := t.model.View(time.Now())
	return transport.State{
		Layer: adaptiveLayer, Key: t.Key, Host: host, Rate: v.Rate, Source: v.Source, Remaining: v.Remaining,
		InFlight: v.InFlight, Queued: t.Len(), MaxQueue: t.Layer.Capacity(), RetryAfter: v.Pause,
	}
}
