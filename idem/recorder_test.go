package idem_test

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/idem"
)

// streaming begins a call whose body the test writes.
func streaming(t *testing.T) (resp *http.Response, server *io.PipeWriter, duplicate func() result) {
	t.Helper()
	body, server := io.Pipe()
	a, b := twoReplicas(idem.DedupeConfig{}, firstGets(respond(http.StatusOK, body), nil))
	resp, err := a.RoundTrip(order(t.Context(), "1"))
	if err != nil {
		t.Fatal(err)
	}
	return resp, server, begin(b, order(t.Context(), "1"))
}

func TestStreamIsNotHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, server, duplicate := streaming(t)
		defer resp.Body.Close()
		for _, event := range []string{"one", "two"} {
			time.Sleep(30 * time.Second)
			_, _ = io.WriteString(server, event)
			start, got := time.Now(), make([]byte, 3)
			if _, err := io.ReadFull(resp.Body, got); err != nil || string(got) != event || time.Since(start) != 0 {
				t.Fatalf("read %q, %v, after %v", got, err, time.Since(start))
			}
		}
		_ = server.Close()
		duplicate().want(t, "onetwo")
	})
}

func TestDecoderThatStopsBeforeEOF(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, server, duplicate := streaming(t)
		_, _ = io.WriteString(server, `{"id":1}`)
		time.AfterFunc(100*time.Millisecond, func() { _ = server.Close() })
		if err := json.NewDecoder(resp.Body).Decode(new(struct{})); err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		duplicate().want(t, `{"id":1}`)
	})
}

func TestCallerThatNeverReadsOrCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, server, duplicate := streaming(t)
		_, _ = io.WriteString(server, "whole")
		_ = server.Close()
		duplicate().want(t, "whole")
	})
}

// endsOnClose gives a waiting Read an EOF when it is closed.
type endsOnClose chan struct{}

func (e endsOnClose) Read([]byte) (int, error) { <-e; return 0, io.EOF }
func (e endsOnClose) Close() error             { close(e); synctest.Wait(); return nil }

func TestAbandonedStreamIsNotReplayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := twoReplicas(idem.DedupeConfig{}, firstGets(respond(http.StatusOK, make(endsOnClose)), nil))
		resp, _ := a.RoundTrip(order(t.Context(), "1"))
		start := time.Now()
		resp.Body.Close()
		if _, err := resp.Body.Read(make([]byte, 1)); !errors.Is(err, http.ErrBodyReadAfterClose) || time.Since(start) != 250*time.Millisecond {
			t.Errorf("Close took %v, and then Read gave %v", time.Since(start), err)
		}
		do(b, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true)
	})
}

func TestAnswerAtAndOverTheLimit(t *testing.T) {
	const limit = 1 << 20
	for _, size := range []int{0, limit, limit + 1, 3 * limit} {
		text := strings.Repeat("0123456789", size/10+1)[:size]
		body := &trackedBody{Reader: strings.NewReader(text)}
		a, b := twoReplicas(idem.DedupeConfig{}, firstGets(respond(http.StatusOK, body), nil))
		if do(a, order(t.Context(), "1")).want(t, text); !body.closed.Load() {
			t.Error("the body was not closed")
		}
		if r := do(b, order(t.Context(), "1")); size <= limit {
			r.want(t, text)
		} else {
			r.wantErr(t, idem.ErrOutcomeUnknown, true)
		}
	}
}

func TestUpgradeStaysWritable(t *testing.T) {
	conn := struct {
		io.ReadCloser
		io.Writer
	}{http.NoBody, io.Discard}
	resp, _ := idem.NewDedupe(idem.DedupeConfig{}).Wrap(firstGets(respond(101, conn), nil)).RoundTrip(order(t.Context(), "1"))
	if _, ok := resp.Body.(io.Writer); !ok {
		t.Errorf("the body is a %T", resp.Body)
	}
}

func TestReplayOverSockets(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		var served atomic.Int32
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			served.Add(1)
			h := w.Header()
			h["Set-Cookie"], h["Trailer"], h["Content-Encoding"], h["X-Id"] = []string{"s=secret"}, []string{"X-Sum"}, []string{"gzip"}, []string{"a", "b"}
			w.WriteHeader(http.StatusCreated)
			packed := gzip.NewWriter(w)
			_, _ = io.WriteString(packed, "paid")
			_ = packed.Close()
			h.Set("X-Sum", "7")
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		defer server.Close()
		a, b := twoReplicas(idem.DedupeConfig{}, server.Client().Transport)
		pay := func(rt replica, header ...string) result {
			return do(rt, request(idem.WithOperation(t.Context(), "1"), "POST", server.URL, "x", header...))
		}

		first := pay(a, "Accept-Encoding", "gzip")
		packed := pay(b, "Accept-Encoding", "gzip").want(t, first.body)
		plain := pay(b).want(t, "paid")
		for _, r := range []result{first, packed, plain} {
			if r.resp.Status != "201 Created" || len(r.resp.Header["X-Id"]) != 2 || r.resp.Trailer.Get("X-Sum") != "7" ||
				(r.resp.Header.Get("Content-Encoding") == "") != (r == plain) || (len(r.resp.Cookies()) == 1) != (r == first) {
				t.Errorf("HTTP/2 %v: got %s, header %v, trailer %v", http2, r.resp.Status, r.resp.Header, r.resp.Trailer)
			}
		}
		if held, _, _ := a.Load(t.Context(), a.lastKey.Load().(string)); served.Load() != 1 || strings.Contains(string(held), "secret") {
			t.Errorf("served %d calls, and stored %q", served.Load(), held)
		}
	}
}

func TestRedirectedCallIsSuppressedAtEveryHop(t *testing.T) {
	var charges atomic.Int32
	mux := http.NewServeMux()
	mux.Handle("/old", http.RedirectHandler("/new", http.StatusTemporaryRedirect))
	mux.HandleFunc("/new", func(http.ResponseWriter, *http.Request) { charges.Add(1) })
	server := httptest.NewServer(mux)
	defer server.Close()
	client := &http.Client{Transport: idem.NewDedupe(idem.DedupeConfig{}).Wrap(server.Client().Transport)}
	for range 2 {
		resp, err := client.Do(request(t.Context(), "POST", server.URL+"/old", "x", "Idempotency-Key", "k"))
		if err != nil || resp.StatusCode != http.StatusOK || charges.Load() != 1 {
			t.Fatalf("got %v, %v, with %d charges", resp, err, charges.Load())
		}
		resp.Body.Close()
	}
}

// A key covers neither the scheme nor the query, so these hops have the key of the first.
func TestRedirectToTheSameEndpointIsNoDuplicate(t *testing.T) {
	var hops atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if hops.Add(1) <= 2 {
			http.Redirect(w, r, "/orders?region=eu", http.StatusTemporaryRedirect)
		}
	}))
	defer server.Close()
	for _, cfg := range []idem.DedupeConfig{{}, {FromContent: true}} {
		hops.Store(0)
		client := &http.Client{Transport: idem.NewDedupe(cfg).Wrap(server.Client().Transport)}
		for range 2 {
			resp, err := client.Do(request(t.Context(), "POST", server.URL+"/orders", "x", "Idempotency-Key", "k"))
			if err != nil || resp.StatusCode != http.StatusOK || hops.Load() != 3 {
				t.Fatalf("%+v: got %v, %v, after %d hops", cfg, resp, err, hops.Load())
			}
			resp.Body.Close()
		}
	}
}

// net/http resends a keyed POST by itself when a reused connection dies, and shows only the last reply.
func TestHiddenResendDoesNotFreeTheKey(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 2:
			panic(http.ErrAbortHandler)
		case 3:
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	rt := idem.NewDedupe(idem.DedupeConfig{}).Wrap(server.Client().Transport)
	pay := func(id, sdkKey string) result {
		return do(rt, request(idem.WithOperation(t.Context(), id), "POST", server.URL, "x", "Idempotency-Key", sdkKey))
	}
	pay("opens the connection", "a")
	if r := pay("1", "b").want(t, ""); r.resp.StatusCode != http.StatusTooManyRequests {
		t.Fatalf("status = %d, want the resend's 429", r.resp.StatusCode)
	}
	pay("1", "c").wantErr(t, idem.ErrOutcomeUnknown, true)
}
