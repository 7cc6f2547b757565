package reroute_test

import (
	"context"
	"encoding/binary"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// resolverOf answers every question for an IPv4 address with ips, without a socket.
func resolverOf(ips ...string) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go func() {
			defer func() { _ = server.Close() }()
			var size uint16
			_ = binary.Read(server, binary.BigEndian, &size)
			query := make([]byte, size)
			if _, err := io.ReadFull(server, query); err != nil || size == 0 {
				return
			}
			answer := dnsAnswer(query, ips)
			_, _ = server.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(answer))), answer...))
		}()
		return client, nil
	}}
}

func dnsAnswer(query []byte, ips []string) []byte {
	const header, typeA = 12, 1
	end := header
	for query[end] != 0 {
		end += int(query[end]) + 1
	}
	if query[end+2] != typeA {
		ips = nil
	}
	answer := append([]byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, byte(len(ips)), 0, 0, 0, 0}, query[header:end+5]...)
	for _, ip := range ips {
		answer = append(answer, 0xc0, header, 0, typeA, 0, 1, 0, 0, 0, 60, 0, 4)
		answer = append(answer, netip.MustParseAddr(ip).AsSlice()...)
	}
	return answer
}

// node is one address of a cluster.
type node struct{ requests, conns atomic.Int32 }

// cluster is one name on several loopback addresses. httptest's certificate is valid for the name.
type cluster struct {
	url   string
	nodes []*node
	base  func() *http.Transport
}

func newCluster(t *testing.T, http2 bool, handlers ...http.HandlerFunc) *cluster {
	t.Helper()
	c, port := new(cluster), "0"
	var (
		ips    []string
		server *httptest.Server
	)
	for i, handler := range handlers {
		ip := netip.AddrFrom4([4]byte{127, 0, 0, byte(1 + i)}).String()
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", net.JoinHostPort(ip, port))
		if err != nil {
			t.Skipf("needs several loopback addresses: %v", err)
		}
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		n := new(node)
		c.nodes, ips = append(c.nodes, n), append(ips, ip)
		server = &httptest.Server{Listener: listener, EnableHTTP2: http2, Config: &http.Server{
			Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { n.requests.Add(1); handler(w, r) }),
			ConnState: func(_ net.Conn, state http.ConnState) {
				if state == http.StateNew {
					n.conns.Add(1)
				}
			},
		}}
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		t.Cleanup(server.CloseClientConnections)
	}
	c.url = "https://example.com:" + port
	c.base = func() *http.Transport {
		base := transport.NewBase()
		base.Proxy, base.DialContext = nil, (&net.Dialer{Resolver: resolverOf(ips...)}).DialContext
		base.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		t.Cleanup(base.CloseIdleConnections)
		return base
	}
	return c
}

func ok(w http.ResponseWriter, _ *http.Request)   { _, _ = io.WriteString(w, "ok") }
func busy(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }
func drop(http.ResponseWriter, *http.Request)     { panic(http.ErrAbortHandler) }

// hang drops the connection in the end. To return would send a 200, which a client that is leaving may yet read.
func hang(w http.ResponseWriter, r *http.Request) {
	<-r.Context().Done()
	drop(w, r)
}

// attemptLimit is long enough for a TLS handshake on a busy machine.
const attemptLimit = 500 * time.Millisecond

func stackOver(t *testing.T, base http.RoundTripper, change ...func(*steady.Config)) *steady.Stack {
	cfg := steady.Config{
		Base:    base,
		Retry:   retry.Config{MinBackoff: time.Millisecond},
		Timeout: transport.TimeoutConfig{Attempt: attemptLimit},
	}
	for _, f := range change {
		f(&cfg)
	}
	stack := steady.New(cfg)
	t.Cleanup(stack.CloseIdleConnections)
	return stack
}

func noBreaker(cfg *steady.Config) { cfg.Breaker = breaker.Config{Disabled: true} }

// completed makes calls one after another, each within limit, and counts those that succeed.
func completed(t *testing.T, rt http.RoundTripper, method, url string, calls int, limit time.Duration) (n int) {
	for range calls {
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		if r := kit.Do(rt, kit.Request(ctx, method, url, nil)); r.Err == nil && r.Status == http.StatusOK {
			n++
		}
		cancel()
	}
	return n
}
