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

// judge says what the record that was seen means for the call. The zero finding leaves the call to
// wait, if the record is running, and otherwise to claim the key.
func (c *call) judge() finding {
	switch r := c.seen; {
	case r == nil, r == inFlightHere:
		return finding{}
	case r.payload != c.payload:
		return finding{err: ErrKeyReused}
	case r.state == answered && c.account.owns(r):
		return finding{record: r}
	case r.state == running || c.repeatable:
		return finding{}
	case r.state == answered:
		return finding{err: c.account.mismatch()}
	case c.byOwnKey:
		return finding{}
	case r.status == 0:
		return finding{err: fmt.Errorf("%w: no reply to it was recorded", ErrOutcomeUnknown)}
	default:
		return finding{err: fmt.Errorf("%w: it got status %d, and its answer was not kept", ErrOutcomeUnknown, r.status)}
	}
}

// await returns once it is settled what becomes of the call.
func (c *call) await() finding {
	room := c.cfg.MaxQueue
	if c.mayWait == 0 {
		room = 0
	}
	f, reports, isNew := c.flights.join(c.payload, room)
	switch {
	case f == nil: // it cannot queue, but the answer may be there already
		c.mayWait, c.knowledge = 0, knowledge{seen: inFlightHere, awaited: inFlightHere}
	case !isNew:
		if found := c.follow(f, reports); found != (finding{}) {
			return found
		}
	}
	return c.lead(f)
}

// follow waits for the lead of f. It keeps the lead unless what an earlier leader learnt settles the call.
func (c *call) follow(f *flight, reports int) (found finding) {
	if err := c.wait(f.lead, transport.Forever); err != nil {
		c.flights.leave(f)
		c.seen = inFlightHere
		return finding{err: err}
	}
	last := c.flights.reportSince(f, reports)
	if c.knowledge, found.err = last.knowledge, last.err; found.err == nil {
		found = c.judge()
	}
	if found != (finding{}) {
		c.flights.handOn(f)
	}
	return found
}

// lead consults the store for a flight. The flight lands here, or else with the lease.
func (c *call) lead(f *flight) (found finding) {
	defer func() {
		switch {
		case found.lease != nil:
			found.lease.flight = f
		case !c.endedBy(found.err) && (errors.Is(found.err, ErrStoreDown) || errors.Is(found.err, ErrBadRecord)):
			c.flights.land(f, report{c.knowledge, found.err})
		default:
			c.flights.land(f, report{knowledge: c.knowledge})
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
	if c.store != c.spare && c.seen == nil {
		c.warnOfEviction(c.req)
	}
	known := held
	if len(held) == 0 && c.store == c.spare {
		known, _, _ = c.copies.Load(c.req.Context(), c.key)
	}
	var current *record
	if len(known) > 0 {
		c.storeWorks()
		if current, err = decodeRecord(known); err != nil {
			return finding{err: err}
		}
	}
	switch {
	case current == nil || current.state != running:
	case c.isVoid(current):
		current = nil
	case left <= current.tail, current.payload != c.payload: // it has lapsed, or is no call to wait for
		current = current.withoutAnswer()
	}
	if err := c.learn(current); err != nil {
		return finding{err: c.loadError(err)}
	}
	if found := c.judge(); found != (finding{}) || c.seenRunning() {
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

// wait returns nil when ready yields or d has passed, and an error if the call may wait no longer.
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
