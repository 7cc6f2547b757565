package pool_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

var doubts = map[string]kit.Step{"500": kit.Answer(500, "down"), "lost reply": kit.Lost(io.EOF)}

func TestAWriteThatMayHaveRunStaysWithItsMember(t *testing.T) {
	for name, c := range map[string]struct {
		method  string
		header  []string
		cfg     steady.Config
		retried bool
	}{
		"POST":            {method: "POST"},
		"PUT":             {method: "PUT", retried: true},
		"DELETE":          {method: "DELETE", retried: true},
		"caller's key":    {method: "POST", header: []string{"Idempotency-Key", "k"}, retried: true},
		"PayPal's key":    {method: "POST", header: []string{"PayPal-Request-Id", "k"}, retried: true},
		"added key":       {method: "POST", cfg: steady.Config{Idem: &idem.Config{}}, retried: true},
		"key of own name": {method: "POST", cfg: steady.Config{Idem: &idem.Config{Header: "X-Once"}}, retried: true},
		"RepeatWrites":    {method: "POST", cfg: steady.Config{Retry: retry.Config{RepeatWrites: true}}, retried: true},
	} {
		for doubt, step := range doubts {
			virtual(t, name+"/"+doubt, func(t *testing.T) {
				for range 5 {
					s := newService(8)
					stack, _ := s.stack(c.cfg)
					// A refusal that follows the doubt does not free the write.
					s.setAll(kit.Play(step, kit.Answer(429, "wait"), refused, healthy).RoundTrip)
					r := kit.Do(stack, kit.Request(t.Context(), c.method, itemURL, strings.NewReader("order"), c.header...))
					counts := s.counts()
					if soleKey(t, counts); !r.MayHaveRun || r.Attempts != sum(counts) || (r.Attempts > 1) != c.retried {
						t.Fatalf("got %+v after the requests %v", r, counts)
					}
				}
			})
		}
	}
}

func TestAWriteThatDidNotRunMovesOn(t *testing.T) {
	for name, step := range map[string]kit.Step{"no connection": refused, "401": kit.Answer(401, ""), "out of credit": faults["out of credit"].step} {
		for _, header := range [][]string{nil, {"Idempotency-Key", "k"}} {
			virtual(t, fmt.Sprint(name, header), func(t *testing.T) {
				s := newService(3)
				stack, _ := s.stack(steady.Config{Retry: retry.Config{Disabled: true}})
				script := kit.Play(step, healthy)
				s.setAll(script.RoundTrip)
				post(t.Context(), stack, header...).Want(t, 200, "ok")
				if a := script.Arrivals(); len(a) != 2 || a[0].Header.Get("Authorization") == a[1].Header.Get("Authorization") {
					t.Errorf("the requests were %+v", a)
				}
			})
		}
	}
}

func TestADeclinedPaymentGoesNowhereElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(3)
		stack, _ := s.stack(steady.Config{})
		s.setAll(kit.Answer(402, "declined"))
		if r := post(t.Context(), stack); r.Status != 402 || r.Attempts != 1 {
			t.Errorf("got %+v", r)
		}
	})
}

func TestAnIdempotencyKeyStaysWithItsMember(t *testing.T) {
	key := []string{"Idempotency-Key", "order-17"}
	virtual(t, "in another process", func(t *testing.T) {
		s := newService(8)
		for range 10 {
			stack, _ := s.stack(steady.Config{})
			post(t.Context(), stack, key...)
		}
		soleKey(t, s.counts())
	})
	virtual(t, "under a header of the API's own", func(t *testing.T) {
		s := newService(8)
		stack, _ := s.stack(steady.Config{Idem: &idem.Config{Header: "X-Once"}})
		for range 10 {
			post(idem.WithOperation(t.Context(), "order-17"), stack)
		}
		soleKey(t, s.counts())
	})
	virtual(t, "while that is full", func(t *testing.T) {
		s := newService(8)
		stack, _ := s.stack(oneAtATime())
		var calls sync.WaitGroup
		for range 10 {
			calls.Go(func() { post(t.Context(), stack, key...).Want(t, 200, "ok") })
		}
		calls.Wait()
		soleKey(t, s.counts())
	})
	virtual(t, "while that is down, and when members are added", func(t *testing.T) {
		s := newService(40)
		stack, p := s.stack(alone())
		setMembers(t, p, s.members()[:2]...)
		post(t.Context(), stack, key...)
		home := soleKey(t, s.counts())
		setMembers(t, p, s.members()...)
		s.set(home, refused)
		for range 5 {
			post(t.Context(), stack, key...)
		}
		if soleKey(t, s.counts()) != home || asideFor(p, home) == "" {
			t.Errorf("it left key %d, which is set aside as %q", home, asideFor(p, home))
		}
	})
	virtual(t, "and is refused once that has gone", func(t *testing.T) {
		s := newService(2)
		stack, p := s.stack(steady.Config{})
		post(t.Context(), stack, key...)
		setMembers(t, p, s.members()[1-soleKey(t, s.counts())])
		if r := post(t.Context(), stack, key...); !errors.Is(r.Err, pool.ErrMemberGone) || !r.MayHaveRun || sum(s.counts()) > 0 {
			t.Errorf("got %+v", r)
		}
	})
	virtual(t, "unless that leaves before it was ever sent", func(t *testing.T) {
		s := newService(4)
		stack, p := s.stack(oneAtATime())
		setMembers(t, p, s.members()[:2]...)
		var calls sync.WaitGroup
		for n := range 20 {
			calls.Go(func() { keyedWriter(t.Context(), stack, n).Want(t, 200, "ok") })
		}
		time.Sleep(latency / 2)
		setMembers(t, p, s.members()[2:]...)
		calls.Wait()
	})
}

func TestARetryIsNotSentIfItsMemberCannotBeTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(4)
		s.setAll(kit.Lost(io.EOF))
		hide := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
			return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				_, _ = next.RoundTrip(req) //nolint:bodyclose // every reply is lost
				return nil, io.ErrUnexpectedEOF
			})
		})
		rt := steady.Chain(s, retry.New(retry.Config{}), hide, pool.New(pool.Config{BaseURL: baseURL, Members: s.members()}))
		if r := kit.Do(rt, kit.Request(t.Context(), http.MethodPut, itemURL, nil)); r.Err == nil || sum(s.counts()) != 1 {
			t.Errorf("got %+v", r)
		}
	})
}

func TestAWriteKeepsItsMemberPastARetryThatNeverReachedThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 10 {
			s, attempts := newService(8), 0
			s.setAll(kit.Play(kit.Lost(io.EOF), healthy).RoundTrip)
			failsOnce := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
				return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
					if attempts++; attempts == 2 { // as when a token cannot be fetched
						return refused(req)
					}
					return next.RoundTrip(req)
				})
			})
			rt := steady.Chain(s, retry.New(retry.Config{}), failsOnce, pool.New(pool.Config{BaseURL: baseURL, Members: s.members()}))
			kit.Do(rt, kit.Request(t.Context(), http.MethodPut, itemURL, nil)).Want(t, 200, "ok")
			soleKey(t, s.counts())
		}
	})
}

func TestKeysAreBounded(t *testing.T) {
	p := pool.New(pool.Config{BaseURL: baseURL, Members: newService(2).members(), MaxKeys: 10})
	rt := p.Wrap(instant)
	for n := range 100 {
		keyedWriter(t.Context(), rt, n)
	}
	if p.Pins() < 10 || p.Pins() > 20 {
		t.Errorf("%d keys are remembered", p.Pins())
	}
}
