package idem_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

// An errgroup cancels its calls with the error of the first that fails, and net/http hands that error
// to the others as their own. It says nothing about them.
func siblingErrors() map[string]error {
	_, neverSent := transport.Outcome{Attempts: 1}.Record(nil, errors.New("connection refused"))
	return map[string]error{
		"EOF":         io.EOF,
		"wrapped EOF": &url.Error{Op: "Post", Err: io.EOF},
		"never sent":  neverSent,
		"refused":     &transport.Refusal{Layer: "dedupe", Err: idem.ErrStoreDown},
		"bad record":  &transport.Refusal{Layer: "dedupe", Err: idem.ErrBadRecord},
	}
}

// passedOn is the error of a call that cause has ended. Another call's proof is not passed on.
func passedOn(cause error) error {
	if !transport.OutcomeOf(nil, cause).MayHaveRun {
		return context.Canceled
	}
	return cause
}

// stallingShop takes its first order, runs then, and never finishes its answer.
func stallingShop(t *testing.T, then func(http.ResponseWriter)) (http.RoundTripper, func(context.Context) *http.Request) {
	var orders atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if orders.Add(1) > 1 {
			t.Error("the order was sent twice")
			return
		}
		then(w)
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)
	return idem.NewDedupe(idem.DedupeConfig{}).Wrap(server.Client().Transport), func(ctx context.Context) *http.Request {
		return request(idem.WithOperation(ctx, "1"), http.MethodPost, server.URL, "x")
	}
}

func TestASiblingsErrorDoesNotFreeTheKey(t *testing.T) {
	for name, cause := range siblingErrors() {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			rt, newOrder := stallingShop(t, func(http.ResponseWriter) { cancel(cause) })
			do(rt, newOrder(ctx)).wantErr(t, passedOn(cause), true)
			do(rt, newOrder(t.Context())).wantErr(t, idem.ErrOutcomeUnknown, true)
		})
	}
}

func TestASiblingsErrorDoesNotMakeAnAnswerWhole(t *testing.T) {
	for name, cause := range siblingErrors() {
		t.Run(name, func(t *testing.T) {
			rt, newOrder := stallingShop(t, func(w http.ResponseWriter) {
				_, _ = io.WriteString(w, "half of the ans")
				w.(http.Flusher).Flush()
			})
			ctx, cancel := context.WithCancelCause(t.Context())
			resp, err := rt.RoundTrip(newOrder(ctx))
			if cancel(cause); err != nil {
				t.Fatal(err)
			}
			_, _ = io.Copy(io.Discard, resp.Body)
			resp.Body.Close()
			do(rt, newOrder(t.Context())).wantErr(t, idem.ErrOutcomeUnknown, true)
		})
	}
}

func TestASiblingsErrorDoesNotReachOtherWaiters(t *testing.T) {
	for name, cause := range siblingErrors() {
		inBubble(t, name, func(t *testing.T) {
			a, b := twoReplicas(idem.DedupeConfig{}, &upstream{latency: time.Second})
			first := begin(a, order(t.Context(), "1"))
			synctest.Wait()
			ctx, cancel := context.WithCancelCause(t.Context())
			leader := begin(b, order(ctx, "1"))
			synctest.Wait()
			follower := begin(b, order(t.Context(), "1"))
			synctest.Wait()
			cancel(cause)
			leader().wantErr(t, passedOn(cause), true)
			first().want(t, "answer 1")
			follower().want(t, "answer 1")
		})
	}
}

// onSocket is a store that sets its context's deadline on a socket, which can end a read just before
// the context ends.
type onSocket struct{ idem.Store }

func (onSocket) Load(ctx context.Context, _ string) ([]byte, time.Duration, error) {
	deadline, _ := ctx.Deadline()
	time.Sleep(time.Until(deadline))
	return nil, 0, os.ErrDeadlineExceeded
}

// aboutToEnd has reached its deadline, and has not yet been told.
type aboutToEnd struct {
	context.Context
	deadline time.Time
}

func (c aboutToEnd) Deadline() (time.Time, bool) { return c.deadline, true }

func TestACallersDeadlineIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := new(upstream)
		rt := idem.NewDedupe(idem.DedupeConfig{Store: onSocket{}, Outage: idem.LocalOnly}).Wrap(up)
		ctx, events := watch(aboutToEnd{t.Context(), time.Now().Add(time.Second)})
		do(rt, order(ctx, "1")).wantErr(t, context.DeadlineExceeded, false)
		up.wantSent(t, 0)
		if strings.Contains(events(), "store_down") {
			t.Errorf("events: %s", events())
		}
	})
}
