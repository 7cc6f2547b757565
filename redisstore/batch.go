package redisstore

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// maxBatch and maxBatchBytes keep one batch from holding Redis for more than about a millisecond.
	maxBatch      = 64
	maxBatchBytes = 1 << 20
	// maxTrips is how many batches are under way at once. It is well below go-redis's smallest default
	// pool, so that no round trip spends its timeout waiting for a connection.
	maxTrips = 4
	// maxGather is how long a batch waits for the one before it, which may be far off or stuck.
	maxGather = time.Millisecond
	// maxQueueWait bounds the queue of a Redis that answers, but more slowly than calls arrive.
	maxQueueWait = time.Minute
)

var errBacklog = fmt.Errorf("redisstore: Redis is more than %v behind", maxQueueWait)

// batcher sends the calls that arrive during one round trip in the next. A call that finds none under
// way goes at once. The timeout applies to each round trip, and to the queue only while Redis is failing.
type batcher[Call, Reply any] struct {
	timeout time.Duration
	send    func(context.Context, []Call) ([]Reply, error)

	mu       sync.Mutex
	queue    []*batch[Call, Reply] // calls may join the last
	underWay int
	answers  uint64 // round trips that have succeeded
	outage   *outage
}

// outage begins when a round trip fails and no other has succeeded meanwhile, so one stuck connection
// does not make one. The next success replaces it with one that has not begun.
type outage struct {
	begun chan struct{}
	cause error // set before begun is closed
}

type batch[Call, Reply any] struct {
	// These are guarded by the batcher's lock while the batch is queued.
	ctx      context.Context // of its first call, for the client's hooks
	calls    []Call
	bytes    int
	lastJoin time.Time
	due      bool // it has gathered for long enough

	done    chan struct{}
	replies []Reply
	err     error
}

func newBatcher[Call, Reply any](timeout time.Duration, send func(context.Context, []Call) ([]Reply, error)) *batcher[Call, Reply] {
	return &batcher[Call, Reply]{timeout: timeout, send: send, outage: &outage{begun: make(chan struct{})}}
}

// do makes a call that moves about size bytes. After an error the call may have run, or may yet.
func (b *batcher[Call, Reply]) do(ctx context.Context, call Call, size int) (none Reply, err error) {
	if err := context.Cause(ctx); err != nil {
		return none, err
	}
	joined, place := b.join(ctx, call, size)
	overdue := time.NewTimer(b.timeout)
	defer overdue.Stop()
	for watched := new(outage); ; {
		select {
		case <-joined.done:
			if joined.err != nil {
				return none, joined.err
			}
			return joined.replies[place], nil
		case <-ctx.Done():
			return none, context.Cause(ctx)
		case <-overdue.C:
			b.mu.Lock()
			watched = b.outage
			b.mu.Unlock()
		case <-watched.begun:
			return none, watched.cause
		}
	}
}

func (b *batcher[Call, Reply]) join(ctx context.Context, call Call, size int) (last *batch[Call, Reply], place int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.queue); n > 0 {
		last = b.queue[n-1]
	}
	if last == nil || len(last.calls) == maxBatch || last.bytes+size > maxBatchBytes {
		last = b.open(ctx)
	}
	last.calls, last.bytes, last.lastJoin = append(last.calls, call), last.bytes+size, time.Now()
	b.dispatch()
	return last, len(last.calls) - 1
}

// open adds an empty batch to the queue. It needs the lock.
func (b *batcher[Call, Reply]) open(ctx context.Context) *batch[Call, Reply] {
	next := &batch[Call, Reply]{ctx: ctx, done: make(chan struct{})}
	b.queue = append(b.queue, next)
	if b.underWay > 0 {
		time.AfterFunc(min(maxGather, b.timeout/10), func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			next.due = true
			b.dispatch()
		})
	}
	return next
}

// dispatch starts the batches that can go, and drops those that have waited too long. It needs the lock.
func (b *batcher[Call, Reply]) dispatch() {
	for len(b.queue) > 0 && b.underWay < maxTrips {
		head := b.queue[0]
		if gathering := b.underWay > 0 && len(b.queue) == 1 && !head.due; gathering {
			return
		}
		b.queue[0], b.queue = nil, b.queue[1:]
		switch waited := time.Since(head.lastJoin); {
		case waited >= b.timeout && b.outage.cause != nil:
			head.finish(nil, b.outage.cause)
		case waited >= max(b.timeout, maxQueueWait):
			head.finish(nil, errBacklog)
		default:
			b.start(head)
		}
	}
}

// start needs the lock. The batch serves many calls, so it is not abandoned with any of them.
func (b *batcher[Call, Reply]) start(next *batch[Call, Reply]) {
	b.underWay++
	answersBefore := b.answers
	send := func(ctx context.Context) ([]Reply, error) { return b.send(ctx, next.calls) }
	startTrip(next.ctx, b.timeout, send, func(replies []Reply, err error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.underWay--
		switch begun := b.outage.cause != nil; {
		case err == nil:
			if b.answers++; begun {
				b.outage = &outage{begun: make(chan struct{})}
			}
		case !begun && b.answers == answersBefore:
			b.outage.cause = err
			close(b.outage.begun)
		}
		next.finish(replies, err)
		if len(b.queue) > 0 {
			b.queue[0].due = true
		}
		b.dispatch()
	})
}

func (b *batch[Call, Reply]) finish(replies []Reply, err error) {
	b.replies, b.err = replies, err
	close(b.done)
}
