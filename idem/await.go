package idem

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// A call that runs elsewhere is polled for at a quarter of the time waited so far, within these bounds.
const (
	minPoll = 5 * time.Millisecond
	maxPoll = 250 * time.Millisecond
)

// finding has one of: the right to send, an answer to replay, or the reason for neither.
// The zero finding means that the call must look again.
type finding struct {
	lease  *lease
	record *record
	err    error
}

// judge says what a record means for a call. The zero finding leaves the call to wait, if the record
// is running, and otherwise to claim the key.
func judge(r *record, payload digest, repeatable bool) finding {
	switch {
	case r == nil:
		return finding{}
	case r.payload != payload:
		return finding{err: ErrKeyReused}
	case r.state == answered:
		return finding{record: r}
	case r.state == running || repeatable:
		return finding{}
	case r.status == 0:
		return finding{err: fmt.Errorf("%w: no reply to it was recorded", ErrOutcomeUnknown)}
	}
	return finding{err: fmt.Errorf("%w: it got status %d, and its answer was not kept", ErrOutcomeUnknown, r.status)}
}

// await returns once it is settled what becomes of the call.
func (c *call) await() (found finding) {
	room := c.cfg.MaxQueue
	if c.mayWait == 0 {
		room = 0
	}
	for found == (finding{}) {
		switch f, leads := c.flights.join(c.payload, room); {
		case leads:
			found = c.lead(f)
		case f != nil:
			found = c.follow(f)
		default: // it cannot queue, but the answer may be there already
			c.mayWait, c.seen = 0, &record{state: running}
			found = c.lead(nil)
		}
	}
	return found
}

func (c *call) follow(f *flight) finding {
	defer c.flights.leave(f)
	if err := c.wait(f.landed, transport.Forever); err != nil {
		c.seen = &record{state: running} // for all that it knows
		return finding{err: err}
	}
	if f.err != nil {
		c.seen = cmp.Or(f.record, c.seen)
		return finding{err: f.err}
	}
	c.seen = f.record
	return judge(c.seen, c.payload, c.repeatable)
}

// lead consults the store for a flight. The flight lands here, or else with the lease.
func (c *call) lead(f *flight) (found finding) {
	defer func() {
		switch {
		case found.lease != nil:
			found.lease.flight = f
		case !c.endedBy(found.err) && (errors.Is(found.err, ErrStoreDown) || errors.Is(found.err, ErrBadRecord)):
			c.flights.land(f, c.seen, found.err)
		default:
			c.flights.land(f, c.seen, nil)
		}
	}()
	c.chooseStore()
	for looks := 1; ; looks++ {
		if found = c.look(); errors.Is(found.err, ErrStoreDown) && !c.endedBy(found.err) {
			found = c.withoutStore(found.err)
		}
		if found != (finding{}) {
			return found
		}
		if c.seenRunning() || looks > 1 { // a claim that was lost is looked into at once
			if err := c.wait(nil, min(max(time.Since(c.began)/4, minPoll), maxPoll)); err != nil {
				return finding{err: err}
			}
		}
	}
}

func (c *call) seenRunning() bool { return c.seen != nil && c.seen.state == running }

// chooseStore keeps a key that was claimed during an outage in the spare store, which alone knows of it.
func (c *call) chooseStore() {
	if c.spare == nil {
		return
	}
	if held, _, _ := c.spare.Load(c.req.Context(), c.key); len(held) > 0 {
		c.store = c.spare
	}
}

func (c *call) withoutStore(err error) finding {
	switch {
	case c.seenRunning(): // a known duplicate has nothing to gain by giving up, and must not be sent
		return finding{}
	case c.spare != nil && c.store != c.spare && c.seen == nil:
		c.store = c.spare
		return finding{}
	}
	return finding{err: err}
}

// look reads the key's record, and claims the key if the call may be sent. Reading first means that
// a store that hangs is left no claim to apply later, for a call that was never sent.
func (c *call) look() finding {
	if err := context.Cause(c.req.Context()); err != nil {
		return finding{err: err}
	}
	held, left, err := c.store.Load(c.req.Context(), c.key)
	if err != nil {
		return finding{err: c.loadError(err)}
	}
	known := held
	if len(held) == 0 && c.store == c.spare {
		known, _, _ = c.copies.Load(c.req.Context(), c.key)
	}
	c.seen = nil
	if len(known) > 0 {
		c.storeWorks()
		if c.seen, err = decodeRecord(known); err != nil {
			return finding{err: err}
		}
	}
	switch {
	case !c.seenRunning():
	case c.isVoid(c.seen):
		c.seen = nil
	case left <= c.seen.tail:
		c.seen = c.seen.withoutAnswer()
	}
	if found := judge(c.seen, c.payload, c.repeatable); found != (finding{}) || c.seenRunning() {
		return found
	}
	return c.claim(held)
}

// loadError does not take the caller's deadline for an outage, in which the call might be sent.
func (c *call) loadError(err error) error {
	if ctx := c.req.Context(); layer.PastDeadline(ctx) {
		return cmp.Or(context.Cause(ctx), context.DeadlineExceeded)
	}
	return c.storeError(err)
}

func (c *call) storeError(err error) error {
	if cause := context.Cause(c.req.Context()); cause != nil {
		return cause
	}
	if c.store != c.spare {
		c.noteStore(c.req, err)
	}
	return fmt.Errorf("%w: %w", ErrStoreDown, err)
}

func (c *call) storeWorks() {
	if c.store != c.spare {
		c.noteStore(c.req, nil)
	}
}

// wait returns nil when ready is closed or d has passed, and an error if the call may wait no longer.
func (c *call) wait(ready <-chan struct{}, d time.Duration) error {
	ctx, start := c.req.Context(), time.Now()
	left := c.mayWait - start.Sub(c.began)
	if left <= 0 {
		return ErrInProgress
	}
	timer := time.NewTimer(min(d, left))
	defer timer.Stop()
	defer func() { layer.Waited(ctx, time.Since(start)) }()
	select {
	case <-ready:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-timer.C:
		if ready != nil {
			return ErrInProgress
		}
	}
	return nil
}
