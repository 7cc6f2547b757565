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
// running takes the key for free only on decision that call's tombstone. The tombstone has a key of its
// own, because a reader of version 1 takes any value under the call's key for a call that may have run.

// tombstoneLife covers many polls. A waiter that is cut off for longer gets ErrOutcomeUnknown.
const tombstoneLife = 10 * time.Second

var tombstone = []byte{recordVersion, 'F'}

// keyView is what a call has seen of its key in the store.
type keyView struct {
	seen *record // the latest known; nil if the key was free, or is not known
	// awaited is the first running record that was seen, until its call is known to have ended.
	awaited      *record
	missingSince time.Time // when awaited's record was found to be gone
}

func (k *keyView) seenRunning() bool { return k.seen != nil && k.seen.state == running }

// observe updates what the call has seen with the key's current record, which is nil if there is none.
func (c *call) observe(current *record) error {
	if c.awaited != nil && (current == nil || current.state == running && current.holder != c.awaited.holder) {
		switch released, err := c.wasReleased(c.awaited); {
		case err != nil:
			return err
		case released:
			c.keyView = keyView{}
		}
	}
	switch {
	case current != nil && current.state == running:
		c.keyView = keyView{seen: current, awaited: cmp.Or(c.awaited, current)}
	case current != nil:
		c.keyView = keyView{seen: current}
	case c.awaited == nil: // the key is free; an unknown outcome that was seen earlier stays in c.seen
	case c.missingSince.IsZero():
		c.seen, c.missingSince = c.awaited, time.Now()
	case time.Since(c.missingSince) >= c.cfg.Lease: // a live holder would have written its record back
		c.keyView = keyView{seen: c.awaited.withoutAnswer()}
	}
	return nil
}

// inFlightHere stands for the call of this process that a duplicate could not queue behind.
var inFlightHere = &record{state: running}

func (c *call) wasReleased(r *record) (bool, error) {
	switch {
	case r == inFlightHere:
		return false, nil
	case c.storeIsMemory(), c.isUnused(r):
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

// release frees the key. The two writes may arrive in either order, since a waiter that finds neither
// record nor tombstone polls again.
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
