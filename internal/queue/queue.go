// Package queue is the bounded priority queue under every limiter. Only its head consults the
// limiter's [Source], and the head's own goroutine does so: the queue has none of its own.
package queue

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// The reasons for a refusal. Package limiter exports them.
var (
	ErrLimited   = errors.New("its turn would come too late")
	ErrQueueFull = errors.New("the queue is full")
	ErrTooLarge  = errors.New("it costs more than the limit ever allows")
)

// DefaultMaxQueue is the default of every MaxQueue field.
const DefaultMaxQueue = 100_000

// UntilWoken is the wait of a Source that cannot tell when it will have room, and will call Wake.
const UntilWoken = transport.Forever

// MustFetch is the wait of a Remote that cannot answer without a Fetch.
const MustFetch time.Duration = -1

// minRetryAfter keeps refused callers from coming straight back where no wait can be foretold.
const minRetryAfter = 100 * time.Millisecond

// Source is what a queue hands out. Its methods run under the queue's lock.
type Source interface {
	// Take spends cost and returns 0, or spends nothing and returns how long to wait before asking
	// again. queued says whether this caller has had to wait.
	Take(now time.Time, cost float64, queued bool) time.Duration
	// Forecast describes the wait of a call that costs cost, behind calls that cost ahead.
	Forecast(now time.Time, ahead, cost float64) Forecast
}

// Holder is a Source whose units do not come back by themselves.
type Holder interface {
	// GiveBack undoes a Take. It runs outside the queue's lock.
	GiveBack(cost float64)
}

// Forecast is what a Source can tell of a wait.
type Forecast struct {
	// Certain is a wait that cannot turn out shorter. A caller who cannot spare it is refused at once.
	Certain time.Duration
	// Likely is an estimate, used only to tell a refused caller when to come back.
	Likely time.Duration
	// Service is how long an answer takes. A caller with less left before its deadline is refused.
	Service time.Duration
	// Never means that no wait would be enough.
	Never bool
	// Unknown means that a Remote has yet to hear whether there is any wait. Finding out is not
	// waiting, so a caller stays for up to a second past its longest wait, though not its deadline.
	Unknown bool
}

// Remote is one call's view of a Source that gets its units from another process.
type Remote interface {
	Source
	// Fetch is called, without the lock, when Take has returned MustFetch. A queue has one Fetch
	// running at most. The call can spare patience for a wait. An error ends the call.
	Fetch(patience time.Duration) error
}

// Limits are one layer's settings, shared by all its queues. Zero means the default.
type Limits struct {
	Layer    string
	MaxWait  time.Duration
	MaxQueue int
}

// Capacity is how many calls may wait in one queue.
func (l *Limits) Capacity() int { return cmp.Or(l.MaxQueue, DefaultMaxQueue) }

// Queue admits calls to one Source. Its lock also guards the Source: hold it to read or change that.
type Queue struct {
	sync.Mutex
	Source Source
	Limits *Limits
	Key    string // as refusals and events show it

	line     line
	fetching bool
	fetched  chan struct{} // closed when a Fetch ends; nil until a caller needs to know
}

// Len is the number of calls that wait. The lock must be held.
func (q *Queue) Len() int { return q.line.length }

// Cost is the sum of the costs of the calls that wait. The lock must be held.
func (q *Queue) Cost() float64 { return q.line.costAhead(minRank) }

// Wake makes the head ask the Source again. Call it, with the lock held, after any change that may
// shorten or lengthen the head's wait.
func (q *Queue) Wake() {
	if head := q.line.head(); head != nil {
		head.signal()
	}
}

// Review is Wake for a change that lengthens waits: it also refuses, there and then, every waiter who
// can no longer be served in time. It visits them all, so it is for rare changes. The lock must be held.
func (q *Queue) Review() {
	now, ahead := time.Now(), 0.0
	for _, s := range q.line.all() {
		s.now = now
		if _, err := s.patience(ahead); err != nil {
			s.dismiss(err)
		} else {
			ahead += s.cost
		}
	}
	q.Wake()
}

// Admission is a call's passage through a queue.
type Admission struct {
	At     time.Time     // the moment that was passed to the Take that admitted it
	Waited time.Duration // zero if it did not queue
}

// Blame returns the error of the attempt that followed, marked if the queue used up its time.
func (a Admission) Blame(ctx context.Context, err error) error {
	return layer.Starved(ctx, err, a.Waited, a.At)
}

// Admit returns once the Source has given req its cost. On an error the request's body is closed and
// observers are told, so the layer only has to return it. req must have been through
// layer.TrackWaits. gate may be nil.
func (q *Queue) Admit(req *http.Request, cost float64, gate layer.Gate) (Admission, error) {
	return q.AdmitFrom(q.Source, req, cost, gate)
}

// AdmitFrom is Admit through source, which may be a Remote, in place of the queue's own.
func (q *Queue) AdmitFrom(source Source, req *http.Request, cost float64, gate layer.Gate) (Admission, error) {
	ctx := req.Context()
	if ctx.Err() != nil { // so that it spends nothing
		_, err := layer.Fail(req, layer.Cause(ctx))
		return Admission{}, err
	}
	q.Lock()
	now := time.Now()
	if q.line.length == 0 && source.Take(now, cost, false) == 0 {
		q.Unlock()
		return Admission{At: now}, nil
	}
	if gate == nil {
		gate = layer.GateOf(ctx)
	}
	s := &stay{Queue: q, source: source, ctx: ctx, gate: gate, cost: cost, rank: rankOf(ctx), arrived: now, now: now}
	stillQueued, err := s.waitAndUnlock()

	admission := Admission{At: s.now}
	if s.slept && s.now.After(now) {
		admission.Waited = s.now.Sub(now)
		layer.Waited(ctx, admission.Waited)
		holder, held := source.(Holder)
		defer func() {
			if held && err == nil { // an observer has panicked
				holder.GiveBack(cost)
			}
		}()
		transport.Emit(req, transport.Event{
			Kind: transport.EventQueued, Layer: q.Limits.Layer, Key: q.Key, Duration: admission.Waited, Queued: stillQueued,
		})
		held = false
	}
	if err != nil {
		return admission, turnAway(req, err)
	}
	return admission, nil
}

func turnAway(req *http.Request, err error) error {
	if refusal := (*transport.Refusal)(nil); errors.As(err, &refusal) {
		_, err = layer.Refuse(req, refusal)
	} else {
		_, err = layer.Fail(req, err)
	}
	return err
}
