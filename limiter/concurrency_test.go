package limiter_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

var answersWithBody = transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("hello"))}
	switch req.Header.Get("Answer") {
	case "error":
		return nil, io.ErrUnexpectedEOF
	case "panic":
		panic("base")
	case "empty":
		resp.Body = http.NoBody
	case "cut":
		resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
	case "upgrade":
		resp.StatusCode = http.StatusSwitchingProtocols
		resp.Body, _ = net.Pipe()
	}
	return resp, nil
})

func TestASlotIsGivenBackOnceHoweverTheCallEnds(t *testing.T) {
	read := func(resp *http.Response, _ context.CancelFunc) { _, _ = io.ReadAll(resp.Body) }
	closeBody := func(resp *http.Response, _ context.CancelFunc) { resp.Body.Close() }
	for name, tt := range map[string]struct {
		answer      string
		cancellable bool
		end         func(*http.Response, context.CancelFunc) // nil if the slot is free on return
	}{
		"read":              {end: read},
		"closed":            {end: closeBody},
		"cut":               {answer: "cut", end: read},
		"read with context": {cancellable: true, end: read},
		"abandoned":         {cancellable: true, end: func(_ *http.Response, cancel context.CancelFunc) { cancel() }},
		"empty":             {answer: "empty", cancellable: true},
		"error":             {answer: "error"},
		"panic":             {answer: "panic"},
	} {
		for _, cost := range []string{"1", "2.5"} {
			t.Run(name+" "+cost, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 5, Cost: costHeader})
					rt := c.Wrap(answersWithBody)
					takeOff(rt, apiRequest(context.Background())) // stays in flight, so that a second release would show
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					if !tt.cancellable {
						ctx = context.Background()
					}
					var resp *http.Response
					func() {
						defer func() { _ = recover() }()
						resp, _ = rt.RoundTrip(apiRequest(ctx, "Answer", tt.answer, "Cost", cost))
					}()
					if tt.end != nil {
						if c.Snapshot()[0].InFlight != 2 {
							t.Error("the slot is free before the body has ended")
						}
						tt.end(resp, cancel)
					}
					want := transport.State{Layer: "concurrency", Source: "configured", Remaining: 4, InFlight: 1, MaxQueue: 100_000}
					for range 2 {
						if synctest.Wait(); c.Snapshot()[0] != want {
							t.Errorf("got %+v, want %+v", c.Snapshot()[0], want)
						}
						if cancel(); resp != nil {
							resp.Body.Close()
						}
					}
				})
			})
		}
	}
}

func TestAnUpgradedConnectionKeepsItsSlotPastItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1})
		ctx, cancel := context.WithCancel(t.Context())
		body := takeOff(c.Wrap(answersWithBody), apiRequest(ctx, "Answer", "upgrade")).resp.Body
		cancel()
		synctest.Wait()
		if _, writable := body.(io.Writer); !writable || c.Snapshot()[0].InFlight != 1 {
			t.Errorf("writable is %v; %+v", writable, c.Snapshot())
		}
		if body.Close(); c.Snapshot()[0].InFlight != 0 {
			t.Error("closing did not free the slot")
		}
	})
}

func TestConcurrencyQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 2, Cost: costHeader, MaxQueue: 3, MaxWait: time.Minute})
		rt := c.Wrap(answersWithBody)
		costing := func(cost string) *flight { return takeOff(rt, apiRequest(t.Context(), "Cost", cost)) }
		flights := takeOffMany(4, rt, apiRequest(t.Context()))
		costing("3").expect(t, limiter.ErrTooLarge, 0)
		costing("0").expect(t, nil, 0)
		time.Sleep(2 * time.Second)
		flights[0].resp.Body.Close()
		flights[2].expect(t, nil, 2*time.Second)

		large, last := costing("2"), costing("1")
		costing("1").expect(t, limiter.ErrQueueFull, 0).expectRetryAfter(t, 10*time.Second) // five slots, at one in 2s
		if err := errors.Join(c.SetMaxInFlight(1), c.SetMaxInFlight(3)); err != nil || c.SetMaxInFlight(0) == nil {
			t.Fatal(err)
		}
		large.expect(t, limiter.ErrTooLarge, 0)
		flights[3].expect(t, nil, 2*time.Second)
		last.expect(t, limiter.ErrLimited, time.Minute)
	})
}

func TestConcurrencyKeepsAKeyWhileItsBodyIsOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := limiter.NewConcurrency(limiter.ConcurrencyConfig{
			MaxInFlight: 1, Key: transport.ByTenant, MaxKeys: 2, MaxWait: transport.NoWait,
		}).Wrap(answersWithBody)
		as := func(tenant string) *flight { return takeOff(rt, tenantRequest(t.Context(), tenant)) }
		as("a").expect(t, nil, 0)
		b := as("b").expect(t, nil, 0)
		as("c").expect(t, limiter.ErrQueueFull, 0)
		b.resp.Body.Close()
		as("c").expect(t, nil, 0)
		as("a").expect(t, limiter.ErrLimited, 0)
	})
}

func TestConcurrencyOverSockets(t *testing.T) {
	const slots = 3
	var serving, over atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if serving.Add(1) > slots {
			over.Add(1)
		}
		defer serving.Add(-1)
		_ = http.NewResponseController(w).Flush()
		_, _ = w.Write(make([]byte, 256<<10))
	}))
	defer server.Close()
	c := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: slots})
	client := &http.Client{Transport: c.Wrap(server.Client().Transport)}
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() {
			resp, err := client.Get(server.URL)
			if err != nil {
				t.Error(err)
				return
			}
			defer resp.Body.Close()
			_, _ = io.Copy(io.Discard, resp.Body)
		})
	}
	if wg.Wait(); over.Load() > 0 || c.Snapshot()[0].Remaining != slots {
		t.Errorf("%d calls were over the cap; %+v", over.Load(), c.Snapshot())
	}
}

func TestAnAnswerWithNoBodyHoldsNoSlotOverEitherProtocol(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete {
				w.WriteHeader(http.StatusNoContent)
				return
			}
			_, _ = io.WriteString(w, "hello")
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		for method, want := range map[string]int{http.MethodHead: 0, http.MethodDelete: 0, http.MethodGet: 1} {
			c := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1})
			req, _ := http.NewRequestWithContext(t.Context(), method, server.URL, nil)
			resp, err := c.Wrap(server.Client().Transport).RoundTrip(req)
			if err != nil {
				t.Fatal(err)
			}
			if got := c.Snapshot()[0].InFlight; got != want {
				t.Errorf("%s over %s: %d slots held, want %d", method, resp.Proto, got, want)
			}
			_ = resp.Body.Close()
		}
		server.Close()
	}
}

func TestConcurrencyFreesASlotWhenAnObserverPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := limiter.NewConcurrency(limiter.ConcurrencyConfig{MaxInFlight: 1})
		rt := l.Wrap(answersWithBody)
		resp, err := rt.RoundTrip(apiRequest(t.Context()))
		if err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(time.Second, func() { resp.Body.Close() })
		defer func() {
			if panicked, s := recover() != nil, l.Snapshot()[0]; !panicked || s.InFlight != 0 {
				t.Errorf("panicked: %v; the state is %+v, want nothing in flight", panicked, s)
			}
		}()
		_, _ = rt.RoundTrip(apiRequest(transport.WithObservers(t.Context(), panicsAt(transport.EventQueued))))
	})
}
