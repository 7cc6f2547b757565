// Package admit is the one place where calls wait. The breaker, the rate, the cap, the fleet's limit, the
// learned quota and token quotas are each a [Layer], and layers that are next to one another merge into one
// admission point.
//
// For each attempt, the point asks every layer for a [Claim], and each claim for the constraints that the
// attempt needs. If all have room, all are charged together and the attempt is sent. If not, it waits and
// holds nothing.
//
// Waiters that need the same constraints form a class, which is parked in the [Queue] of the constraint that
// blocks it. So a paused host or a spent tenant holds up nobody else. Within a class, the next waiter is
// chosen by priority, then by tenants' fair shares, then by arrival: see order.go.
//
// One lock guards the queues, and the constraints, of all the layers that have met in a point. Whoever
// unlocks it serves the queues that were woken meanwhile, so the package needs no goroutine. No user's code
// runs under the lock.
package admit

import (
	"errors"
	"time"

	"github.com/steady/steady/transport"
)

// The reasons for a refusal. Package limiter exports them.
var (
	ErrLimited   = errors.New("its turn would come too late")
	ErrQueueFull = errors.New("the queue is full")
	ErrTooLarge  = errors.New("it costs more than the limit ever allows")
)

// Claim is one layer's part in one attempt.
type Claim interface {
	// Needs appends what the attempt needs in order to be sent. It runs under the lock, and again whenever the
	// attempt is next in line, so that a waiter obeys what has been learned since. An error ends it unsent.
	Needs(dst []Need) ([]Need, error)
	// Answered runs outside the lock when an attempt that was sent has its headers or its error, for the
	// innermost layer first. It reports whether End must wait for the end of the response body.
	Answered() (untilBodyEnds bool)
	// End runs under the lock, once, however the attempt ended and even if it was never sent. Nothing uses
	// the claim afterwards. One that has waited for the body must not use its Call, which is by then another attempt's.
	End()
}

// Need is one constraint on an attempt, and the queue of those whom it blocks.
type Need struct {
	Queue      *Queue
	Constraint Constraint
	Cost       float64
	// Priced says that Cost differs from call to call, so that tenants' shares are counted in it.
	Priced bool
	// Urgent puts the attempt ahead of every priority, since other calls depend on its result.
	Urgent bool

	offset time.Duration // its class's time in this layer, less the waiter's own
}

// Constraint is a rate, a cap, a pause, a quota or a breaker. Its methods run under the lock.
type Constraint interface {
	// Wait returns 0 if a call may go now, and otherwise how long to wait before asking again. It spends
	// nothing. queued says that the call has waited. An error ends the call unsent.
	Wait(now time.Time, cost float64, queued bool) (time.Duration, error)
	// Charge follows a Wait that returned 0, at the same moment. The call is being sent.
	Charge(now time.Time, cost float64, queued bool)
	// Refund undoes a Charge, because a second point further in has made the call wait after all.
	Refund(now time.Time, cost float64)
	// Forecast describes the wait of a call behind others that cost ahead.
	Forecast(now time.Time, ahead, cost float64) Forecast
}

// Special results of Wait.
const (
	// UntilWoken is the wait of a constraint that cannot tell when it will have room, and will wake its queue.
	UntilWoken = transport.Forever
	// MustFetch is the wait of a [Remote] that cannot answer without a Fetch.
	MustFetch time.Duration = -1
)

// Remote is a Constraint that gets its units from another process.
type Remote interface {
	// Fetch runs outside the lock, on the call's own goroutine, once nothing else blocks the call. A queue has
	// one Fetch running at most. The call can wait for at most maxWait. An error ends it unsent.
	Fetch(maxWait time.Duration) error
}

// Refiller is a Constraint whose unspent units add up, so that keeping some in hand costs no throughput.
type Refiller interface {
	// Refill is the units that it gains in a second, or 0 if they come only at a reset.
	Refill() float64
}

// Forecast is what a Constraint can tell of a wait.
type Forecast struct {
	// Certain is a wait that cannot turn out shorter. A caller who cannot spare it is refused at once.
	Certain time.Duration
	// Likely is an estimate, used only to tell a refused caller when to come back.
	Likely time.Duration
	// Never means that no wait would be enough.
	Never bool
	// Unknown means that a Remote has yet to hear whether there is any wait. Finding out is not waiting, so a
	// caller stays for up to a second past its longest wait, though not past its deadline.
	Unknown bool
	// Reason replaces ErrLimited in the refusal of a call that cannot wait.
	Reason error
}
