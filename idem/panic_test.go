package idem_test

import (
	"context"
	"log"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

func TestAnObserverThatPanicsOnOurGoroutineIsSurvived(t *testing.T) {
	var logged strings.Builder
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged)
	synctest.Test(t, func(t *testing.T) {
		var panics atomic.Int32
		ctx := transport.WithObservers(t.Context(), transport.ObserverFunc(func(context.Context, transport.Event) {
			panics.Add(1)
			panic("bug")
		}))
		ctx, events := watch(ctx)
		a, b := twoReplicas(idem.DedupeConfig{}, &upstream{latency: 7 * time.Second})
		first := begin(a, order(ctx, "1"))
		synctest.Wait()
		a.down.Store(true) // for one renewal
		time.Sleep(3 * time.Second)
		a.down.Store(false)
		first().want(t, "answer 1")
		do(b, order(t.Context(), "1")).want(t, "answer 1")
		if panics.Load() != 2 || events() != "store_down:refuse store_up" {
			t.Errorf("%d panics, and the next observer got %q", panics.Load(), events())
		}
	})
	if !strings.Contains(logged.String(), "an observer panicked on store_up: bug") {
		t.Errorf("the log has %q", &logged)
	}
}

type panickyStore struct{ idem.Store }

func (panickyStore) Swap(context.Context, string, []byte, []byte, time.Duration) (bool, error) {
	panic("bug")
}

func TestAStoreThatPanicsOnOurGoroutineIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := idem.NewDedupe(idem.DedupeConfig{Store: panickyStore{idem.NewMemoryStore(0)}}).Wrap(new(upstream))
		if err := do(rt, order(t.Context(), "1")).wantErr(t, idem.ErrStoreDown, false).err; !strings.Contains(err.Error(), "bug") {
			t.Errorf("got %v", err)
		}
	})
}

type panickyBody struct{}

func (panickyBody) Read([]byte) (int, error) { panic("bug") }

// Layers beneath emit events when a body ends, and the layer reads bodies on a goroutine of its own.
func TestABodyThatPanicsOnOurGoroutineIsCutShort(t *testing.T) {
	a, b := twoReplicas(idem.DedupeConfig{}, firstGets(respond(http.StatusOK, panickyBody{}), nil))
	if r := do(a, order(t.Context(), "1")); r.err == nil || !strings.Contains(r.err.Error(), "bug") {
		t.Errorf("got %q, %v", r.body, r.err)
	}
	do(b, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true)
}
