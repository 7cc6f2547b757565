package limiter

import (
	"net/http"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

const (
	// maxPause keeps one absurd header from stopping a whole fleet for long.
	maxPause = time.Minute
	// pauseLag is how stale a process's knowledge of a pause may be before the store is troubled.
	pauseLag = 100 * time.Millisecond
)

// caller is one host, credential and scope, and the queue in which its calls wait out a pause. Its
// lock may be taken under a lane's, and never the other way round.
type caller struct {
	queue.Queue
	until time.Time // the end of the pause
	heard time.Time // when the store was last asked about it
}

func (f *fleet) newCaller(keyed.Key) *caller {
	c := new(caller)
	c.Source, c.Limits = c, f.limits
	return c
}

// callerOf returns the caller of req, which is kept until release is called.
func (f *fleet) callerOf(req *http.Request) (c *caller, release func()) {
	key := accountKey(req)
	if entry := f.callers.Acquire(key); entry != nil {
		c, release = entry.Value, entry.Release
	} else { // the store still knows its pause
		c, release = f.newCaller(key), func() {}
	}
	c.Lock()
	defer c.Unlock()
	if c.Key == "" {
		c.Key = keyed.Shorten(keyed.Key{Name: transport.ByCredential(req), Scope: key.Scope}.String())
	}
	return c, release
}

// sharePause tells the fleet of a pause that resp asks for. It does so before the answer is returned,
// since no goroutine may outlive the call; of many answers that say the same, only the first does.
func (f *fleet) sharePause(req *http.Request, resp *http.Response) {
	verdict := signal.Read(resp)
	if verdict.Wait == 0 || verdict.Kind != signal.Throttled && verdict.Kind != signal.Overloaded {
		return
	}
	c, release := f.callerOf(req)
	defer release()
	pause := min(verdict.Wait, maxPause)
	if !c.hear(time.Time{}, pause) {
		return
	}
	transport.Emit(req, transport.Event{Kind: transport.EventPause, Layer: rateLayer, Key: c.Key, Duration: pause})
	if !f.health.down.Load() {
		asked := time.Now()
		f.note(req, asked, f.store.Pause(req.Context(), c.Key, pause))
	}
}

// hear notes a pause, which may be zero, and when the store was asked, if that is its origin. It
// reports whether the pause is news: one that adds less than pauseLag to another is not.
func (c *caller) hear(asked time.Time, pause time.Duration) bool {
	c.Lock()
	defer c.Unlock()
	if asked.After(c.heard) {
		c.heard = asked
	}
	now := time.Now()
	if left := c.Take(now, 0, false); pause <= 0 || left > 0 && pause-left < pauseLag {
		return false
	}
	c.until = now.Add(pause)
	c.Review()
	return true
}

// heardBy reports whether what is known of the caller's pause was fresh at t.
func (c *caller) heardBy(t time.Time) bool {
	c.Lock()
	defer c.Unlock()
	return t.Sub(c.heard) <= pauseLag
}

func (c *caller) pauseLeft() time.Duration {
	c.Lock()
	defer c.Unlock()
	return c.Take(time.Now(), 0, false)
}

func (c *caller) Take(now time.Time, _ float64, _ bool) time.Duration {
	return max(0, c.until.Sub(now))
}

func (c *caller) Forecast(now time.Time, _, _ float64) queue.Forecast {
	return queue.Forecast{Certain: c.Take(now, 0, false)}
}

func (c *caller) idle() bool { return c.pauseLeft() == 0 }

func (c *caller) state() transport.State {
	c.Lock()
	defer c.Unlock()
	return transport.State{
		Layer: rateLayer, Key: c.Key, Source: "pause",
		RetryAfter: c.Take(time.Now(), 0, false), Queued: c.Len(), MaxQueue: c.Limits.Capacity(),
	}
}
