package fallback_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// drip is a body that gives a byte a second until its request is cancelled.
type drip struct {
	ctx  context.Context
	left int
}

func (d *drip) Read(p []byte) (int, error) {
	if d.left == 0 {
		return 0, io.EOF
	}
	select {
	case <-time.After(time.Second):
		d.left--
		return copy(p, "."), nil
	case <-d.ctx.Done():
		return 0, d.ctx.Err()
	}
}

func drips(status, seconds int) server {
	return func(req *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Body: io.NopCloser(&drip{req.Context(), seconds})}, nil
	}
}

// after answers late, whether or not the request has been cancelled.
func after(delay time.Duration, s server) server {
	return func(req *http.Request) (*http.Response, error) {
		connect(req)
		time.Sleep(delay)
		return s(req)
	}
}

func TestTime(t *testing.T) {
	const s = time.Second
	ok := answers(200, "")
	for name, tc := range map[string]struct {
		method            string
		a, b              server
		deadline, timeout time.Duration
		events            string
		took              time.Duration
	}{
		"a hang gets half":             {"GET", hangs, ok, 20 * s, 0, "a:timeout b:answered", 10 * s},
		"the last resort is reached":   {"GET", hangs, hangs, 40 * s, 0, "a:timeout b:timeout last-resort:answered", 39 * s},
		"a timeout replaces the half":  {"GET", hangs, ok, 20 * s, 15 * s, "a:timeout b:answered", 15 * s},
		"a timeout leaves a reserve":   {"GET", hangs, ok, 5 * s, time.Hour, "a:timeout b:answered", 4500 * time.Millisecond},
		"a timeout with no deadline":   {"GET", hangs, ok, 0, 3 * s, "a:timeout b:answered", 3 * s},
		"no limit with neither":        {"GET", after(time.Hour, ok), ok, 0, 0, "a:answered", time.Hour},
		"a body outlasts the share":    {"GET", drips(200, 18), ok, 20 * s, 0, "a:answered", 18 * s},
		"a body outlasts the timeout":  {"GET", drips(200, 600), ok, 0, s / 2, "a:answered", 600 * s},
		"a slow error body is cut":     {"GET", drips(500, 600), ok, s, 0, "a:failed b:answered", s / 2},
		"an answer after the cut":      {"GET", after(11*s, ok), ok, 20 * s, 0, "a:timeout b:answered", 11 * s},
		"a slow write is not cut":      {"POST", after(15*s, drips(200, 1)), ok, 20 * s, 0, "a:answered", 16 * s},
		"a hung write goes nowhere":    {"POST", hangs, ok, 20 * s, 0, "a:in_doubt", 20 * s},
		"an unconnected write is cut":  {"POST", hangsInDial, ok, 20 * s, 0, "a:timeout b:answered", 10 * s},
		"no backoff outwaits the turn": {"POST", answers(429, "", "Retry-After", "12"), ok, 20 * s, 0, "a:throttled b:answered", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				if tc.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, tc.deadline)
					defer cancel()
				}
				cfg := aThenB()
				cfg.Targets[0].Timeout, cfg.LastResort = tc.timeout, sorry
				var base http.RoundTripper = hosts{"a": tc.a, "b": tc.b}
				if tc.method == http.MethodPost {
					base = retry.New(retry.Config{}).Wrap(base)
				}
				began := time.Now()
				got := call(ctx, t, fallback.New(cfg).Wrap(base), tc.method, nil)
				if took := time.Since(began); got.events != tc.events || took != tc.took || (got.err != nil) != (tc.events == "a:in_doubt") {
					t.Errorf("after %v: %+v; want %s after %v", took, got, tc.events, tc.took)
				}
			})
		})
	}
}

func TestLastTargetHasAllThatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		got := call(ctx, t, fallback.New(aThenB()).Wrap(hosts{"a": answers(500, "a"), "b": hangs}), "GET", nil)
		if ctx.Err() == nil || got.body != "a" {
			t.Errorf("%+v", got)
		}
	})
}

func TestCutIsATimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := fallback.New(fallback.Config{Targets: []fallback.Target{{Timeout: time.Second}}}).Wrap(hosts{"a": hangs})
		var timeout *transport.TimeoutError
		if got := call(t.Context(), t, rt, "GET", nil); !errors.As(got.err, &timeout) || timeout.Limit != "target" {
			t.Errorf("%+v", got)
		}
	})
}

func TestTargetsShareOneAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		busy := answers(429, "", "Retry-After", "6")
		rt := fallback.New(aThenB()).Wrap(retry.New(retry.Config{}).Wrap(hosts{"a": busy, "b": busy}))
		if got := call(transport.WithMaxWait(t.Context(), 10*time.Second), t, rt, "GET", nil); got.outcome.Attempts != 3 {
			t.Errorf("there is time for one backoff in all: %+v", got)
		}
	})
}
