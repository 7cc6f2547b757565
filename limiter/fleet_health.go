package limiter

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/transport"
)

const (
	// probeInterval is how often one call tries a store that is down.
	probeInterval = time.Second
	// maxSilence is how long a store may go without answering calls that end before its own timeout.
	maxSilence = 250 * time.Millisecond
	// shrinkDelay is how long the store must keep counting fewer replicas before that is believed. It is
	// the time in which a replica has to use the store to be counted.
	shrinkDelay = 15 * time.Second
)

// health is whether a store works. While it does not, only one call in each probeInterval waits for it.
type health struct {
	down atomic.Bool

	mu        sync.Mutex
	cause     error
	nextProbe time.Time
	silence   time.Duration // spent in waiting since the last answer
	silentTo  time.Time
}

// answered reports whether that ends an outage.
func (h *health) answered() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.silence = 0
	return h.down.Swap(false)
}

// failed reports whether that begins an outage.
func (h *health) failed(cause error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cause, h.nextProbe = cause, time.Now().Add(probeInterval)
	return !h.down.Swap(true)
}

// unanswered notes a call that ended before the store replied. One proves nothing, but if all calls
// have short deadlines there is no other sign. It reports whether the silence is now too long.
func (h *health) unanswered(asked time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	h.silence += min(now.Sub(asked), now.Sub(h.silentTo)) // calls that overlap count once
	h.silentTo = now
	return h.silence >= maxSilence
}

// claimProbe reports whether this call is the one to try a store that is down.
func (h *health) claimProbe() bool {
	if !h.down.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	due := !now.Before(h.nextProbe)
	if due {
		h.nextProbe = now.Add(probeInterval)
	}
	return due
}

// refusal gives the cause as text alone, so that a store's timeout is never taken for the call's.
func (h *health) refusal(key string) *transport.Refusal {
	h.mu.Lock()
	defer h.mu.Unlock()
	return &transport.Refusal{Layer: rateLayer, Key: key, RetryAfter: probeInterval, Err: fmt.Errorf("%w: %s", ErrStoreDown, h.cause.Error())}
}

// replicaCount is the size of the fleet, for dividing the rate in an outage. It rises at once and falls
// slowly, because a store that has lost its data counts only the replicas that have used it since.
type replicaCount struct {
	believed atomic.Int64

	mu       sync.Mutex
	noted    time.Time
	lowerFor time.Duration // for which every count has been below believed
	highest  int           // of those counts
}

func (r *replicaCount) note(count int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	// A long gap is no evidence: the store may have been down for all of it.
	r.lowerFor += min(now.Sub(r.noted), time.Second)
	r.noted, r.highest = now, max(r.highest, count)
	if int64(count) >= r.believed.Load() || r.lowerFor >= shrinkDelay {
		r.believed.Store(int64(r.highest))
		r.lowerFor, r.highest = 0, 0
	}
}
