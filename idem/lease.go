package idem

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

const (
	// A write to the store that fails may still take effect, and giving up would leave the key's outcome
	// unknown. So it is tried again every writePause, for writeRetryPeriod.
	writeRetryPeriod = time.Second
	writePause       = 50 * time.Millisecond
	// writeGrace is how long a write may go on after its caller's context has ended.
	writeGrace = 100 * time.Millisecond

	renewalsPerLease = 4
	unusedLeaseBytes = 4 << 20
)

// lease is the right to send a key's call. Each of its writes names the record that it replaces, so a
// holder that has lost the lease can change nothing of its successor's.
type lease struct {
	*call
	flight *flight
	own    record
	stored []byte // own, encoded

	stopRenewing context.CancelFunc
	renewing     chan struct{} // closed when renewal has stopped
	ending       atomic.Bool
	ended        chan struct{}
}

// claim takes the lease, if the key still holds old. A lease won after the caller has left is given back.
func (c *call) claim(old []byte) decision {
	var found decision
	decided := make(chan struct{})
	go func() {
		defer close(decided)
		found = c.writeClaim(old)
	}()
	if c.awaitWrite(decided) {
		return found
	}
	go func() {
		if <-decided; found.lease != nil {
			found.lease.end(found.lease.recordIfUnused())
		}
	}()
	return decision{err: context.Cause(c.req.Context())}
}

// awaitWrite waits for a write to the store. If the caller's deadline comes first it returns false, and the
// write goes on in the background for writeGrace. A caller that was cancelled keeps waiting, since its
// process may be about to exit.
func (c *call) awaitWrite(written <-chan struct{}) bool {
	ctx := c.req.Context()
	select {
	case <-written:
		return true
	case <-ctx.Done():
	}
	var timeUp <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		timeUp = time.After(time.Until(deadline))
	}
	select {
	case <-written:
		return true
	case <-timeUp:
		return false
	}
}

func (c *call) writeClaim(old []byte) decision {
	l := &lease{call: c, own: record{state: running, holder: c.account.newHolder(), payload: c.payload, tail: c.cfg.TTL}}
	l.stored = l.own.encode()
	won, err := l.persist(func(ctx context.Context) (bool, error) {
		return l.swap(ctx, c.key, old, l.stored, c.cfg.Lease+c.cfg.TTL)
	})
	// If the claim replaced an unknown outcome, there is no need to undo it: when its lease expires, the
	// record goes back to "outcome unknown".
	if err != nil && c.seen == nil && !errors.Is(err, errStoreFull) {
		l.withdraw()
	}
	if !won {
		return decision{err: err}
	}
	ctx, stop := context.WithCancel(context.WithoutCancel(c.req.Context()))
	l.stopRenewing, l.renewing, l.ended = stop, make(chan struct{}), make(chan struct{})
	go l.renew(ctx)
	return decision{lease: l}
}

// withdraw tries once to undo a claim that the store may or may not have applied.
func (l *lease) withdraw() {
	l.markUnused()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.req.Context()), writeGrace)
	defer cancel()
	_, _ = l.release(ctx)
}

// markUnused notes that the lease's record, if the store has it, stands for a call that did nothing.
// This process then treats the key as free. Others see an unknown outcome once the lease expires.
func (l *lease) markUnused() {
	_, _ = l.unusedLeases.Swap(l.req.Context(), string(l.own.holder[:]), nil, []byte{1}, l.cfg.Lease+l.cfg.TTL)
}

func (c *call) isUnused(r *record) bool {
	mark, _, _ := c.unusedLeases.Load(c.req.Context(), string(r.holder[:]))
	return len(mark) > 0
}

func (l *lease) renew(ctx context.Context) {
	defer close(l.renewing)
	ticker := time.NewTicker(l.cfg.Lease / renewalsPerLease)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		held, err := l.replace(ctx, l.stored, l.cfg.Lease+l.cfg.TTL)
		if ctx.Err() != nil || err == nil && !held {
			return
		}
		_ = l.report(err)
	}
}

// replace writes next over the lease's own record, or in its place if the store has lost it.
func (l *lease) replace(ctx context.Context, next []byte, ttl time.Duration) (bool, error) {
	if len(next) == 0 {
		return l.release(ctx)
	}
	swapped, err := l.swap(ctx, l.key, l.stored, next, ttl)
	if swapped || err != nil {
		return swapped, err
	}
	return l.swap(ctx, l.key, nil, next, ttl)
}

func (l *lease) swap(ctx context.Context, key string, old, next []byte, ttl time.Duration) (_ bool, err error) {
	defer recoverAs(&err, "the store")
	return l.store.Swap(ctx, key, old, next, ttl)
}

func (l *lease) unknownOutcome(status int) *record {
	r := l.own.withoutAnswer()
	r.status = status
	return r
}

// recordIfUnused is the record to leave if the lease's call did nothing. That is what the lease replaced: nil for
// a free key, an unknown outcome, or another account's answer.
func (l *lease) recordIfUnused() *record {
	if l.seen == nil || l.seen.state == answered {
		return l.seen
	}
	return l.unknownOutcome(l.seen.status)
}

// end replaces the lease with r, or frees the key if r is nil. Only the first end counts, and a later
// one waits for it. If the write fails, the lease expires and the outcome is then unknown.
func (l *lease) end(r *record) {
	if !l.ending.Swap(true) {
		go l.writeEnd(r)
	}
	l.awaitWrite(l.ended)
}

func (l *lease) writeEnd(r *record) {
	defer close(l.ended)
	defer l.flights.finish(l.flight, report{keyView: keyView{seen: r}})
	l.stopRenewing()
	<-l.renewing
	var next []byte
	if r != nil {
		next = r.encode()
		l.keepCopy(next)
	}
	_, err := l.persist(func(ctx context.Context) (bool, error) { return l.replace(ctx, next, l.cfg.TTL) })
	if err != nil && r == nil {
		l.markUnused()
	}
}

// keepCopy lets LocalOnly suppress the duplicates of a call that began before an outage.
func (l *lease) keepCopy(ended []byte) {
	if l.copies != nil && l.store != l.local {
		earlier, _, _ := l.copies.Load(l.req.Context(), l.key)
		_, _ = l.copies.Swap(l.req.Context(), l.key, earlier, ended, l.cfg.TTL)
	}
}

// persist makes a write to the store. It retries through a brief failure, and briefly outlives the caller's context.
func (l *lease) persist(write func(context.Context) (bool, error)) (bool, error) {
	ctx, release := withGrace(l.req.Context())
	defer release()
	for start := time.Now(); ; {
		swapped, err := write(ctx)
		if err == nil || errors.Is(err, errStoreFull) || time.Since(start) >= writeRetryPeriod {
			return swapped && err == nil, l.report(err)
		}
		select {
		case <-time.After(writePause):
		case <-ctx.Done():
			return false, l.report(err)
		}
	}
}

func (l *lease) report(err error) error {
	if err != nil {
		return l.storeError(err)
	}
	l.storeWorks()
	return nil
}

// withGrace returns a context that ends writeGrace after parent does, or after now if that is later.
func withGrace(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		select {
		case <-time.After(writeGrace):
			cancel()
		case <-ctx.Done():
		}
	})
	return ctx, func() {
		stop()
		cancel()
	}
}
