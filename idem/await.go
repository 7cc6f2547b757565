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

// decision is what becomes of a call. One field is set: a lease if it is to be sent, a record if it gets
// a stored answer, or an error. The zero value means that nothing is decided yet.
type decision struct {
	lease  *lease
	record *record
	err    error
}

// decide says what the latest record means for the call. If it decides nothing, the call waits while the
// record is running, and otherwise claims the key.
func (c *call) decide() decision {
	switch r := c.seen; {
	case r == nil, r == inFlightHere:
		return decision{}
	case r.payload != c.payload:
		return decision{err: ErrKeyReused}
	case r.state == answered && c.account.owns(r):
		return decision{record: r}
	case r.state == running || c.repeatable:
		return decision{}
	case r.state == answered:
		return decision{err: c.account.mismatch()}
	case c.byOwnKey:
		return decision{}
	case r.status == 0:
		return decision{err: fmt.Errorf("%w: no reply to it was recorded", ErrOutcomeUnknown)}
	default:
		return decision{err: fmt.Errorf("%w: it got status %d, and its answer was not kept", ErrOutcomeUnknown, r.status)}
	}
}

// await queues the call behind its duplicates in this process, and then consults the store, until it
// has a decision.
func (c *call) await() decision {
	room := c.cfg.MaxQueue
	if c.mayWait == 0 {
		room = 0
	}
	f, reports, isNew := c.flights.join(c.payload, room)
	switch {
	case f == nil: // it cannot queue, but the answer may be there already
		c.mayWait, c.keyView = 0, keyView{seen: inFlightHere, awaited: inFlightHere}
	case !isNew:
		if found := c.follow(f, reports); found != (decision{}) {
			return found
		}
	}
	return c.lead(f)
}

// follow waits until the call leads f. If what an earlier leader reported decides the call, it passes the
// lead on and returns that decision. Otherwise the call keeps the lead.
func (c *call) follow(f *flight, reports int) (found decision) {
	if err := c.wait(f.lead, transport.Forever); err != nil {
		c.flights.leave(f)
		c.seen = inFlightHere
		return decision{err: err}
	}
	last := c.flights.reportSince(f, reports)
	if c.keyView, found.err = last.keyView, last.err; found.err == nil {
		found = c.decide()
	}
	if found != (decision{}) {
		c.flights.passLead(f)
	}
	return found
}

// lead polls the store on behalf of a flight. It then passes the lead on, unless the call has won the
// lease, in which case the end of the lease does.
func (c *call) lead(f *flight) (found decision) {
	defer func() {
		switch {
		case found.lease != nil:
			found.lease.flight = f
		case !c.endedBy(found.err) && (errors.Is(found.err, ErrStoreDown) || errors.Is(found.err, ErrBadRecord)):
			c.flights.finish(f, report{c.keyView, found.err})
		default:
			c.flights.finish(f, report{keyView: c.keyView})
		}
	}()
	c.chooseStore()
	for polls := 1; ; polls++ {
		if found = c.readOrClaim(); errors.Is(found.err, ErrStoreDown) && !c.endedBy(found.err) {
			found = c.withoutStore(found.err)
		}
		if found != (decision{}) {
			return found
		}
		if c.seenRunning() || polls > 1 { // a claim that was lost is looked into at once
			if err := c.wait(nil, min(max(time.Since(c.began)/4, minPoll), maxPoll)); err != nil {
				return decision{err: err}
			}
			if c.gate.Closed() { // the call that it waits for is another process's
				return decision{err: fmt.Errorf("%w: %w", layer.ErrDraining, ErrInProgress)}
			}
		}
	}
}

// chooseStore goes on using the local store for a key that was claimed there during an outage, since the
// shared store has no record of it.
func (c *call) chooseStore() {
	if c.local == nil {
		return
	}
	if held, _, _ := c.local.Load(c.req.Context(), c.key); len(held) > 0 {
		c.store = c.local
	}
}

// withoutStore applies the Outage policy to a call whose store has failed.
func (c *call) withoutStore(err error) decision {
	switch {
	case c.seenRunning(): // a known duplicate has nothing to gain by giving up, and must not be sent
		return decision{}
	case c.local != nil && c.store != c.local && c.seen == nil:
		c.store = c.local
		return decision{}
	}
	return decision{err: err}
}

// readOrClaim reads the key's record, and claims the key if the call may be sent. It reads first
// because a store that hangs may apply a write later, which would lock the key of a call that was never sent.
func (c *call) readOrClaim() decision {
	if err := context.Cause(c.req.Context()); err != nil {
		return decision{err: err}
	}
	held, left, err := c.store.Load(c.req.Context(), c.key)
	if err != nil {
		return decision{err: c.loadError(err)}
	}
	if c.store != c.local && c.seen == nil {
		c.warnOfEviction(c.req)
	}
	known := held
	if len(held) == 0 && c.store == c.local {
		known, _, _ = c.copies.Load(c.req.Context(), c.key)
	}
	var current *record
	if len(known) > 0 {
		c.storeWorks()
		if current, err = decodeRecord(known); err != nil {
			return decision{err: err}
		}
	}
	switch {
	case current == nil || current.state != running:
	case c.isUnused(current):
		current = nil
	case left <= current.tail, current.payload != c.payload: // its lease has expired, or it is another request's
		current = current.withoutAnswer()
	}
	if err := c.observe(current); err != nil {
		return decision{err: c.loadError(err)}
	}
	if found := c.decide(); found != (decision{}) || c.seenRunning() {
		return found
	}
	return c.claim(held)
}

// loadError tells the caller's own deadline from an outage. Under LocalOnly, an outage would send the call.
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
	if c.store != c.local {
		c.noteStore(c.req, err)
	}
	return fmt.Errorf("%w: %w", ErrStoreDown, err)
}

func (c *call) storeWorks() {
	if c.store != c.local {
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
	c.waitedForDuplicate = c.waitedForDuplicate || ready != nil || c.seenRunning()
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
