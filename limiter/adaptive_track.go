package limiter

import (
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/transport"
)

// track is one learned quota and the queue before it, whose lock guards both.
type track struct {
	queue.Queue
	model learn.Model

	announced learn.View // as the last EventQuota gave it
	checked   time.Time
}

func newTrack(limits *queue.Limits, key string) *track {
	t := &track{}
	t.Limits, t.Key = limits, key
	return t
}

// pacedCall is a call from its arrival to its answer. It is its own [queue.Source], so that it has its
// ticket from the moment of admission, and can give that back even if an observer then panics.
type pacedCall struct {
	endpoint endpoint.ID
	queuesAt *track
	track    *track // that admitted it; nil if none did, or once that has been told of its end
	ticket   learn.Ticket
}

var pacedCalls = sync.Pool{New: func() any { return new(pacedCall) }}

func newPacedCall(e endpoint.ID, t *track) *pacedCall {
	c := pacedCalls.Get().(*pacedCall)
	c.endpoint, c.queuesAt = e, t
	return c
}

func (c *pacedCall) release() {
	c.end()
	*c = pacedCall{}
	pacedCalls.Put(c)
}

func (c *pacedCall) Take(now time.Time, _ float64, queued bool) time.Duration {
	model := &c.queuesAt.model
	wait := model.Take(now, queued)
	if wait == 0 {
		c.track = c.queuesAt
		model.Stamp(&c.ticket, now)
	}
	return wait
}

func (c *pacedCall) Forecast(now time.Time, ahead, _ float64) queue.Forecast {
	model := &c.queuesAt.model
	return queue.Forecast{Certain: model.Certain(now), Likely: model.Likely(now, ahead), Service: model.Service()}
}

// end tells the track of a call whose answer it will not hear.
func (c *pacedCall) end() {
	if t := c.track; t != nil {
		t.Lock()
		defer t.Unlock()
		t.model.Abandon()
		c.track, c.ticket = nil, learn.Ticket{}
	}
}

func (t *track) timedOut(took time.Duration) {
	t.Lock()
	defer t.Unlock()
	t.model.TimedOut(took)
}

func (t *track) differs(c *pacedCall, heard *answer) bool {
	t.Lock()
	defer t.Unlock()
	return c.track == t && t.model.Differs(&c.ticket, &heard.Answer)
}

func (t *track) isStray(heard *answer) bool {
	t.Lock()
	defer t.Unlock()
	return t.model.IsStray(&heard.Answer)
}

// observe learns from an answer, and reports whether it began a burst of unexplained refusals.
func (t *track) observe(req *http.Request, c *pacedCall, heard *answer, requestsOnly bool) bool {
	if c.track != t {
		c.end()
	}
	t.Lock()
	newBurst := t.model.Observe(&c.ticket, &heard.Answer, requestsOnly)
	c.track = nil
	t.Wake()
	event, changed := t.change(heard.At)
	t.Unlock()
	if changed {
		transport.Emit(req, event)
	}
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
	t.Lock()
	defer t.Unlock()
	news := t.model.Pause(at, d, explained)
	if news && d > time.Second { // shorter pauses come too often to visit every waiter for each
		t.Review()
	}
	return news
}

func (t *track) idle(now time.Time) bool {
	t.Lock()
	defer t.Unlock()
	return t.Len() == 0 && t.model.Idle(now)
}

func (t *track) state(host string) transport.State {
	t.Lock()
	defer t.Unlock()
	v := t.model.View(time.Now())
	return transport.State{
		Layer: adaptiveLayer, Key: t.Key, Host: host, Rate: v.Rate, Source: v.Source, Remaining: v.Remaining,
		InFlight: v.InFlight, Queued: t.Len(), MaxQueue: t.Limits.Capacity(), RetryAfter: v.Pause,
	}
}
