package attempt

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func sendPost(t *testing.T, rt http.RoundTripper, url string, header ...string) kit.Result {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second) // net/http alone would resend for ever
	defer cancel()
	return kit.Do(transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) { return Send(rt, req) }),
		kit.Request(ctx, http.MethodPost, url, strings.NewReader("order"), header...))
}

func TestADialErrorIsProofOnlyIfNothingCameBefore(t *testing.T) {
	var served atomic.Int32
	server := httptest.NewUnstartedServer(nil)
	server.Config.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		if served.Add(1) == 2 {
			_ = server.Listener.Close()
			panic(http.ErrAbortHandler)
		}
	})
	server.Start()
	defer server.Close()
	rt := server.Client().Transport
	sendPost(t, rt, server.URL).Want(t, 200, "")

	// net/http sends a keyed request again when a reused connection dies, and reports that dial's error.
	if r := sendPost(t, rt, server.URL, "Idempotency-Key", "k"); r.Err == nil || !r.MayHaveRun || served.Load() != 2 {
		t.Errorf("a request that was received: %+v, want MayHaveRun", r)
	}
	if r := sendPost(t, rt, server.URL); r.Err == nil || r.MayHaveRun {
		t.Errorf("a refused dial: %+v, want proof", r)
	}
}

// The HTTP/2 frames that a scripted server sends for a stream.
func frame(kind, flags byte, stream uint32, payload ...byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0, 0, byte(len(payload)), kind, flags}, stream), payload...)
}

func answered(stream uint32) []byte      { return frame(1, 5, stream, 0x88) }
func protocolError(stream uint32) []byte { return frame(3, 0, stream, 0, 0, 0, 1) }
func refusedStream(stream uint32) []byte { return frame(3, 0, stream, 0, 0, 0, 7) }
func goAway(uint32) []byte               { return frame(7, 0, 0, make([]byte, 8)...) }

// serveHTTP2 replies to each whole request with the next of replies, and repeats the last. After a nil
// reply it takes no more connections.
func serveHTTP2(t *testing.T, replies ...func(uint32) []byte) (url string, requests *atomic.Int32) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	requests = new(atomic.Int32)
	serve := func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		const preface, data, endStream = 24, 0, 1
		_, _ = io.CopyN(io.Discard, conn, preface)
		_, _ = conn.Write(frame(4, 0, 0))
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, head); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head)>>8))
			if head[3] == data && head[4]&endStream != 0 {
				n := min(int(requests.Add(1)), len(replies))
				if n < len(replies) && replies[n] == nil {
					_ = listener.Close()
				}
				_, _ = conn.Write(replies[n-1](binary.BigEndian.Uint32(head[5:])))
			}
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return "http://" + listener.Addr().String(), requests
}

func TestOverHTTP2AWriteIsResentOnlyOnProof(t *testing.T) {
	type script = []func(uint32) []byte
	for name, c := range map[string]struct {
		replies    script
		header     []string
		requests   int32
		status     int
		mayHaveRun bool
	}{
		"a protocol error":          {script{protocolError, answered}, nil, 1, 0, true},
		"the same, with a key":      {script{protocolError, answered}, []string{"Idempotency-Key", "k"}, 2, 200, true},
		"a refused stream":          {script{refusedStream, answered}, nil, 2, 200, true},
		"a GOAWAY":                  {script{goAway, answered}, nil, 2, 200, true},
		"a GOAWAY, then no server":  {script{goAway, nil}, nil, 1, 0, false},
		"refused for good":          {script{refusedStream}, nil, 1 + maxResends, 0, false},
		"refused, then in question": {script{refusedStream, protocolError}, nil, 2, 0, true},
	} {
		t.Run(name, func(t *testing.T) {
			url, requests := serveHTTP2(t, c.replies...)
			base := &http.Transport{Protocols: new(http.Protocols)}
			base.Protocols.SetUnencryptedHTTP2(true)
			defer base.CloseIdleConnections()
			if r := sendPost(t, Guard(base), url, c.header...); requests.Load() != c.requests || r.Status != c.status || r.MayHaveRun != c.mayHaveRun {
				t.Errorf("%d requests, %+v; want %d, status %d, MayHaveRun %v", requests.Load(), r, c.requests, c.status, c.mayHaveRun)
			}
		})
	}
}

func TestAnHTTP1HostKeepsGetBody(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	rt := Guard(server.Client().Transport)
	for i, want := range []bool{false, true} {
		resp, err := rt.RoundTrip(kit.Request(t.Context(), http.MethodPost, server.URL, strings.NewReader("order")))
		if err != nil || (resp.Request.GetBody != nil) != want {
			t.Fatalf("call %d: error %v; want GetBody kept = %v", i+1, err, want)
		}
		_ = resp.Body.Close()
	}
}

func TestNetHTTPsOwnComplaintsArePermanent(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	plain := httptest.NewServer(http.NotFoundHandler())
	defer plain.Close()
	for name, spoil := range map[string]func(*http.Request, *http.Transport){
		"certificate": func(_ *http.Request, base *http.Transport) { base.TLSClientConfig = nil },
		"not TLS":     func(req *http.Request, _ *http.Transport) { req.URL.Host = plain.Listener.Addr().String() },
		"scheme":      func(req *http.Request, _ *http.Transport) { req.URL.Scheme = "ftp" },
		"no host":     func(req *http.Request, _ *http.Transport) { req.URL.Host = "" },
		"header":      func(req *http.Request, _ *http.Transport) { req.Header.Set("A", "\n") },
		"method":      func(req *http.Request, _ *http.Transport) { req.Method = "A B" },
		"length":      func(req *http.Request, _ *http.Transport) { req.ContentLength = 99 },
	} {
		req := kit.Request(t.Context(), http.MethodPut, server.URL, strings.NewReader("order"))
		base := server.Client().Transport.(*http.Transport).Clone()
		spoil(req, base)
		if _, err := Send(base, req); err == nil || !IsPermanent(err) {
			t.Errorf("%s: error %v is not permanent", name, err)
		}
	}
}
