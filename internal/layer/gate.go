package layer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/transport"
)

// ErrDraining is the reason in the refusals of a closed Gate. Package steady exports it.
var ErrDraining = errors.New("it is draining for shutdown")

// Drained returns the refusal of a closed Gate.
func Drained() *transport.Refusal { return &transport.Refusal{Layer: "stack", Err: ErrDraining} }

// Gate counts the calls in one stack, and tells those that wait of a drain, a new longest wait or a new order.
//
// Layers can be shared between stacks, and a context value would cost each call an allocation. So the gate
// belongs to a stack's RoundTrippers: it is put on the base, and [Over] hands it up from each to the next.
// A chain that is no stack has a nil gate, which never closes.
type Gate struct {
	calls        atomic.Int64
	closed       atomic.Bool
	maxWait      atomic.Int64
	arrivalOrder atomic.Bool

	mu       sync.Mutex
	watchers map[chan<- struct{}]struct{}
	empty    chan struct{} // closed when the last call leaves a closed gate; nil unless someone waits for that
}

// Enter counts a call, which must Leave, or reports false if the gate is closed.
func (g *Gate) Enter() bool {
	if g.closed.Load() {
		return false // uncounted, so that a flood of new calls cannot hold up a drain
	}
	if g.calls.Add(1); g.closed.Load() {
		g.Leave()
		return false
	}
	return true
}

// Leave ends a call that entered.
func (g *Gate) Leave() {
	if g.calls.Add(-1) == 0 && g.closed.Load() {
		g.signalEmpty()
	}
}

func (g *Gate) signalEmpty() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.empty != nil {
		close(g.empty)
		g.empty = nil
	}
}

// Closed reports whether nothing more may be sent. g may be nil.
func (g *Gate) Closed() bool { return g != nil && g.closed.Load() }

// Drain closes the gates for good, which turns away new calls and wakes the waiting ones. It returns nil once
// every call has left them, or an error if ctx ends first.
func Drain(ctx context.Context, gates ...*Gate) error {
	for _, g := range gates {
		g.closed.Store(true)
		g.wakeWatchers()
	}
	var inFlight int64
	for _, g := range gates {
		inFlight += g.wait(ctx)
	}
	if inFlight > 0 {
		return fmt.Errorf("steady: the drain ended with calls in flight (%d): %w", inFlight, ctx.Err())
	}
	return nil
}

// wait returns when the gate is empty or ctx ends, with the number of calls that are left. It counts again
// after each signal, which may come late from a call that left while the gate was still open.
func (g *Gate) wait(ctx context.Context) int64 {
	for {
		g.mu.Lock()
		if g.empty == nil {
			g.empty = make(chan struct{})
		}
		empty := g.empty
		g.mu.Unlock()
		if left := g.calls.Load(); left == 0 || ctx.Err() != nil {
			return left
		}
		select {
		case <-empty:
		case <-ctx.Done():
		}
	}
}

// SetMaxWait gives the queues that have no MaxWait of their own a new one, also for the calls that are in them.
func (g *Gate) SetMaxWait(d time.Duration) {
	if g.maxWait.Swap(int64(d)) != int64(d) {
		g.wakeWatchers()
	}
}

// MaxWait is zero unless one has been set. g may be nil.
func (g *Gate) MaxWait() time.Duration {
	if g == nil {
		return 0
	}
	return time.Duration(g.maxWait.Load())
}

// SetArrivalOrder says whether all the stack's queues keep to the order of arrival, also for the calls that are in them.
func (g *Gate) SetArrivalOrder(on bool) {
	if g.arrivalOrder.Swap(on) != on {
		g.wakeWatchers()
	}
}

// ArrivalOrder is false unless it has been set. g may be nil.
func (g *Gate) ArrivalOrder() bool { return g != nil && g.arrivalOrder.Load() }

// Watch has a signal put in wake, which needs room for one, at each change until Unwatch. Look at the gate
// after Watch, not before. g may be nil.
func (g *Gate) Watch(wake chan<- struct{}) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watchers == nil {
		g.watchers = map[chan<- struct{}]struct{}{}
	}
	g.watchers[wake] = struct{}{}
}

// Unwatch undoes Watch.
func (g *Gate) Unwatch(wake chan<- struct{}) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if delete(g.watchers, wake); len(g.watchers) == 0 {
		g.watchers = nil // a map keeps the memory of its largest size
	}
}

func (g *Gate) wakeWatchers() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for wake := range g.watchers {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// Sleep waits for timer to fire, and reports whether it did so before ctx ended or the gate closed. g may be nil.
func (g *Gate) Sleep(ctx context.Context, timer *time.Timer) bool {
	wake := make(chan struct{}, 1)
	g.Watch(wake)
	defer g.Unwatch(wake)
	for !g.Closed() {
		select {
		case <-timer.C:
			return true
		case <-ctx.Done():
			return false
		case <-wake:
		}
	}
	return false
}

// Onto returns rt as a transport from which [Over] can take the gate. g may be nil.
func (g *Gate) Onto(rt http.RoundTripper) http.RoundTripper {
	if g == nil || gateOf(rt) == g {
		return rt
	}
	return &carrier{rt, g}
}

func gateOf(rt http.RoundTripper) *Gate {
	if holder, ok := rt.(interface{ gate() *Gate }); ok {
		return holder.gate()
	}
	return nil
}

// carrier takes a gate past a transport that is not one of the layers. It is no layer itself, so that
// transport is still treated as foreign.
type carrier struct {
	next http.RoundTripper
	of   *Gate
}

func (c *carrier) gate() *Gate { return c.of }

func (c *carrier) RoundTrip(req *http.Request) (*http.Response, error) {
	if c.of.Closed() {
		return Refuse(req, Drained())
	}
	return c.next.RoundTrip(req)
}

func (c *carrier) CloseIdleConnections() { Inner{Next: c.next}.CloseIdleConnections() }
