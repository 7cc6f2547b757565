package reroute_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
)

const patient = 20 * time.Second

func TestCallsLeaveAFailingAddress(t *testing.T) {
	for name, fault := range map[string]http.HandlerFunc{"503": busy, "no answer": hang, "reset": drop} {
		for _, http2 := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, HTTP/2 %v", name, http2), func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, http2, fault, ok, ok)
				if n := completed(t, stackOver(t, c.base()), "GET", c.url, 30, patient); n != 30 {
					t.Errorf("%d of 30 calls completed", n)
				}
				if n := c.nodes[0].requests.Load(); n > 3 {
					t.Errorf("the failing address got %d requests, want 3 at most", n)
				}
				if n := completed(t, c.base(), "GET", c.url, 3, attemptLimit/5); n != 0 {
					t.Errorf("a plain client completed %d calls, so the test shows nothing", n)
				}
			})
		}
	}
}

func TestOneCallReachesTheThirdAddress(t *testing.T) {
	c := newCluster(t, true, busy, busy, ok)
	r := kit.Get(t.Context(), stackOver(t, c.base()), c.url)
	if r.Want(t, 200, "ok"); r.Attempts != 3 {
		t.Errorf("%d attempts, want one for each address", r.Attempts)
	}
}

func TestConcurrentCallsLeaveAFailingAddress(t *testing.T) {
	c := newCluster(t, true, busy, ok, ok)
	stack := stackOver(t, c.base(), noBreaker, func(cfg *steady.Config) { cfg.Timeout.Attempt = 0 })
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() { kit.Get(t.Context(), stack, c.url).Want(t, 200, "ok") })
	}
	wg.Wait()
}

func TestWritesThatCannotBeRetriedMoveToo(t *testing.T) {
	c := newCluster(t, true, busy, ok, ok)
	if n := completed(t, stackOver(t, c.base()), "POST", c.url, 30, patient); n != 27 || c.nodes[1].requests.Load() != 27 {
		t.Errorf("%d of 30 completed, want all but the first 3, each sent once", n)
	}
}

// staleServer answers /stream slowly. It never answers anything else on its first connection.
func staleServer(release <-chan struct{}) http.HandlerFunc {
	var first atomic.Pointer[string]
	return func(w http.ResponseWriter, r *http.Request) {
		first.CompareAndSwap(nil, &r.RemoteAddr)
		switch {
		case r.URL.Path == "/stream":
			_, _ = io.WriteString(w, "start ")
			_ = http.NewResponseController(w).Flush()
			select {
			case <-release:
				_, _ = io.WriteString(w, "end")
			case <-r.Context().Done():
			}
		case r.RemoteAddr == *first.Load():
			hang(w, r)
		default:
			ok(w, r)
		}
	}
}

func TestAStaleConnectionIsLeftAndItsStreamsGoOn(t *testing.T) {
	for name, change := range map[string]func(*steady.Config){
		"by a retry": func(*steady.Config) {},
		"by a hedge": func(cfg *steady.Config) {
			cfg.Timeout.Attempt, cfg.Retry.Disabled, cfg.Hedge = 0, true, &retry.HedgeConfig{Delay: attemptLimit}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			release := make(chan struct{})
			c := newCluster(t, true, staleServer(release))
			base := c.base()
			stack := stackOver(t, base, change)
			stream, err := stack.RoundTrip(kit.Request(t.Context(), "GET", c.url+"/stream", nil))
			if err != nil {
				t.Fatal(err)
			}
			defer stream.Body.Close()
			if n := completed(t, stack, "GET", c.url, 10, patient); n != 10 || c.nodes[0].conns.Load() != 2 {
				t.Errorf("%d of 10 calls completed, over %d connections; want all, over 2", n, c.nodes[0].conns.Load())
			}
			if n := completed(t, base, "GET", c.url, 2, attemptLimit/5); n != 0 {
				t.Errorf("a plain client completed %d calls, so the test shows nothing", n)
			}
			close(release)
			if body, err := io.ReadAll(stream.Body); string(body) != "start end" {
				t.Errorf("the stream on the old connection gave %q, error %v", body, err)
			}
		})
	}
}

func TestEachLayerLeavesAFailingAddressAlone(t *testing.T) {
	c := newCluster(t, true, hang, ok)
	rt := retry.NewHedge(retry.HedgeConfig{Delay: attemptLimit}).Wrap(c.base())
	if completed(t, rt, "GET", c.url, 1, patient) != 1 {
		t.Error("the hedge did not reach the second address")
	}
	c = newCluster(t, true, busy, ok)
	kit.Get(t.Context(), retry.New(retry.Config{MinBackoff: time.Millisecond}).Wrap(c.base()), c.url).Want(t, 200, "ok")
}

// deafConn loses what it is given once it is told to, as a connection does that a NAT has forgotten.
type deafConn struct {
	net.Conn
	deaf *atomic.Bool
}

func (c deafConn) Write(p []byte) (int, error) {
	if c.deaf.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func TestADeadlineOnASilentConnectionMovesTheNextCall(t *testing.T) {
	c := newCluster(t, true, ok)
	base := c.base()
	var dials atomic.Int32
	var deaf atomic.Bool
	dial := base.DialContext
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err == nil && dials.Add(1) == 1 {
			conn = deafConn{conn, &deaf}
		}
		return conn, err
	}
	stack := stackOver(t, base, func(cfg *steady.Config) { cfg.Timeout.Attempt = 0 })
	kit.Get(t.Context(), stack, c.url).Want(t, 200, "ok")
	deaf.Store(true)
	if lost, next := completed(t, stack, "GET", c.url, 1, attemptLimit/5), completed(t, stack, "GET", c.url, 5, patient); lost != 0 || next != 5 {
		t.Errorf("%d, then %d calls completed; want 0, then 5", lost, next)
	}
}

func TestAServerThatFailsEverywhereGetsFewHandshakes(t *testing.T) {
	c := newCluster(t, true, busy, busy)
	began := time.Now()
	completed(t, stackOver(t, c.base(), noBreaker), "GET", c.url, 50, patient)
	// A dial that is interrupted for a better address may have connected already.
	allowed := 1 + 2*(3+int32(time.Since(began)/(5*time.Second)))
	if n := c.nodes[0].conns.Load() + c.nodes[1].conns.Load(); n > allowed {
		t.Errorf("%d connections, want %d at most", n, allowed)
	}
}

func TestTheRulesOfTheBaseHold(t *testing.T) {
	t.Run("a cap on connections", func(t *testing.T) {
		c := newCluster(t, false, busy, ok)
		base := c.base()
		base.MaxConnsPerHost = 1
		if kit.Get(t.Context(), stackOver(t, base), c.url); c.nodes[0].conns.Load()+c.nodes[1].conns.Load() != 1 {
			t.Error("a second connection was opened")
		}
	})
	t.Run("a dialer that takes only names", func(t *testing.T) {
		var seen atomic.Int32
		c := newCluster(t, true, func(w http.ResponseWriter, r *http.Request) {
			if seen.Add(1) == 1 {
				busy(w, r)
			}
		}, ok)
		base := c.base()
		dial := base.DialContext
		base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if _, err := netip.ParseAddrPort(address); err == nil {
				return nil, errors.New("not on the list")
			}
			return dial(ctx, network, address)
		}
		if kit.Get(t.Context(), stackOver(t, base), c.url).Want(t, 200, ""); c.nodes[1].conns.Load() != 0 {
			t.Error("the dialer was bypassed")
		}
	})
	t.Run("a registered protocol", func(t *testing.T) {
		c := newCluster(t, false, ok)
		base, registered := c.base(), kit.Play(kit.Answer(503, "busy"))
		base.ForceAttemptHTTP2 = false
		base.RegisterProtocol("https", registered)
		kit.Get(t.Context(), stackOver(t, base), c.url).Want(t, 503, "busy")
	})
	t.Run("HTTP/2", func(t *testing.T) {
		proto := func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Proto) }
		c := newCluster(t, true, busy, proto)
		kit.Get(t.Context(), stackOver(t, c.base()), c.url).Want(t, 200, "HTTP/2.0")
	})
}

func TestCloseIdleConnectionsReachesTheSparePool(t *testing.T) {
	c := newCluster(t, false, busy, ok)
	stack := stackOver(t, c.base())
	for range 2 {
		kit.Get(t.Context(), stack, c.url).Want(t, 200, "ok")
		stack.CloseIdleConnections()
	}
	if n := c.nodes[1].conns.Load(); n != 2 {
		t.Errorf("%d connections, want a new one for each call", n)
	}
}

func TestAConnectionThatWorksIsKeptWhenNoOtherCanBeHad(t *testing.T) {
	for failures := range int32(3) {
		var seen atomic.Int32
		c := newCluster(t, true, func(w http.ResponseWriter, r *http.Request) {
			if seen.Add(1) <= 1+failures {
				busy(w, r)
			}
		})
		base := c.base()
		dial := base.DialContext
		base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if seen.Load() > 0 {
				return nil, errors.New("the resolver is down")
			}
			return dial(ctx, network, address)
		}
		stack := stackOver(t, base, func(cfg *steady.Config) { cfg.Retry.MaxAttempts = 3 + int(failures) })
		kit.Get(t.Context(), stack, c.url).Want(t, 200, "")
	}
}
