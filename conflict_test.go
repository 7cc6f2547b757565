package steady_test

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

func TestAConflictWithTheCallsOwnAttempt(t *testing.T) {
	lost, conflict, key := kit.Lost(io.EOF), kit.Answer(409, "stale"), []string{"Idempotency-Key", "k"}
	for name, c := range map[string]struct {
		method string
		header []string
		steps  []kit.Step
		status int // 0 for ErrOwnConflict
	}{
		"409 after a lost reply":  {"PUT", nil, []kit.Step{lost, conflict}, 0},
		"412 after a 504":         {"PUT", nil, []kit.Step{kit.Answer(504, ""), kit.Answer(412, "")}, 0},
		"with a 429 between":      {"DELETE", nil, []kit.Step{lost, kit.Answer(429, ""), conflict}, 0},
		"a keyed PATCH":           {"PATCH", key, []kit.Step{lost, conflict}, 0},
		"a keyed POST's 412":      {"POST", key, []kit.Step{lost, kit.Answer(412, "")}, 0},
		"a keyed PUT that clears": {"PUT", key, []kit.Step{lost, conflict, healthy}, 200},
		"a keyed POST's 409":      {"POST", key, []kit.Step{lost, conflict}, 409},
		"a replayed conflict":     {"PUT", key, []kit.Step{lost, kit.Answer(412, "", "Idempotent-Replayed", "true")}, 412},
		"a first attempt's":       {"PUT", nil, []kit.Step{conflict}, 409},
		"a keyed first attempt's": {"PUT", key, []kit.Step{conflict}, 409},
		"after a refusal":         {"PUT", nil, []kit.Step{kit.Answer(429, ""), conflict}, 409},
		"a read's":                {"GET", nil, []kit.Step{lost, conflict}, 409},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := kit.Do(steady.New(steady.Config{Base: kit.Play(c.steps...)}), newOrder(t.Context(), c.method, c.header...))
			if r.Status != c.status || c.status == 0 && (!errors.Is(r.Err, retry.ErrOwnConflict) || !r.MayHaveRun) {
				t.Errorf("%s: got %+v, want status %d", name, r, c.status)
			}
		})
	}
}

func TestAConflictWithADuplicateThatMayHaveRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := steady.New(steady.Config{
			Base: kit.Play(kit.Lost(io.EOF), kit.Answer(412, "")), Retry: retry.Config{MaxAttempts: 1},
			PerCall: []transport.Middleware{idem.NewDedupe(idem.DedupeConfig{})},
		})
		ctx := idem.WithOperation(t.Context(), "order-1")
		kit.Do(stack, newOrder(ctx, "PUT"))
		if r := kit.Do(stack, newOrder(ctx, "PUT")); !errors.Is(r.Err, retry.ErrOwnConflict) || !r.MayHaveRun {
			t.Errorf("got %+v", r)
		}
	})
}

// A server that has lost its leadership redirects the retry, and the new leader has the first attempt's write.
func TestAConflictAfterARedirectedRetry(t *testing.T) {
	moved, conflict := kit.Answer(307, "", "Location", "/leader"), kit.Answer(412, "")
	for want, steps := range map[error][]kit.Step{retry.ErrOwnConflict: {kit.Lost(io.EOF), moved, conflict}, nil: {moved, conflict}} {
		synctest.Test(t, func(t *testing.T) {
			client := &http.Client{Transport: steady.New(steady.Config{Base: kit.Play(steps...)})}
			if r := kit.Do(transport.RoundTripperFunc(client.Do), newOrder(t.Context(), "PUT")); !errors.Is(r.Err, want) || r.MayHaveRun != (want != nil) {
				t.Errorf("got %+v, want the error %v", r, want)
			}
		})
	}
}

func TestAConflictBetweenTheCopiesOfAHedgedWrite(t *testing.T) {
	conflict := kit.Answer(412, "")
	for name, c := range map[string]struct {
		first  kit.Step
		status int
		err    error
	}{
		"the first succeeds":        {healthy, 200, nil},
		"the first loses its reply": {kit.Lost(io.EOF), 0, retry.ErrOwnConflict},
		"the first gets a 504":      {kit.Answer(504, ""), 504, nil},
		"both conflict":             {conflict, 412, nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			hedged := steady.Chain(kit.Play(kit.After(time.Minute, c.first), conflict), retry.NewHedge(retry.HedgeConfig{Delay: time.Second}))
			r := kit.Do(hedged, newOrder(transport.WithRepeatable(t.Context(), transport.RepeatAnywhere), "PUT"))
			if r.Status != c.status || !errors.Is(r.Err, c.err) || r.MayHaveRun != (c.status != 412) {
				t.Errorf("%s: got %+v", name, r)
			}
		})
	}
}

// The loop is client-go's RetryOnConflict: read, change, write, and begin again on a conflict.
func TestAReadModifyWriteLoopAppliesItsChangeOnce(t *testing.T) {
	for name, wrap := range map[string]func(http.RoundTripper) http.RoundTripper{
		"plain":  func(base http.RoundTripper) http.RoundTripper { return base },
		"steady": func(base http.RoundTripper) http.RoundTripper { return steady.New(steady.Config{Base: base}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			stored := "0"
			rt := wrap(kit.Play(func(req *http.Request) (*http.Response, error) {
				switch {
				case req.Method == http.MethodGet:
				case req.Header.Get("If-Match") != stored:
					return kit.Answer(409, "")(req)
				case stored == "0":
					stored += "+1"
					return kit.Lost(io.EOF)(req)
				default:
					stored += "+1"
				}
				return kit.Answer(200, stored)(req)
			}))
			r := kit.Result{Status: 409}
			for r.Status == 409 {
				r = kit.Do(rt, newOrder(t.Context(), "PUT", "If-Match", kit.Get(t.Context(), rt, ordersURL).Body))
			}
			if stored != "0+1" || !errors.Is(r.Err, io.EOF) {
				t.Errorf("%s: stored %s, with error %v", name, stored, r.Err)
			}
		})
	}
}
