package observe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

func TestACallIsClassedByHowItsContextEnded(t *testing.T) {
	overHTTP1 := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		<-req.Context().Done()
		return nil, context.Cause(req.Context())
	})
	for _, c := range []struct {
		cause   error
		expires bool
		want    string
	}{
		{errors.New("shutting down"), false, "canceled"},
		{fmt.Errorf("a sibling: %w", io.EOF), false, "canceled"},
		{fmt.Errorf("a sibling: %w", context.DeadlineExceeded), false, "canceled"},
		{errors.New("checkout is too slow"), true, "timeout"},
		{&transport.TimeoutError{Limit: "total"}, false, "total_timeout"}, // an outer stack's
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			ctx, stop := context.WithTimeoutCause(ctx, time.Minute, c.cause)
			defer stop()
			if !c.expires {
				time.AfterFunc(time.Second, func() { cancel(c.cause) })
			}
			var class string
			observer := transport.ObserverFunc(func(_ context.Context, e transport.Event) { class = observe.Classify(e.Err) })
			r := kit.Get(ctx, observe.New(observer).Wrap(overHTTP1), "http://api.test")
			if class != c.want || r.Err == nil || r.Err.Error() != c.cause.Error() {
				t.Errorf("%v: class %q and error %v, want %q and the cause", c.cause, class, r.Err, c.want)
			}
		})
	}
}
