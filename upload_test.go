package steady_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

var uploads = map[string]struct {
	retry   retry.Config
	prepare func(*http.Request)
}{
	"recorded":           {retry.Config{MaxAttempts: 1}, func(*http.Request) {}},
	"too long to record": {retry.Config{MaxAttempts: 1}, func(req *http.Request) { req.ContentLength = 1 << 30 }},
	"without retries":    {retry.Config{Disabled: true}, func(*http.Request) {}},
	"with GetBody": {retry.Config{MaxAttempts: 1}, func(req *http.Request) {
		req.GetBody = func() (io.ReadCloser, error) { return nil, errBoom }
	}},
}

func TestABrokenSourceOfAnUploadIsNotTheServersFailure(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	cut := fmt.Errorf("download: %w", io.EOF) // only a bare EOF ends a body
	for name, u := range uploads {
		stack := steady.New(steady.Config{Retry: u.retry, Breaker: breaker.Config{ConsecutiveFailures: 1, OpenFor: time.Hour}})
		req := kit.Request(t.Context(), "PUT", server.URL, io.MultiReader(strings.NewReader("start"), iotest.ErrReader(cut)))
		u.prepare(req)
		if r := kit.Do(stack, req); r.Err == nil {
			t.Errorf("%s: a broken upload passed", name)
		}
		if r := kit.Get(t.Context(), stack, server.URL); r.Err != nil {
			t.Errorf("%s: the next call: %v", name, r.Err)
		}
		stack.CloseIdleConnections()
	}
}

func TestAConnectionLostDuringAnUploadIsTheServersFailure(t *testing.T) {
	// net/http closes the body of a request whose connection died, which fails a Read that is waiting.
	hangUp := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		time.AfterFunc(time.Second, func() { _ = req.Body.Close() })
		_, _ = io.Copy(io.Discard, req.Body)
		return nil, io.EOF
	})
	for name, u := range uploads {
		synctest.Test(t, func(t *testing.T) {
			stack := steady.New(steady.Config{Base: hangUp, Retry: u.retry, Breaker: breaker.Config{ConsecutiveFailures: 1}})
			for _, want := range []error{io.EOF, breaker.ErrOpen} {
				source, _ := io.Pipe()
				req := kit.Request(t.Context(), "PUT", chatURL, source)
				u.prepare(req)
				if r := kit.Do(stack, req); !errors.Is(r.Err, want) {
					t.Errorf("%s: error %v, want %v", name, r.Err, want)
				}
			}
		})
	}
}

func TestAnUploadDoesNotTakeOnTheOutcomeOfItsSource(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer server.Close()
	for name, u := range uploads {
		for kind, download := range siblingErrors() {
			stack := steady.New(steady.Config{Retry: u.retry})
			req := kit.Request(t.Context(), "POST", server.URL, io.MultiReader(strings.NewReader("start"), iotest.ErrReader(download)))
			u.prepare(req)
			if r := kit.Do(stack, req); r.Outcome != (transport.Outcome{Attempts: 1, MayHaveRun: true}) || r.Err == nil {
				t.Errorf("%s, %s: got %+v, want one attempt in doubt", name, kind, r)
			}
			stack.CloseIdleConnections()
		}
	}
}
