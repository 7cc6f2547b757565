package reqbody

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
)

type source struct {
	io.Reader
	closes atomic.Int32
}

func (s *source) Close() error { s.closes.Add(1); return nil }

func put(ctx context.Context, body io.Reader) *http.Request {
	return kit.Request(ctx, http.MethodPut, "http://provider.test/", body)
}

func readAll(req *http.Request) string {
	data, _ := io.ReadAll(req.Body)
	_ = req.Body.Close()
	return string(data)
}

func TestAHalfSentBodyIsReplayedFromItsStart(t *testing.T) {
	body := &source{Reader: strings.NewReader("0123456789")}
	var replay Replay
	first := replay.Start(put(t.Context(), body), 100)
	_, _ = first.Body.Read(make([]byte, 4))
	second, err := replay.Next(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := first.Body.Read(make([]byte, 4)); err == nil {
		t.Error("the first attempt can still read")
	}
	_ = first.Body.Close()
	if got := readAll(second); got != "0123456789" || body.closes.Load() != 0 {
		t.Errorf("sent %q with %d closes, want it all and none yet", got, body.closes.Load())
	}
	if replay.Finish(); body.closes.Load() != 1 {
		t.Errorf("%d closes, want 1", body.closes.Load())
	}
}

func TestALateReadOfTheFirstAttemptLosesNoByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		var replay Replay
		first := replay.Start(put(t.Context(), r), 100)
		go readAll(first)
		synctest.Wait()
		second, _ := replay.Next(t.Context())
		_, _ = io.WriteString(w, "late")
		_ = w.Close()
		if got := readAll(second); got != "late" {
			t.Errorf("sent %q, want late", got)
		}
	})
}

func TestABodyStillStreamsAfterItsAnswer(t *testing.T) {
	body := &source{Reader: strings.NewReader("duplex")}
	var replay Replay
	first := replay.Start(put(t.Context(), body), 100)
	if replay.Finish(); body.closes.Load() != 0 || readAll(first) != "duplex" || body.closes.Load() != 1 {
		t.Errorf("%d closes, want one, after the last read", body.closes.Load())
	}
}

func TestABrokenBodyIsNotReplayed(t *testing.T) {
	var replay Replay
	first := replay.Start(put(t.Context(), io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrClosedPipe))), 100)
	readAll(first)
	if _, err := replay.Next(t.Context()); replay.Possible() || !errors.Is(err, ErrGone) {
		t.Errorf("error %v, want ErrGone", err)
	}
}

func TestASharedReaderIsNotRewoundUnderARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		req, rewound := put(t.Context(), &source{Reader: r}), false
		req.GetBody = func() (io.ReadCloser, error) { rewound = true; return io.NopCloser(r), nil }
		var replay Replay
		first := replay.Start(req, 100)
		go readAll(first)
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := replay.Next(ctx); !errors.Is(err, context.DeadlineExceeded) || rewound {
			t.Errorf("error %v, rewound %v; want it to wait for the Read", err, rewound)
		}
		_ = w.Close()
	})
}

// A retry layer beneath a pool or a fallback calls GetBody for itself, and so does net/http.
func TestAReaderFetchedFurtherDownIsNotRewoundUnderARead(t *testing.T) {
	for earlier := range 2 {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			defer func() { _ = w.Close() }()
			req, rewinds := put(t.Context(), &source{Reader: r}), 0
			req.GetBody = func() (io.ReadCloser, error) { rewinds++; return io.NopCloser(r), nil }
			var outer Replay
			attempt := outer.Start(req, 100)
			for range earlier {
				attempt, _ = outer.Next(t.Context())
			}
			var inner Replay
			inner.Start(attempt, 100)
			retried, _ := inner.Next(t.Context())
			inner.Finish()
			go readAll(retried)
			synctest.Wait()

			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			for range 2 { // giving up the wait does not forget the reader
				if _, err := outer.Next(ctx); !errors.Is(err, context.DeadlineExceeded) || rewinds != earlier+1 {
					t.Errorf("error %v after %d rewinds; want it to wait for the Read", err, rewinds)
				}
			}
		})
	}
}

func TestBuffer(t *testing.T) {
	for limit, wantWhole := range map[int64]bool{5: true, 4: false} {
		body := &source{Reader: strings.NewReader("12345")}
		out, data, whole, err := Buffer(put(t.Context(), body), limit)
		if err != nil || whole != wantWhole || whole != (string(data) == "12345") || readAll(out) != "12345" || body.closes.Load() != 1 {
			t.Errorf("limit %d: data %q, whole %v, error %v, %d closes", limit, data, whole, err, body.closes.Load())
		}
	}
}

func TestBufferGivesUpWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _ := io.Pipe()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, _, _, err := Buffer(put(ctx, r), 100); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("error %v, want the deadline", err)
		}
	})
}
