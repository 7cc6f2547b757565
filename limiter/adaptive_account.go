package limiter

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/transport"
)

// account is what is known of one host, credential and scope. The layer's lock guards it.
type account struct {
	layer *admit.Layer
	key   string
	lanes int // that have had a key made

	global    *lane // for a pause that covers every endpoint; nil until there has been one
	quotas    statedQuotas
	throttles map[family]*throttleLane
}

func (a *Adaptive) newAccount(key keyed.Key) *account {
	return &account{layer: &a.layer, key: key.String()}
}

// lane is the queue before one learned limit, and the server's pause for it.
type lane struct {
	admit.Queue
	pause learn.Pause

	announced learn.View // as the last EventQuota gave it
	checked   time.Time
}

// newLane gives a lane a key that holds no path. The first that has no name gets the account's own.
func (c *account) newLane(name string) lane {
	if name == "" {
		if c.lanes++; c.lanes > 1 {
			name = "/endpoint-" + strconv.Itoa(c.lanes-1)
		}
	}
	return lane{Queue: admit.Queue{Layer: c.layer, Key: c.key + name}}
}

// hold pauses the lane, and appends an event if that is news.
func (l *lane) hold(events []transport.Event, now time.Time, d time.Duration) []transport.Event {
	l.NotePause(now, min(d, learn.LongestPause))
	if !l.pause.Extend(now, d) {
		return events
	}
	if d > time.Second { // shorter pauses come too often to visit every waiter for each
		l.Review()
	}
	return append(events, transport.Event{Kind: transport.EventPause, Layer: adaptiveLayer, Key: l.Key, Duration: min(d, learn.LongestPause)})
}

// announce appends an event if the source has changed, or the rate by a fifth. It looks once a second.
func (l *lane) announce(events []transport.Event, now time.Time, view func(time.Time) learn.View) []transport.Event {
	if now.Sub(l.checked) < time.Second {
		return events
	}
	v, old := view(now), l.announced
	if v.Source != "" {
		l.checked = now
	}
	if v.Source == old.Source && v.Cap == old.Cap && math.Abs(v.Rate-old.Rate) <= old.Rate/5 {
		return events
	}
	l.announced, l.checked = v, now
	return append(events, transport.Event{
		Kind: transport.EventQuota, Layer: adaptiveLayer, Key: l.Key, Reason: v.Source,
		Rate: v.Rate, MaxInFlight: v.Cap, Remaining: v.Remaining, Queued: l.Waiting(),
	})
}

func (l *lane) idle(now time.Time) bool { return !l.InUse() && l.pause.Left(now) == 0 }

// A lane alone is the constraint of its pause.

func (l *lane) Wait(now time.Time, _ float64, _ bool) (time.Duration, error) {
	return l.pause.Left(now), nil
}
func (l *lane) Charge(time.Time, float64, bool) {}
func (l *lane) Refund(time.Time, float64)       {}
func (l *lane) Forecast(now time.Time, _, _ float64) admit.Forecast {
	return admit.Forecast{Certain: l.pause.Left(now), Likely: l.pause.Stated(now)}
}

func (c *account) holdAll(events []transport.Event, now time.Time, d time.Duration) []transport.Event {
	if c.global == nil {
		l := c.newLane("/all")
		c.global = &l
	}
	return c.global.hold(events, now, d)
}

func (c *account) idle() bool {
	now := time.Now()
	for _, t := range c.throttles {
		if !t.idle(now) {
			return false
		}
	}
	return (c.global == nil || c.global.idle(now)) && !slices.ContainsFunc(c.quotas.lanes, func(q *quotaLane) bool { return !q.idle(now) })
}

func (c *account) appendStates(states []transport.State, host string) []transport.State {
	now, first := time.Now(), len(states)
	add := func(l *lane, v learn.View, inFlight int) {
		states = append(states, transport.State{
			Layer: adaptiveLayer, Key: l.Key, Host: host, Rate: v.Rate, Source: v.Source, Remaining: v.Remaining,
			InFlight: inFlight, MaxInFlight: v.Cap, Queued: l.Waiting(), MaxQueue: c.layer.Capacity(), RetryAfter: l.pause.Left(now),
		})
	}
	if c.global != nil && !c.global.idle(now) {
		add(c.global, learn.View{Remaining: -1}, 0)
	}
	for _, q := range c.quotas.lanes {
		add(&q.lane, q.View(now), q.inFlight)
	}
	for _, t := range c.throttles {
		if v := t.View(now); t.refused || v.Source != "" || !t.lane.idle(now) { // a fault alone is the breaker's to show
			add(&t.lane, v, t.InFlight())
		}
	}
	slices.SortFunc(states[first:], func(a, b transport.State) int { return strings.Compare(a.Key, b.Key) })
	return states
}
