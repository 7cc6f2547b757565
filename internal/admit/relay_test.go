package admit

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func between(f func(next http.RoundTripper, req *http.Request) (*http.Response, error)) transport.Middleware {
	return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
		return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return f(next, req) })
	})
}

func without(req *http.Request, header string) *http.Request {
	req = req.Clone(req.Context())
	req.Header.Del(header)
	return req
}

func TestASecondTryAfterARefusalIsChargedAtTheOuterPoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newShelf("A"), newShelf("B")
		b.MaxWait = transport.NoWait
		fallback := between(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
			kit.Do(next, req)
			return next.RoundTrip(without(req, "B"))
		})
		a.put(1)
		if f := start(t.Context(), chain(a, fallback, b), "A", "1", "B", "1"); !f.sent() || a.units != 0 {
			t.Errorf("got %v, with %v units of A left", f.Err, a.units)
		}
	})
}

// Without Chain, or over a base that is a stack, nothing reports when an attempt reaches the server.
func TestAChargeIsNotRefundedOnceAnAttemptHasBeenSent(t *testing.T) {
	for name, secondAfter := range map[string]time.Duration{"a hedge": time.Second, "a retry": time.Minute} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a, b := newShelf("A"), newShelf("B")
				b.MaxWait = transport.NoWait
				twice := between(func(next http.RoundTripper, req *http.Request) (*http.Response, error) {
					go kit.Do(next, req)
					time.Sleep(secondAfter)
					return next.RoundTrip(req)
				})
				slow := transport.RoundTripperFunc(kit.After(2*time.Second, kit.Answer(http.StatusOK, "ok")))
				a.JudgesServer = true
				rt := a.Wrap(twice.Wrap(b.Wrap(slow)))
				a.put(1)
				b.put(1)
				f := start(t.Context(), rt, "A", "1", "B", "1")
				if pass(time.Hour); !f.failedWith(ErrLimited) || a.units != 0 {
					t.Errorf("got %v, with %v units of A left", f.Err, a.units)
				}
			})
		})
	}
}
