package attempt

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	kit "github.com/steady/steady/internal/testing/testkit"
)

func TestABlankKeyDoesNotMakeNetHTTPResendAWrite(t *testing.T) {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		for _, body := range []string{"", "order"} {
			var orders atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				if len(r.Header[name]) == 1 && orders.Add(1) == 1 {
					panic(http.ErrAbortHandler)
				}
			}))
			rt := Guard(server.Client().Transport)
			kit.Get(t.Context(), rt, server.URL).Want(t, 200, "") // only a reused connection draws a resend
			req := kit.Request(t.Context(), http.MethodPost, server.URL, strings.NewReader(body), name, "")
			if r := kit.Do(rt, req); orders.Load() != 1 || r.Err == nil || len(req.Header[name]) != 1 {
				t.Errorf("%s, body %q: %d orders, %+v, header %v; want one, its error, and no change", name, body, orders.Load(), r, req.Header)
			}
			server.Close()
		}
	}
}

func TestAnHTTP2HostIsNotTakenForHTTP1(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()
	for name, first := range map[string]*http.Request{
		"after a WebSocket handshake": kit.Request(t.Context(), "GET", server.URL, nil, "Connection", "Upgrade", "Upgrade", "websocket"),
		"after a call in plaintext":   kit.Request(t.Context(), "GET", "http://"+server.Listener.Addr().String(), nil),
	} {
		rt := Guard(server.Client().Transport)
		if r := kit.Do(rt, first); r.Status == 0 {
			t.Fatalf("%s: %v", name, r.Err)
		}
		resp, err := rt.RoundTrip(kit.Request(t.Context(), http.MethodPost, server.URL, strings.NewReader("order")))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if _ = resp.Body.Close(); resp.ProtoMajor != 2 || resp.Request.GetBody != nil {
			t.Errorf("%s: a write over %s could have been resent", name, resp.Proto)
		}
	}
}
