package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/steady/steady/limiter"
)

const (
	// maxBatch keeps one script from holding Redis for more than about a millisecond.
	maxBatch = 64
	// maxGather is how long a batch waits for the one before it, which may be far off or stuck.
	maxGather = time.Millisecond
)

// batcher sends the claims that arrive during one round trip in the next. A claim that finds none
// under way goes at once.
type batcher struct {
	conn conn
	send func(context.Context, []limiter.Claim) ([]verdict, error)

	mu     sync.Mutex
	open   *batch          // which claims may still join
	latest <-chan struct{} // closed when the latest batch has ended
}

type verdict struct {
	grant limiter.Grant
	err   error
}

type batch struct {
	claims []limiter.Claim // guarded by the batcher's lock while the batch is open
	trip   *trip[[]verdict]
}

func (b *batcher) take(ctx context.Context, claim limiter.Claim) (limiter.Grant, error) {
	if err := context.Cause(ctx); err != nil {
		return limiter.Grant{}, err
	}
	trip, place := b.join(ctx, claim)
	verdicts, err := trip.await(ctx)
	if err != nil {
		return limiter.Grant{}, err
	}
	return verdicts[place].grant, verdicts[place].err
}

func (b *batcher) join(ctx context.Context, claim limiter.Claim) (t *trip[[]verdict], place int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil || len(b.open.claims) == maxBatch {
		next, previous := new(batch), b.latest
		// The batch serves other calls too, so it is not abandoned with the one that began it.
		next.trip = begin(ctx, b.conn, func(ctx context.Context) ([]verdict, error) {
			gather(previous, min(maxGather, b.conn.timeout/10))
			return b.send(ctx, b.seal(next))
		})
		b.open, b.latest = next, next.trip.ended
	}
	b.open.claims = append(b.open.claims, claim)
	return b.open.trip, len(b.open.claims) - 1
}

func gather(previous <-chan struct{}, most time.Duration) {
	if previous == nil {
		return
	}
	select {
	case <-previous: // with no timer
	default:
		select {
		case <-previous:
		case <-time.After(most):
		}
	}
}

func (b *batcher) seal(full *batch) []limiter.Claim {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == full {
		b.open = nil
	}
	return full.claims
}
