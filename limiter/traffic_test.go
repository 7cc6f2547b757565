package limiter_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/transport"
)

// answersAtOnce allocates nothing. Its answer is shared, so it has no body to wrap.
var answersAtOnce = func() http.RoundTripper {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
	return transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return resp, nil })
}()

var apiURL = &url.URL{Scheme: "http", Host: "api.test", Path: "/"}

// apiRequest takes the names and values of headers.
func apiRequest(ctx context.Context, header ...string) *http.Request {
	req := (&http.Request{Method: http.MethodGet, URL: apiURL}).WithContext(ctx)
	if len(header) > 0 {
		req.Header = http.Header{}
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

func tenantRequest(ctx context.Context, tenant string) *http.Request {
	return apiRequest(transport.WithTenant(ctx, tenant))
}

func costHeader(req *http.Request) float64 {
	if cost, err := strconv.ParseFloat(req.Header.Get("Cost"), 64); err == nil {
		return cost
	}
	return 1
}

// flight is a call in a goroutine of its own.
type flight struct {
	resp  *http.Response
	err   error
	took  time.Duration
	ended atomic.Bool
	done  chan struct{}
}

// takeOff returns once the call has ended or is waiting, so calls queue in the order of take-off.
func takeOff(rt http.RoundTripper, req *http.Request) *flight {
	f := &flight{done: make(chan struct{})}
	go func() {
		defer close(f.done)
		began := time.Now()
		f.resp, f.err = rt.RoundTrip(req)
		f.took = time.Since(began)
		f.ended.Store(true)
	}()
	synctest.Wait()
	return f
}

func takeOffMany(n int, rt http.RoundTripper, req *http.Request) []*flight {
	flights := make([]*flight, n)
	for i := range flights {
		flights[i] = takeOff(rt, req)
	}
	return flights
}

func (f *flight) expect(t *testing.T, err error, took time.Duration) *flight {
	t.Helper()
	<-f.done
	if !errors.Is(f.err, err) || (f.took-took).Abs() > time.Microsecond {
		t.Errorf("got %v after %v, want %v after %v", f.err, f.took, err, took)
	}
	return f
}

func (f *flight) expectRetryAfter(t *testing.T, want time.Duration) {
	t.Helper()
	var refusal *transport.Refusal
	if !errors.As(f.err, &refusal) || (refusal.RetryAfter-want).Abs() > time.Microsecond {
		t.Errorf("got %v, want a refusal for %v", f.err, want)
	}
}
