package admit

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// DefaultMaxQueue is the default of every MaxQueue field.
const DefaultMaxQueue = 100_000

// Layer is a limiting layer: its claims, the settings of its queues, and its handle on the lock. Set the fields before its
// first use, and do not copy it.
type Layer struct {
	// Claim begins an attempt. It runs outside the lock, and is the place for a user's Key and Cost. It may
	// replace c.Req. A nil Claim means that the layer has no part in the attempt, and an error ends it unsent.
	Claim func(c *Call) (Claim, error)
	// Name is the layer as refusals and events show it.
	Name string
	// WaitReason is what a timeline calls a wait in the layer. Empty means a reason that goes by Name.
	WaitReason string
	// MaxWait and MaxQueue are as the user set them, so zero means the default.
	MaxWait  time.Duration
	MaxQueue int
	// ArrivalOrder turns off fair shares and newest-first, for every call that passes this layer.
	ArrivalOrder bool
	// JudgesServer says that the layer must know of waits beneath it, even where Chain has not looked for any.
	JudgesServer bool

	own scheduler
}

// Capacity is how many calls may wait in each of the layer's queues.
func (l *Layer) Capacity() int { return cmp.Or(l.MaxQueue, DefaultMaxQueue) }

// SetMaxQueue changes MaxQueue for the calls that arrive from now on. It takes the lock.
func (l *Layer) SetMaxQueue(n int) {
	l.Lock()
	defer l.Unlock()
	l.MaxQueue = n
}

// Lock takes the lock that guards the layer's queues and constraints.
func (l *Layer) Lock() { l.own.lock() }

// Unlock serves the queues that have been woken, and releases the lock.
func (l *Layer) Unlock() { l.own.current().unlock() }

// scheduler is a lock and the queues that are due to be served under it. Each layer is born with one. When
// layers meet, all but one of their schedulers retire, as in a union-find.
type scheduler struct {
	mu        sync.Mutex
	successor atomic.Pointer[scheduler] // set under both locks
	size      int                       // how many have retired in its favour; guarded by joining
	woken     []*Queue
}

// current is stable while its lock is held.
func (s *scheduler) current() *scheduler {
	for next := s.successor.Load(); next != nil; next = s.successor.Load() {
		s = next
	}
	return s
}

func (s *scheduler) lock() *scheduler {
	for {
		s = s.current()
		s.mu.Lock()
		if s.successor.Load() == nil {
			return s
		}
		s.mu.Unlock()
	}
}

func (s *scheduler) unlock() {
	if len(s.woken) > 0 {
		s.serve(time.Now())
	}
	s.mu.Unlock()
}

func (s *scheduler) serve(now time.Time) {
	for i := 0; i < len(s.woken); i++ { //nolint:intrange // serving one queue can wake others, so the slice grows
		s.woken[i].serveWithWatchers(now)
	}
	clear(s.woken)
	s.woken = s.woken[:0]
}

// joining lets only one goroutine at a time hold two schedulers' locks.
var joining sync.Mutex

// join puts two layers under one lock for good. The caller must hold neither.
func join(a, b *Layer) {
	if a.own.current() == b.own.current() {
		return
	}
	joining.Lock()
	defer joining.Unlock()
	kept, retired := a.own.current(), b.own.current()
	if kept == retired {
		return
	}
	// A layer that is shared by many chains stays the root, or its path would grow with each new chain.
	if kept.size < retired.size {
		kept, retired = retired, kept
	}
	kept.size += retired.size + 1
	kept.mu.Lock()
	retired.mu.Lock()
	retired.successor.Store(kept)
	retired.mu.Unlock()
	kept.mu.Unlock()
}
