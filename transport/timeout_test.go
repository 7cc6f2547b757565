package transport_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

const url = "http://provider.test/"

// drip is a body that gives one byte after each of its gaps, and dies with its context as net/http's do.
type drip struct {
	ctx  context.Context
	gaps []time.Duration
}

func (d *drip) Read(p []byte) (int, error) {
	if len(d.gaps) == 0 {
		return 0, io.EOF
	}
	select {
	case <-time.After(d.gaps[0]):
		d.gaps = d.gaps[1:]
		return copy(p, "x"), nil
	case <-d.ctx.Done():
		return 0, d.ctx.Err()
	}
}

func dripping(contentType string, gaps ...time.Duration) kit.Step {
	return func(req *http.Request) (*http.Response, error) {
		resp, _ := kit.Answer(200, "", "Content-Type", contentType)(req)
		resp.Body = io.NopCloser(&drip{req.Context(), gaps})
		return resp, nil
	}
}

func TestTimeouts(t *testing.T) {
	const s, json, events = time.Second, "application/json", "text/event-stream; charset=utf-8"
	type limits = transport.TimeoutConfig
	for name, c := range map[string]struct {
		cfg   limits
		step  kit.Step
		cutBy string
		took  time.Duration
	}{
		"none":                            {limits{}, kit.After(time.Hour, dripping(json, time.Hour)), "", 2 * time.Hour},
		"attempt, slow headers":           {limits{Attempt: 3 * s}, kit.After(4*s, dripping(json)), "attempt", 3 * s},
		"attempt, slow body":              {limits{Attempt: 3 * s}, dripping(json, 9*s), "", 9 * s},
		"idle, slow headers":              {limits{Idle: 3 * s}, kit.After(9*s, dripping(json)), "", 9 * s},
		"idle, a long healthy body":       {limits{Idle: 3 * s}, dripping(json, 2*s, 2*s, 2*s), "", 6 * s},
		"idle, a silence":                 {limits{Idle: 3 * s}, dripping(json, 2*s, 4*s), "idle", 5 * s},
		"total, slow headers":             {limits{Total: 3 * s}, kit.After(4*s, dripping(json)), "total", 3 * s},
		"total, a long body":              {limits{Total: 3 * s}, dripping(json, 2*s, 2*s), "total", 3 * s},
		"total, a long healthy stream":    {limits{Total: 3 * s}, dripping(events, 2*s, 2*s, 2*s), "", 6 * s},
		"total, a silent stream":          {limits{Total: 3 * s}, dripping(events, 2*s, 9*s), "total", 5 * s},
		"total and idle, a silent stream": {limits{Total: 3 * s, Idle: s}, dripping(events, 9*s), "idle", s},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := kit.Get(t.Context(), transport.NewTimeout(c.cfg).Wrap(kit.Play(c.step)), url)
				cut := new(transport.TimeoutError)
				if timedOut := errors.As(r.Err, &cut); timedOut != (r.Err != nil) || cut.Limit != c.cutBy || r.Took != c.took {
					t.Errorf("error %v after %v; want limit %q after %v", r.Err, r.Took, c.cutBy, c.took)
				}
			})
		})
	}
}

func TestIdleDoesNotRunBetweenReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := transport.NewTimeout(transport.TimeoutConfig{Idle: time.Second}).Wrap(kit.Play(dripping("", 1, 1)))
		resp, _ := rt.RoundTrip(kit.Request(t.Context(), "GET", url, nil))
		for range 2 {
			time.Sleep(time.Minute)
			if _, err := resp.Body.Read(make([]byte, 1)); err != nil {
				t.Fatalf("a slow reader was cut: %v", err)
			}
		}
		if _ = resp.Body.Close(); resp.Request.Context().Err() == nil {
			t.Error("the context outlived the body")
		}
	})
}

func TestTotalShowsAsADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for caller, want := range map[time.Duration]time.Duration{time.Hour: time.Minute, time.Second: time.Second} {
			ctx, cancel := context.WithTimeout(t.Context(), caller)
			kit.Get(ctx, transport.NewTimeout(transport.TimeoutConfig{Total: time.Minute}).Wrap(kit.Play(func(req *http.Request) (*http.Response, error) {
				if deadline, _ := req.Context().Deadline(); time.Until(deadline) != want {
					t.Errorf("the deadline is in %v, want %v", time.Until(deadline), want)
				}
				return nil, io.EOF
			})), url)
			cancel()
		}
	})
}

func TestATimeoutIsANetErrorOverBothProtocols(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		server.EnableHTTP2 = http2
		server.StartTLS()
		client := &http.Client{Transport: transport.NewTimeout(transport.TimeoutConfig{Attempt: 100 * time.Millisecond}).Wrap(server.Client().Transport)}
		_, err := client.Get(server.URL)
		var timeout net.Error
		if !errors.As(err, &timeout) || !timeout.Timeout() || !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "attempt timeout of 100ms") {
			t.Errorf("HTTP/2 %v: error %v, want the attempt's timeout", http2, err)
		}
		server.Close()
	}
}

func TestTimeoutConfigNamesEveryBadField(t *testing.T) {
	err := transport.TimeoutConfig{Attempt: -1, Idle: -2, Total: -3}.Validate()
	for _, want := range []string{"Attempt is -1ns", "Idle is -2ns", "Total is -3ns"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from: %v", want, err)
		}
	}
}

func TestALateAnswerWithNoBodyIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		double := transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
			time.Sleep(2 * time.Second)
			return &http.Response{StatusCode: http.StatusNoContent}, nil // http.Client accepts a nil Body
		})
		rt := transport.NewTimeout(transport.TimeoutConfig{Attempt: time.Second}).Wrap(double)
		if r := kit.Get(t.Context(), rt, url); !errors.Is(r.Err, context.DeadlineExceeded) {
			t.Errorf("error %v, want the timeout", r.Err)
		}
	})
}
