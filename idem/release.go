package idem

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"time"
)

// A call that did nothing frees its key by deleting its record. To a waiter that looks the same as a
// store that has lost its data. So the holder also writes a tombstone, and a waiter that has seen a call
// running takes the key for free only on finding that call's tombstone. The tombstone has a key of its
// own, because a reader of version 1 takes any value under the call's key for a call that may have run.

// tombstoneLife covers many polls. A waiter that is cut off for longer gets ErrOutcomeUnknown.
const tombstoneLife = 10 * time.Second

var tombstone = []byte{recordVersion, 'F'}

// knowledge is what a call has learnt of its key.
type knowledge struct {
	seen *record // the latest known; nil if the key was free, or is not known
	// awaited is the first running call that was seen and has not been accounted for.
	awaited      *record
	missingSince time.Time // when awaited's record was found to be gone
}

func (k *knowledge) seenRunning() bool { return k.seen != nil && k.seen.state == running }

// learn takes in the key's current record, which is nil if there is none.
func (c *call) learn(current *record) error {
	if c.awaited != nil && (current == nil || current.state == running && current.holder != c.awaited.holder) {
		switch released, err := c.wasReleased(c.awaited); {
		case err != nil:
			return err
		case released:
			c.knowledge = knowledge{}
		}
	}
	switch {
	case current != nil && current.state == running:
		c.knowledge = knowledge{seen: current, awaited: cmp.Or(c.awaited, current)}
	case current != nil:
		c.knowledge = knowledge{seen: current}
	case c.awaited == nil: // the key is free, though a doubt that was seen is not forgotten
	case c.missingSince.IsZero():
		c.seen, c.missingSince = c.awaited, time.Now()
	case time.Since(c.missingSince) >= c.cfg.Lease: // a live holder would have written its record back
		c.knowledge = knowledge{seen: c.awaited.withoutAnswer()}
	}
	return nil
}

// inFlightHere stands for the call of this process that a duplicate could not queue behind.
var inFlightHere = &record{state: running}

func (c *call) wasReleased(r *record) (bool, error) {
	switch {
	case r == inFlightHere:
		return false, nil
	case c.storeIsMemory(), c.isVoid(r):
		return true, nil
	}
	value, _, err := c.store.Load(c.req.Context(), c.tombstoneKey(r))
	return len(value) > 0, err
}

// storeIsMemory reports a store that never loses a running call, and so needs no tombstones.
func (c *call) storeIsMemory() bool {
	_, ok := c.store.(*memoryStore)
	return ok
}

func (c *call) tombstoneKey(r *record) string {
	key := hashOf("tombstone", c.key, string(r.holder[:]))
	return hex.EncodeToString(key[:])
}

// release frees the key. The two writes may land in either order, since a waiter that finds neither
// record nor tombstone looks again.
func (l *lease) release(ctx context.Context) (bool, error) {
	if l.storeIsMemory() {
		return l.swap(ctx, l.key, l.stored, nil, 0)
	}
	written := make(chan error, 1)
	go func() {
		_, err := l.swap(ctx, l.tombstoneKey(&l.own), nil, tombstone, tombstoneLife)
		written <- err
	}()
	deleted, err := l.swap(ctx, l.key, l.stored, nil, 0)
	if tombstoneErr := <-written; !errors.Is(tombstoneErr, errStoreFull) {
		err = cmp.Or(err, tombstoneErr)
	}
	return deleted, err
}
