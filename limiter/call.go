package limiter

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/transport"
)

// The reasons for which a limiter refuses a call. Each comes inside a [transport.Refusal].
var (
	// ErrLimited means that the call's turn would come after its deadline or its longest wait.
	ErrLimited = queue.ErrLimited
	// ErrQueueFull means that MaxQueue calls were waiting, or that MaxKeys other keys were busy.
	ErrQueueFull = queue.ErrQueueFull
	// ErrTooLarge means that the call costs more than the limit ever allows, so no wait would help.
	ErrTooLarge = queue.ErrTooLarge
)

// rounding is the error that a sum of fractional costs is forgiven.
const rounding = 1e-9

var errKeysBusy = fmt.Errorf("%w: MaxKeys other keys are busy", ErrQueueFull)

// WithPriority sets the priority of the calls made with the context, in every limiter's queue. Higher
// goes first, and the default is 0. The order is strict: a call waits for as long as a higher one
// does, and a full queue turns out its newest call of the lowest priority to take in a higher one.
func WithPriority(ctx context.Context, priority int8) context.Context {
	return queue.WithPriority(ctx, priority)
}

// groups sorts calls by key, prices them, and holds a limiter's state for each key.
type groups[V any] struct {
	*keyed.Map[V]
	layer string
	key   transport.KeyFunc
	cost  func(*http.Request) float64
}

func (g *groups[V]) keyOf(req *http.Request) string {
	if g.key == nil {
		return ""
	}
	return g.key(req)
}

// enter returns the cost of req and the state of its key, which the caller must release.
func (g *groups[V]) enter(req *http.Request, key string) (*keyed.Entry[V], float64, error) {
	cost := 1.0
	if g.cost != nil {
		cost = g.cost(req)
	}
	if valid := cost >= 0; !valid {
		return nil, 0, g.refuse(req, key, 0, fmt.Errorf("its Cost is %v: must be a number, and not negative", cost))
	}
	entry := g.Acquire(keyed.Key{Name: key})
	if entry == nil {
		return nil, 0, g.refuse(req, key, time.Second, errKeysBusy)
	}
	return entry, cost, nil
}

func (g *groups[V]) refuse(req *http.Request, key string, retryAfter time.Duration, reason error) error {
	_, err := layer.Refuse(req, &transport.Refusal{Layer: g.layer, Key: keyed.Shorten(key), RetryAfter: retryAfter, Err: reason})
	return err
}

func (g *groups[V]) snapshot(stateOf func(*V) transport.State) []transport.State {
	entries := g.Entries()
	states := make([]transport.State, len(entries))
	for i, entry := range entries {
		states[i] = stateOf(&entry.Value)
	}
	return states
}

// openSoleKey makes a limiter without a Key show in snapshots before its first call.
func (g *groups[V]) openSoleKey() {
	if g.key == nil {
		g.Acquire(keyed.Key{}).Release()
	}
}
