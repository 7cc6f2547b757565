package redisstore

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	// timeoutSteps is how many steps a timeout is counted in. See awaitTimeout.
	timeoutSteps = 32
	// maxTrip bounds a round trip in a process that is so short of CPU that its timeout hardly runs.
	maxTrip = time.Minute
)

var errNoReply = errors.New("redisstore: no reply from Redis")

// timeoutError does not wrap context.DeadlineExceeded, which would look like the caller's deadline.
func timeoutError(timeout time.Duration) error {
	return fmt.Errorf("%w within %v", errNoReply, timeout)
}

// roundTrip makes one call to Redis, and returns by the timeout or the end of ctx.
func roundTrip[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error)) (T, error) {
	var (
		reply, none T
		err         error
		done        = make(chan struct{})
	)
	if ctx.Err() == nil {
		abandon := startTrip(ctx, timeout, call, func(r T, e error) {
			reply, err = r, e
			close(done)
		})
		defer abandon()
	}
	select {
	case <-done:
		return reply, err
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// startTrip begins one call to Redis, and calls finish once, with its result or with a timeout.
//
// go-redis never interrupts a read for a cancellation, and by default not for a deadline either, so
// the call runs in a goroutine that can be left behind. The client's pool bounds how many are, and
// its ReadTimeout how long.
//
// It takes only the values of ctx. Set on a socket, a caller's deadline would pass for a failure of Redis.
func startTrip[T any](ctx context.Context, timeout time.Duration, call func(context.Context) (T, error), finish func(T, error)) (abandon func()) {
	deadline := time.Now().Add(max(timeout, maxTrip))
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	var (
		finished atomic.Bool
		none     T
	)
	end := func(reply T, err error) {
		if !finished.Swap(true) {
			cancel()
			finish(reply, err)
		}
	}
	step := min(timeout, max(timeout/timeoutSteps, time.Millisecond))
	watchdog := time.AfterFunc(step, func() {
		awaitTimeout(ctx, timeout-step, step)
		end(none, timeoutError(timeout))
	})
	go func() {
		defer watchdog.Stop()
		defer func() { // the client's hooks are the user's code, and nobody else can recover here
			if reason := recover(); reason != nil {
				end(none, fmt.Errorf("redisstore: the Redis client panicked: %v", reason))
			}
		}()
		reply, err := call(ctx)
		// go-redis times a dial by the wall clock, and does not retry it. If it gave up before awaitTimeout
		// did, the likely cause is that a burst kept the dial's goroutine from running.
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
			reply, err = call(ctx)
		}
		if err != nil && !time.Now().Before(deadline) {
			err = timeoutError(timeout)
		}
		end(reply, err)
	}()
	return cancel
}

// awaitTimeout returns when ctx ends, or when this process has been able to read a reply for d.
//
// With thousands of goroutines ready to run, one whose reply has come waits behind them all, whereas a
// timer's goroutine runs next. A plain timer would blame Redis for that wait. So each step also goes to
// the back of the run queue, and a step that is late counts for two at most.
func awaitTimeout(ctx context.Context, d, step time.Duration) {
	for d > 0 {
		start := time.Now()
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(d, step)):
		}
		runtime.Gosched()
		d -= min(time.Since(start), 2*step)
	}
}
