package observe_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

func TestClassify(t *testing.T) {
	errorOf := func(url string) error {
		_, err := (&http.Client{Transport: new(http.Transport)}).Get(url)
		return err
	}
	hangUp := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	plain, untrusted := httptest.NewServer(hangUp), httptest.NewUnstartedServer(hangUp)
	defer plain.Close()
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()

	for _, c := range []struct {
		err  error
		want string
	}{
		{nil, ""},
		{fmt.Errorf("sdk: %w", &transport.Refusal{Err: context.DeadlineExceeded}), "refused"},
		{context.Canceled, "canceled"},
		{context.DeadlineExceeded, "timeout"},
		{&transport.TimeoutError{Limit: "attempt"}, "attempt_timeout"},
		{&net.OpError{Op: "dial", Err: &net.DNSError{IsTimeout: true}}, "dns"},
		{&net.OpError{Op: "dial", Err: errors.New("connection refused")}, "connect"},
		{&net.OpError{Op: "read", Err: errors.New("connection reset")}, "connection_lost"},
		{errorOf(plain.URL), "connection_lost"},
		{errorOf(untrusted.URL), "tls"},
		{errorOf(strings.Replace(plain.URL, "http", "gopher", 1)), "other"},
	} {
		if got := observe.Classify(c.err); got != c.want {
			t.Errorf("Classify(%v) = %q, want %q", c.err, got, c.want)
		}
	}
}
