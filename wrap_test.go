package steady_test

import (
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
)

func TestWrapClientKeepsTheClientsSettings(t *testing.T) {
	var seen atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1) == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		http.Redirect(w, r, "/elsewhere", http.StatusFound)
	}))
	defer server.Close()
	own := server.Client()
	own.Timeout, own.CheckRedirect = time.Minute, func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	base := own.Transport

	client := steady.New(steady.Config{Retry: retry.Config{MinBackoff: time.Millisecond}}).WrapClient(own)
	resp, err := client.Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusFound || client.Timeout != time.Minute || own.Transport != base {
		t.Errorf("status %d, timeout %v, the caller's client changed: %v", resp.StatusCode, client.Timeout, own.Transport != base)
	}
}

func TestWrapClientKeepsAPinnedCertificate(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	own := server.Client()
	own.Transport.(*http.Transport).TLSClientConfig.VerifyConnection = func(tls.ConnectionState) error { return errBoom }
	client := steady.New(steady.Config{Retry: retry.Config{MinBackoff: time.Millisecond}}).WrapClient(own)
	if r := kit.Get(t.Context(), client.Transport, server.URL); !errors.Is(r.Err, errBoom) {
		t.Errorf("got %+v, want the pin's error", r)
	}
}

func TestWrappedTransportsShareOneRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{Limiter: &limiter.Config{Rate: 1, Burst: 1}})
		a, b := stack.Wrap(kit.Play(kit.Answer(200, "a"))), stack.Wrap(kit.Play(kit.Answer(200, "b")))
		kit.Get(t.Context(), a, chatURL).Want(t, 200, "a")
		r := kit.Get(t.Context(), b, chatURL)
		if r.Want(t, 200, "b"); r.Took < time.Second {
			t.Errorf("the second transport waited %v, want a second", r.Took)
		}
	})
}

func TestAStackIsNotWrappedAroundItself(t *testing.T) {
	stack := steady.New(steady.Config{})
	once := stack.WrapClient(nil)
	if stack.WrapClient(once).Transport != once.Transport || stack.Wrap(stack) != http.RoundTripper(stack) {
		t.Error("a call would pass each limit twice")
	}
}
