package limiter_test

import (
	"context"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/limiter"
)

// toldLate is a context that ends a little after its deadline, as any may.
type toldLate struct {
	context.Context
	deadline time.Time
}

func (c toldLate) Deadline() (time.Time, bool) { return c.deadline, true }

func TestACallersDeadlineOnAStoresSocketIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, events := watchStore(t)
		deadline := time.Now().Add(50 * time.Millisecond)
		ctx, cancel := context.WithDeadline(ctx, deadline.Add(time.Millisecond))
		defer cancel()
		rt := limiter.New(limiter.Config{Rate: 100, Outage: limiter.AllowAll, Store: storeFunc(func(limiter.Claim) (limiter.Grant, error) {
			time.Sleep(max(time.Until(deadline), time.Millisecond))
			return limiter.Grant{}, os.ErrDeadlineExceeded
		})}).Wrap(answersAtOnce)
		if _, err := rt.RoundTrip(apiRequest(toldLate{ctx, deadline})); err == nil {
			t.Error("the call was sent")
		}
		events.expect(t)
	})
}
