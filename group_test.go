package steady_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

// An errgroup cancels its calls with the first one's error as the cause, and over HTTP/1 net/http
// returns that cause as the error of each. What it says of the first call is not true of the rest.

func siblingErrors() map[string]error {
	_, unsent := transport.Outcome{Attempts: 4}.Record(nil, io.EOF)
	errs := map[string]error{
		"refused":   &transport.Refusal{Layer: "breaker", Err: breaker.ErrOpen},
		"unsent":    unsent,
		"timed out": &transport.TimeoutError{Limit: "attempt", After: time.Second},
	}
	for name, err := range errs {
		errs[name] = fmt.Errorf("stock: %w", &url.Error{Op: "Get", Err: err})
	}
	return errs
}

func TestAWriteInFlightDoesNotTakeOnASiblingsError(t *testing.T) {
	subjects := maps.Clone(layers)
	delete(subjects, "timeout") // these three have no say in what their base returns
	delete(subjects, "router")
	delete(subjects, "foreign")
	for name, build := range subjects {
		for kind, sibling := range siblingErrors() {
			t.Run(name+"/"+kind, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
					_, _ = io.Copy(io.Discard, r.Body)
					cancel(sibling)
					<-r.Context().Done()
				}))
				defer server.Close()
				r := kit.Do(build().Wrap(server.Client().Transport), kit.Request(ctx, "POST", server.URL, strings.NewReader(chatBody)))
				if !r.MayHaveRun || r.Attempts != 1 || observe.Classify(r.Err) != "canceled" {
					t.Errorf("got %+v, want a cancellation in doubt", r)
				}
			})
		}
	}
}

func TestAWaitingCallDoesNotTakeOnASiblingsError(t *testing.T) {
	for kind, sibling := range siblingErrors() {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				stack := steady.New(steady.Config{
					Base: kit.Play(kit.Answer(425, "", "Retry-After", "60")), Limiter: &limiter.Config{Rate: 0.1, Burst: 1},
					Timeout: transport.TimeoutConfig{Total: time.Hour},
				})
				ctx, cancel := context.WithCancelCause(t.Context())
				var wg sync.WaitGroup
				for _, attempts := range []int{1, 0} { // one is in a backoff, and one in the queue
					wg.Go(func() {
						r := kit.Do(stack, kit.Request(ctx, "POST", chatURL, nil))
						if r.Outcome != (transport.Outcome{Attempts: attempts}) || observe.Classify(r.Err) != "canceled" {
							t.Errorf("got %+v, want a cancellation after %d attempts", r, attempts)
						}
					})
					synctest.Wait()
				}
				cancel(sibling)
				wg.Wait()
			})
		})
	}
}

func TestASiblingsTimeoutOpensNoBreaker(t *testing.T) {
	for _, sibling := range []error{siblingErrors()["timed out"], context.DeadlineExceeded} {
		synctest.Test(t, func(t *testing.T) {
			stack := steady.New(steady.Config{Base: kit.Play(kit.After(time.Second, healthy))})
			ctx, cancel := context.WithCancelCause(t.Context())
			var wg sync.WaitGroup
			for range 50 {
				wg.Go(func() { kit.Get(ctx, stack, chatURL) })
			}
			synctest.Wait()
			cancel(sibling)
			wg.Wait()
			kit.Get(t.Context(), stack, chatURL).Want(t, 200, "answer")
		})
	}
}

func TestACallersOwnCauseIsKept(t *testing.T) {
	errShutdown := errors.New("shutting down")
	ctx, cancel := context.WithCancelCause(t.Context())
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		cancel(errShutdown)
		<-r.Context().Done()
	}))
	defer server.Close()
	if r := kit.Get(ctx, steady.New(steady.Config{}), server.URL); !errors.Is(r.Err, errShutdown) {
		t.Errorf("error %v, want the caller's cause", r.Err)
	}
}

func TestReadingTheAnswerToAWriteDoesNotTakeOnASiblingsError(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	for _, limits := range []transport.TimeoutConfig{{}, {Idle: time.Hour, Total: time.Hour}} {
		for kind, sibling := range siblingErrors() {
			ctx, cancel := context.WithCancelCause(t.Context())
			resp, err := steady.New(steady.Config{Timeout: limits}).RoundTrip(kit.Request(ctx, "POST", server.URL, strings.NewReader(chatBody)))
			if err != nil {
				t.Fatal(err)
			}
			cancel(sibling)
			_, err = io.ReadAll(resp.Body)
			resp.Body.Close()
			if !transport.OutcomeOf(nil, err).MayHaveRun || observe.Classify(err) != "canceled" {
				t.Errorf("%s, %+v: the body ended in %v, want a cancellation in doubt", kind, limits, err)
			}
		}
	}
}
