package layer

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// A call can leave an open gate empty, and be descheduled until another has entered and the gate has closed.
// It then signals an emptiness that no longer holds.
func TestALateSignalDoesNotEndADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g Gate
		g.Enter()
		time.AfterFunc(time.Second, g.signalEmpty)
		time.AfterFunc(time.Minute, g.Leave)
		began := time.Now()
		if err := Drain(t.Context(), &g); err != nil || time.Since(began) != time.Minute {
			t.Errorf("Drain gave %v after %v, and the call left after a minute", err, time.Since(began))
		}
	})
}

func TestADrainThatRunsOutOfTimeCountsTheCallsOfAllGates(t *testing.T) {
	gates := []*Gate{{}, {}, {}}
	for _, i := range []int{0, 2, 2} {
		gates[i].Enter()
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	const want = "steady: the drain ended with calls in flight (3): context canceled"
	if err := Drain(ctx, gates...); !errors.Is(err, context.Canceled) || err.Error() != want {
		t.Errorf("got %v", err)
	}
}
