package limiter

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

const (
	// maxPause keeps one absurd header from stopping a whole fleet for long.
	maxPause = time.Minute
	// pauseLag is how stale a process's knowledge of a pause may be before the store is troubled.
	pauseLag = 100 * time.Millisecond
)

// caller is one host, credential and scope, whose pause is a constraint. The layer's lock guards it.
type caller struct {
	queue admit.Queue
	until time.Time // the end of the pause
	heard time.Time // when the store was last asked about it
}

func (f *fleet) newCaller(keyed.Key) *caller { return &caller{queue: admit.Queue{Layer: f.layer}} }

// callerOf returns the caller of req, and the entry to release, if there was room for one. It needs the lock.
func (f *fleet) callerOf(req *http.Request) (c *caller, entry *keyed.Entry[*caller]) {
	key := accountKey(req)
	if entry = f.callers.Acquire(key); entry != nil {
		c = entry.Value
	} else { // the store still knows its pause
		c = f.newCaller(key)
	}
	if c.queue.Key == "" {
		c.queue.Key = keyed.Shorten(keyed.Key{Name: keyed.SharedCredential(req), Scope: key.Scope}.String())
	}
	return c, entry
}

// sharePause tells the fleet of a pause that resp asks for. It does so before the answer is returned,
// since no goroutine may outlive the call; of many answers that say the same, only the first does.
func (f *fleet) sharePause(req *http.Request, c *caller, resp *http.Response) {
	verdict := signal.Read(resp)
	if verdict.Wait == 0 || verdict.Local || verdict.Kind != signal.Throttled && verdict.Kind != signal.Overloaded {
		return
	}
	pause := min(verdict.Wait, maxPause)
	if f.hearPause(req, c, time.Time{}, pause) && !f.health.down.Load() {
		asked := time.Now()
		f.note(req, asked, f.store.Pause(req.Context(), c.queue.Key, pause))
	}
}

// hearPause notes a pause, which may be zero, and when the store was asked, if that is its origin. It reports
// whether the pause is news, as it tells observers: one that adds less than pauseLag to another is not.
func (f *fleet) hearPause(req *http.Request, c *caller, asked time.Time, pause time.Duration) (news bool) {
	f.layer.Lock()
	if asked.After(c.heard) {
		c.heard = asked
	}
	now := time.Now()
	left := c.pauseLeft(now)
	if news = pause > 0 && (left == 0 || pause-left >= pauseLag); news {
		c.until = now.Add(pause)
		c.queue.NotePause(now, pause)
		c.queue.Review()
	}
	f.layer.Unlock()
	if news {
		transport.Emit(req, transport.Event{Kind: transport.EventPause, Layer: rateLayer, Key: c.queue.Key, Duration: pause})
	}
	return news
}

// heardBy reports whether what is known of the caller's pause was fresh at t.
func (c *caller) heardBy(t time.Time) bool { return t.Sub(c.heard) <= pauseLag }

func (c *caller) pauseLeft(now time.Time) time.Duration { return max(0, c.until.Sub(now)) }

func (c *caller) Wait(now time.Time, _ float64, _ bool) (time.Duration, error) {
	return c.pauseLeft(now), nil
}

func (*caller) Charge(time.Time, float64, bool) {}

func (*caller) Refund(time.Time, float64) {}

func (c *caller) Forecast(now time.Time, _, _ float64) admit.Forecast {
	return admit.Forecast{Certain: c.pauseLeft(now)}
}

func (c *caller) idle() bool { return c.pauseLeft(time.Now()) == 0 }

func (c *caller) state() transport.State {
	c.queue.Layer.Lock()
	defer c.queue.Layer.Unlock()
	return transport.State{
		Layer: rateLayer, Key: c.queue.Key, Source: "pause",
		RetryAfter: c.pauseLeft(time.Now()), Queued: c.queue.Len(), MaxQueue: c.queue.Layer.Capacity(),
	}
}
