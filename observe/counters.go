package observe

import (
	"context"
	"maps"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

const maxListedBreakers = 1024

// Counts is a snapshot of [Counters]. It can be published with [expvar.Func].
type Counts struct {
	// Calls is the number of calls that have ended: Successes + Failures + Refusals.
	Calls int64 `json:"calls"`
	// Successes ended with a status below 400.
	Successes int64 `json:"successes"`
	// Failures ended with a status of 400 or more, or with an error that was not a refusal.
	Failures int64 `json:"failures"`
	// Refusals ended with a [transport.Refusal].
	Refusals int64 `json:"refusals"`

	// Retries counts the backoffs begun, and Hedges the second copies sent.
	Retries int64 `json:"retries"`
	Hedges  int64 `json:"hedges"`

	// Waits counts the waits in a queue that have ended, and TimeQueued is their sum.
	Waits      int64         `json:"waits"`
	TimeQueued time.Duration `json:"time_queued_ns"`

	// BreakerOpens counts the times that a breaker opened, after a failed probe too.
	BreakerOpens int64 `json:"breaker_opens"`
	// Breakers gives "open" or "half-open" for the key of each breaker that was not closed when it
	// last changed. It lists at most 1,024; a stack's own Snapshot has them all.
	Breakers map[string]string `json:"breakers,omitempty"`
}

// Counters is an observer that counts. Its zero value is ready, and several stacks may share one.
type Counters struct {
	successes, failures, refusals   atomic.Int64
	retries, hedges                 atomic.Int64
	waits, timeQueued, breakerOpens atomic.Int64

	mu       sync.Mutex
	breakers map[string]string
}

// Observe implements [transport.Observer].
func (c *Counters) Observe(_ context.Context, e transport.Event) {
	switch e.Kind {
	case transport.EventCall:
		c.counterFor(e.Status, e.Err).Add(1)
	case transport.EventRetry:
		c.retries.Add(1)
	case transport.EventHedge:
		c.hedges.Add(1)
	case transport.EventQueued:
		c.waits.Add(1)
		c.timeQueued.Add(int64(e.Duration))
	case transport.EventBreaker:
		c.noteBreaker(keyed.Shorten(e.Key), e.Reason)
	}
}

func (c *Counters) counterFor(status int, err error) *atomic.Int64 {
	switch {
	case err == nil && status < http.StatusBadRequest:
		return &c.successes
	case refusalIn(err) != nil:
		return &c.refusals
	}
	return &c.failures
}

func (c *Counters) noteBreaker(key, state string) {
	if state == "open" {
		c.breakerOpens.Add(1)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.breakers, key)
	if state == "closed" || len(c.breakers) == maxListedBreakers {
		return
	}
	if c.breakers == nil {
		c.breakers = map[string]string{}
	}
	c.breakers[strings.Clone(key)] = state // a host is a slice of its URL
}

// Snapshot returns the counts so far.
func (c *Counters) Snapshot() Counts {
	counts := Counts{
		Successes: c.successes.Load(), Failures: c.failures.Load(), Refusals: c.refusals.Load(),
		Retries: c.retries.Load(), Hedges: c.hedges.Load(),
		Waits: c.waits.Load(), TimeQueued: time.Duration(c.timeQueued.Load()),
		BreakerOpens: c.breakerOpens.Load(),
	}
	counts.Calls = counts.Successes + counts.Failures + counts.Refusals
	c.mu.Lock()
	defer c.mu.Unlock()
	counts.Breakers = maps.Clone(c.breakers)
	return counts
}
