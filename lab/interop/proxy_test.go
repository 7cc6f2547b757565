package interop

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

func fullStack(base http.RoundTripper) *steady.Stack {
	return steady.New(steady.Config{
		Base:        base,
		Observers:   []transport.Observer{new(observe.Counters)},
		Timeout:     transport.TimeoutConfig{Attempt: time.Minute, Idle: time.Minute, Total: time.Minute},
		PerCall:     []transport.Middleware{idem.NewDedupe(idem.DedupeConfig{}), fallback.New(fallback.Config{})},
		Retry:       retry.Config{MinBackoff: time.Millisecond},
		Hedge:       &retry.HedgeConfig{Delay: time.Minute},
		Limiter:     &limiter.Config{Rate: 1000},
		Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: 1},
	})
}

// flaky is an upstream that fails its first request in one way, and echoes the bodies of the rest.
type flaky struct {
	first    func(http.ResponseWriter)
	requests atomic.Int32
}

func (f *flaky) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if f.requests.Add(1) == 1 {
		f.first(w)
		return
	}
	_, _ = w.Write(body)
}

func overloaded(w http.ResponseWriter) { w.WriteHeader(529) }
func loseReply(http.ResponseWriter)    { panic(http.ErrAbortHandler) }

func serve(t *testing.T, handler http.Handler) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func order(t *testing.T, url string) *http.Request {
	return kit.Request(bounded(t), http.MethodPost, url, strings.NewReader("order"))
}

func behindReverseProxy(t *testing.T, upstream http.Handler) *httptest.Server {
	target, _ := url.Parse(serve(t, upstream).URL)
	proxy := &httputil.ReverseProxy{Transport: fullStack(nil), Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	}))
}

func TestAReverseProxyRetriesOnlyWhatIsSafe(t *testing.T) {
	upstream := &flaky{first: overloaded}
	front := behindReverseProxy(t, upstream)
	kit.Do(front.Client().Transport, order(t, front.URL)).Want(t, 200, "order")

	upstream = &flaky{first: loseReply}
	front = behindReverseProxy(t, upstream)
	if kit.Do(front.Client().Transport, order(t, front.URL)).Want(t, 502, ""); upstream.requests.Load() != 1 {
		t.Errorf("a write whose reply was lost arrived %d times", upstream.requests.Load())
	}
}

// converse sends lines one at a time, and wants each back before it sends the next.
func converse(t *testing.T, w io.Writer, r io.Reader) {
	t.Helper()
	lines := bufio.NewReader(r)
	for _, line := range []string{"one\n", "two\n"} {
		_, _ = io.WriteString(w, line)
		if got, err := lines.ReadString('\n'); got != line {
			t.Fatalf("sent %q and got %q, error %v", line, got, err)
		}
	}
}

func TestAReverseProxyStreamsBothWaysAndKeepsTrailers(t *testing.T) {
	front := behindReverseProxy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		w.Header().Set("Trailer", "Checksum")
		for lines := bufio.NewScanner(r.Body); control.Flush() == nil && lines.Scan(); {
			_, _ = io.WriteString(w, lines.Text()+"\n")
		}
		w.Header().Set("Checksum", "good")
	}))
	body, w := io.Pipe()
	resp, err := front.Client().Do(kit.Request(bounded(t), http.MethodPost, front.URL, body))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	converse(t, w, resp.Body)
	_ = w.Close()
	if _, err := io.ReadAll(resp.Body); err != nil || resp.Trailer.Get("Checksum") != "good" {
		t.Errorf("trailers %v, error %v", resp.Trailer, err)
	}
}

func TestAReverseProxyUpgrades(t *testing.T) {
	front := behindReverseProxy(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	}))
	for range 2 { // the second needs the slot that the first held
		resp, err := front.Client().Do(kit.Request(bounded(t), http.MethodGet, front.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
		if err != nil || resp.StatusCode != http.StatusSwitchingProtocols {
			t.Fatalf("response %v, error %v", resp, err)
		}
		converse(t, resp.Body.(io.Writer), resp.Body)
		_ = resp.Body.Close()
	}
}

// forwardProxy reaches one upstream only. It turns away its first request, with a 503 and a wait.
func forwardProxy(t *testing.T, upstream string) *url.URL {
	var requests atomic.Int32
	plain := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Host = upstream }}
	address, _ := url.Parse(serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case requests.Add(1) == 1:
			w.Header().Set("Retry-After", "0")
			w.WriteHeader(http.StatusServiceUnavailable)
		case r.Method == http.MethodConnect:
			tunnel(w, upstream)
		default:
			plain.ServeHTTP(w, r)
		}
	})).URL)
	return address
}

func tunnel(w http.ResponseWriter, upstream string) {
	far, err := net.Dial("tcp", upstream)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	near, _, _ := http.NewResponseController(w).Hijack()
	_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
	go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
	_, _ = io.Copy(near, far)
	_ = near.Close()
}

func TestThroughAForwardProxy(t *testing.T) {
	for _, protocol := range []string{"plain", "TLS", "HTTP/2"} {
		t.Run(protocol, func(t *testing.T) {
			upstream := &flaky{first: loseReply}
			server, base := httptest.NewUnstartedServer(upstream), transport.NewBase()
			if server.EnableHTTP2 = protocol == "HTTP/2"; protocol == "plain" {
				server.Start()
			} else {
				server.StartTLS()
				base.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
			}
			defer server.Close()
			base.Proxy = http.ProxyURL(forwardProxy(t, server.Listener.Addr().String()))
			stack := fullStack(base)
			defer stack.CloseIdleConnections()

			// The proxy's refusal is proof, so the write is sent again. Its lost reply is not.
			if r := kit.Do(stack, order(t, server.URL)); r.Status == 200 || r.Attempts != 2 || !r.MayHaveRun || upstream.requests.Load() != 1 {
				t.Errorf("%+v after %d requests; want doubt at the second attempt", r, upstream.requests.Load())
			}
			kit.Do(stack, order(t, server.URL)).Want(t, 200, "order")
		})
	}
}
