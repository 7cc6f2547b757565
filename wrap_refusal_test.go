package steady_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

func TestACertificateThatTheClientRejectsIsNotRetried(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	mismatch := errors.New("the pin does not match")
	for name, c := range map[string]struct {
		peer, connection error
		calls, attempts  int
	}{
		"VerifyPeerCertificate":        {peer: mismatch, calls: 1, attempts: 1},
		"VerifyConnection":             {connection: mismatch, calls: 25, attempts: 1}, // enough to open a breaker
		"a check that lost its server": {connection: &net.OpError{Op: "read", Err: mismatch}, calls: 1, attempts: 2},
	} {
		t.Run(name, func(t *testing.T) {
			base := server.Client().Transport.(*http.Transport).Clone()
			if c.peer != nil {
				base.TLSClientConfig.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return c.peer }
			} else {
				base.TLSClientConfig.VerifyConnection = func(tls.ConnectionState) error { return c.connection }
			}
			stack := steady.New(steady.Config{Retry: retry.Config{MaxAttempts: 2, MinBackoff: time.Millisecond}})
			client := stack.WrapClient(&http.Client{Transport: base})
			for range c.calls {
				resp, err := client.Get(server.URL) //nolint:bodyclose // there is none
				if got := transport.OutcomeOf(resp, err).Attempts; !errors.Is(err, mismatch) || got != c.attempts {
					t.Fatalf("got %v after %d attempts, want the check's error after %d", err, got, c.attempts)
				}
			}
		})
	}
}

func TestClosingRequestCancelEndsTheRetries(t *testing.T) {
	for _, during := range []string{"the wait for headers", "the body", "a backoff"} {
		t.Run(during, func(t *testing.T) {
			cancel := make(chan struct{})
			var sent, backoffs atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch during {
				case "a backoff":
					w.WriteHeader(http.StatusBadGateway)
					return
				case "the body":
					w.Header().Set("ETag", `"1"`)
					_ = http.NewResponseController(w).Flush()
				case "the wait for headers":
					if backoffs.Load() == 0 {
						close(cancel)
					}
				}
				<-r.Context().Done()
			}))
			defer server.Close()
			client := steady.New(steady.Config{
				Retry: retry.Config{Backoff: func(_, _ time.Duration, _ int, _ *http.Response) time.Duration {
					if backoffs.Add(1) == 1 && during == "a backoff" {
						close(cancel)
					}
					return 0
				}},
				Base: transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
					sent.Add(1)
					return server.Client().Transport.RoundTrip(req)
				}),
			})

			req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
			req.Cancel = cancel //nolint:staticcheck // net/http still obeys it
			if resp, err := client.RoundTrip(req); err == nil {
				defer resp.Body.Close()
				if during == "the body" {
					close(cancel)
				}
				_, _ = io.Copy(io.Discard, resp.Body)
			}
			if sent.Load() != 1 || during != "a backoff" && backoffs.Load() != 0 {
				t.Errorf("%d requests and %d backoffs, want none after the cancellation", sent.Load(), backoffs.Load())
			}
		})
	}
}
