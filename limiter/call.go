package limiter

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

// The reasons for which a limiter refuses a call. Each comes inside a [transport.Refusal].
var (
	// ErrLimited means that the call's turn would come after its longest wait, or too late for it to
	// finish before its deadline.
	ErrLimited = admit.ErrLimited
	// ErrQueueFull means that MaxQueue calls were waiting, or that MaxKeys other keys were busy.
	ErrQueueFull = admit.ErrQueueFull
	// ErrTooLarge means that the call costs more than the limit ever allows, so no wait would help.
	ErrTooLarge = admit.ErrTooLarge
)

// rounding is the error that a sum of fractional costs is forgiven.
const rounding = 1e-9

var errKeysBusy = fmt.Errorf("%w: MaxKeys other keys are busy", ErrQueueFull)

// WithPriority sets the priority of the calls made with the context, in every limiter's queue. Higher
// goes first, and the default is 0. The order is strict: a call waits for as long as a higher one
// does, and a full queue turns out a call of the lowest priority to take in a higher one.
func WithPriority(ctx context.Context, priority int8) context.Context {
	return context.WithValue(ctx, callctx.PriorityKey{}, priority)
}

// WithWeight sets the weight of the context's tenant, which is 1 by default. While a limit is scarce, the
// tenants that wait for it share it in proportion to their weights. See [transport.WithTenant]. A weight
// is kept between 0.001 and 1,000,000, and NaN is ignored.
func WithWeight(ctx context.Context, weight float64) context.Context {
	if math.IsNaN(weight) {
		return ctx
	}
	return admit.WithWeight(ctx, min(max(weight, 1e-3), 1e6))
}

// groups sorts calls by key, prices them, and holds a limiter's state for each key.
type groups[V any] struct {
	admit.Layer
	states *keyed.Map[V] // entries are acquired and released under the layer's lock
	key    transport.KeyFunc
	cost   func(*http.Request) float64
}

// member is an attempt's key and cost, and its hold on that key's state.
type member[V any] struct {
	key   string
	cost  float64
	entry *keyed.Entry[V]
}

// memberOf runs the user's functions.
func (g *groups[V]) memberOf(req *http.Request) (m member[V], err error) {
	m.cost = 1
	if g.key != nil {
		m.key = g.key(req)
	}
	if g.cost != nil {
		m.cost = g.cost(req)
	}
	if valid := m.cost >= 0; !valid {
		return m, g.refusal(m.key, 0, fmt.Errorf("its Cost is %v: must be a number, and not negative", m.cost))
	}
	return m, nil
}

// acquire needs the lock.
func (g *groups[V]) acquire(m *member[V]) error {
	if m.entry = g.states.Acquire(keyed.Key{Name: m.key}); m.entry == nil {
		return g.refusal(m.key, time.Second, errKeysBusy)
	}
	return nil
}

func (m *member[V]) release() {
	if m.entry != nil {
		m.entry.Release()
	}
}

func (g *groups[V]) refusal(key string, retryAfter time.Duration, reason error) error {
	return &transport.Refusal{Layer: g.Name, Key: keyed.Shorten(key), RetryAfter: retryAfter, Err: reason}
}

// each visits every key's state, in order of key. It takes the lock for one at a time, so that calls go on.
func (g *groups[V]) each(visit func(*V)) {
	for _, entry := range g.states.Entries() {
		g.Lock()
		visit(&entry.Value)
		g.Unlock()
	}
}

func (g *groups[V]) snapshot(stateOf func(*V) transport.State) []transport.State {
	states := []transport.State{}
	g.each(func(v *V) { states = append(states, stateOf(v)) })
	return states
}

// openSoleKey makes a limiter without a Key show in snapshots before its first call.
func (g *groups[V]) openSoleKey() {
	if g.key == nil {
		g.states.Acquire(keyed.Key{}).Release()
	}
}
