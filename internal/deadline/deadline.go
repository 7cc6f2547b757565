// Package deadline has a context whose deadline can be lifted, which that of context.WithDeadline cannot.
// A time limit on getting an answer must not go on to cut the stream that follows.
package deadline

import (
	"context"
	"sync/atomic"
	"time"
)

// Context is cancelled when its deadline passes, unless the deadline has been lifted. It may be embedded.
// Call Start before any other method, and End when the work is over.
type Context struct {
	context.Context
	// Cancel ends the context for a reason other than its deadline.
	Cancel context.CancelCauseFunc

	at    time.Time
	timer *time.Timer
	state atomic.Int32
}

// The states of a Context.
const (
	running int32 = iota
	lifted
	expired
)

// Start sets the deadline to limit from now. Zero means no deadline. When it passes, the context is cancelled
// with cause. If spare is not nil it is asked first, and if it reports true the deadline is lifted instead.
func (c *Context) Start(parent context.Context, limit time.Duration, cause error, spare func() bool) {
	c.Context, c.Cancel = context.WithCancelCause(parent)
	if limit == 0 {
		c.state.Store(lifted)
		return
	}
	c.at = time.Now().Add(limit)
	c.timer = time.AfterFunc(limit, func() {
		if spare != nil && spare() {
			c.state.CompareAndSwap(running, lifted)
		} else if c.state.CompareAndSwap(running, expired) {
			c.Cancel(cause)
		}
	})
}

// Deadline returns the earlier of its own deadline, unless that has been lifted, and its parent's.
func (c *Context) Deadline() (time.Time, bool) {
	outer, ok := c.Context.Deadline()
	if c.state.Load() == lifted || ok && outer.Before(c.at) {
		return outer, ok
	}
	return c.at, true
}

// Lift removes the deadline. It does nothing if the deadline has already expired.
func (c *Context) Lift() {
	c.stopTimer()
	c.state.CompareAndSwap(running, lifted)
}

// Expired reports whether the context's own deadline has cancelled it.
func (c *Context) Expired() bool { return c.state.Load() == expired }

// End cancels the context and frees its timer.
func (c *Context) End() {
	c.stopTimer()
	c.Cancel(nil)
}

func (c *Context) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
	}
}
