package retry_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
)

type oneShot struct{ io.Reader }

func TestEveryKindOfBodyIsReplayed(t *testing.T) {
	body := strings.Repeat("payload ", 1000)
	for name, prepare := range map[string]func(*http.Request){
		"with GetBody": func(*http.Request) {},
		"without":      func(req *http.Request) { req.GetBody = nil },
		"of unknown length": func(req *http.Request) {
			req.GetBody, req.ContentLength = nil, 0
		},
		"whose GetBody rewinds the same reader": func(req *http.Request) {
			shared := bytes.NewReader([]byte(body))
			req.Body = io.NopCloser(shared)
			req.GetBody = func() (io.ReadCloser, error) {
				_, err := shared.Seek(0, io.SeekStart)
				return io.NopCloser(shared), err
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				req, server := kit.Request(t.Context(), "PUT", url, strings.NewReader(body)), kit.Play(busy, busy, ok)
				prepare(req)
				kit.Do(retry.New(retry.Config{}).Wrap(server), req).Want(t, 200, "ok")
				for i, a := range server.Arrivals() {
					if a.Body != body {
						t.Errorf("attempt %d sent %d bytes, want %d", i+1, len(a.Body), len(body))
					}
				}
			})
		})
	}
}

func TestABodyPastMaxBodyIsSentOnceAndWhole(t *testing.T) {
	for size, attempts := range map[int]int{100: 4, 101: 1} {
		synctest.Test(t, func(t *testing.T) {
			body, server := strings.Repeat("x", size), kit.Play(busy)
			r := kit.Do(retry.New(retry.Config{MaxBody: 100}).Wrap(server), kit.Request(t.Context(), "PUT", url, oneShot{strings.NewReader(body)}))
			r.Want(t, 503, "busy")
			if r.Attempts != attempts || server.Arrivals()[0].Body != body {
				t.Errorf("%d bytes: %d attempts, want %d", size, r.Attempts, attempts)
			}
		})
	}
}

func TestAFailedGetBodyLeavesTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		req := kit.Request(t.Context(), "PUT", url, oneShot{strings.NewReader("x")})
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("gone") }
		kit.Do(retry.New(retry.Config{}).Wrap(kit.Play(busy, ok)), req).Want(t, 503, "busy")
	})
}

func TestLongFailedAnswers(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(retry.Config{})
		kit.Get(t.Context(), rt.Wrap(kit.Play(kit.Answer(429, long))), url).Want(t, 429, long)

		r := kit.Get(t.Context(), rt.Wrap(kit.Play(kit.Answer(503, long), refuse)), url)
		if r.Status != 503 || !errors.Is(r.Err, io.ErrUnexpectedEOF) {
			t.Errorf("an answer that was closed for a retry: status %d, error %v; want 503, cut", r.Status, r.Err)
		}
	})
}

func TestAStalledErrorBodyDoesNotHoldTheRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalled := func(req *http.Request) (*http.Response, error) {
			body, _ := io.Pipe()
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: body, Request: req}, nil
		}
		r := kit.Get(t.Context(), retry.New(retry.Config{}).Wrap(kit.Play(stalled, ok)), url)
		if r.Want(t, 200, "ok"); r.Took > time.Second+250*time.Millisecond {
			t.Errorf("took %v, want the peek's one second and a backoff", r.Took)
		}
	})
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { clear(p); return len(p), nil }

func TestAGibibyteUploadIsNotHeld(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	const size = 1 << 30
	var received atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		received.Add(n)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := kit.Do(retry.New(retry.Config{}).Wrap(server.Client().Transport), kit.Request(t.Context(), "PUT", server.URL, io.LimitReader(zeros{}, size)))
	runtime.ReadMemStats(&after)
	r.Want(t, 503, "")
	if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; allocated >= 32 || received.Load() != size {
		t.Errorf("allocated %d MiB in all, and %d bytes arrived; want under 32 and %d", allocated, received.Load(), size)
	}
}
