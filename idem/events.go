package idem

import (
	"context"
	"fmt"
	"log"
	"math"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/steady/steady/transport"
)

// evictionCheckInterval is how often a store is asked whether it evicts. A failover may change the answer.
const evictionCheckInterval = time.Minute

// evicter is a Store that can tell whether its server drops keys to make room.
type evicter interface {
	// EvictionPolicy is empty if the server keeps every key, or does not say.
	EvictionPolicy(ctx context.Context) string
}

// warnOfEviction emits one event in the life of the layer, on a call that has an observer.
func (d *Dedupe) warnOfEviction(req *http.Request) {
	store, ok := d.cfg.Store.(evicter)
	if !ok || len(transport.Observers(req.Context())) == 0 {
		return
	}
	due, now := d.nextEvictionCheck.Load(), time.Since(d.created)
	if int64(now) < due || !d.nextEvictionCheck.CompareAndSwap(due, int64(now+evictionCheckInterval)) {
		return
	}
	if policy := store.EvictionPolicy(req.Context()); policy != "" && d.nextEvictionCheck.Swap(math.MaxInt64) != math.MaxInt64 {
		transport.Emit(req, transport.Event{Kind: transport.EventStoreEvicts, Layer: dedupeLayer, Reason: policy})
	}
}

// noteStore tells observers when the store begins or ceases to fail.
func (d *Dedupe) noteStore(req *http.Request, err error) {
	down := err != nil
	if d.storeDown.Swap(down) == down {
		return
	}
	ctx := req.Context()
	e := transport.Event{
		Kind: transport.EventStoreUp, Layer: dedupeLayer,
		Method: req.Method, Host: req.URL.Host, Scope: transport.Scope(ctx), Tenant: transport.Tenant(ctx),
	}
	if down {
		e.Kind, e.Err, e.Reason = transport.EventStoreDown, err, d.cfg.Outage.String()
	}
	for _, o := range transport.Observers(ctx) {
		observeSafely(ctx, o, e)
	}
}

// observeSafely is for events that may come from the layer's own goroutines, where the user cannot recover
// a panic. It logs the panic, as an http.Server does.
func observeSafely(ctx context.Context, o transport.Observer, e transport.Event) {
	defer func() {
		if reason := recover(); reason != nil {
			log.Printf("steady: an observer panicked on %s: %v\n%s", e.Kind, reason, debug.Stack())
		}
	}()
	o.Observe(ctx, e)
}

// recoverAs turns a panic on one of the layer's own goroutines into an error. Defer it.
func recoverAs(err *error, what string) {
	if reason := recover(); reason != nil {
		*err = fmt.Errorf("idem: %s panicked: %v", what, reason)
	}
}
