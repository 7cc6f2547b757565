package observe_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

const itemsURL = "https://api.test/hunter2?key=hunter2"

func observedStack(base http.RoundTripper, observers ...transport.Observer) *steady.Stack {
	return steady.New(steady.Config{Base: base, Observers: observers})
}

// fieldOfEachLine takes the log, and returns one field of each of its lines.
func fieldOfEachLine(t *testing.T, log *testLog, name string) (values []string) {
	t.Helper()
	for text := range strings.Lines(log.String()) {
		var line map[string]any
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatal(err)
		}
		value, _ := line[name].(string)
		values = append(values, value)
	}
	log.Reset()
	return values
}

func TestOnlySlowCallsAreLogged(t *testing.T) {
	withEachLogger(t, slog.LevelInfo, func(t *testing.T, log *testLog) {
		base := kit.Play(kit.Answer(500, ""), kit.Answer(200, ""), kit.After(3*time.Second, kit.Answer(200, "", "X-Request-Id", "req_1")))
		stack := observedStack(base, observe.NewSlowCalls(observe.SlowConfig{Threshold: 2 * time.Second, Log: log.observer()}))
		if kit.Get(t.Context(), stack, itemsURL); log.Len() > 0 {
			t.Fatalf("a quick call with a retry logged %s", log)
		}
		kit.Get(t.Context(), stack, itemsURL)
		text := log.String()
		want := logLine{Level: "warn", Msg: "steady: slow call", Host: "api.test", Reason: "attempt", Status: 200}
		if lines := log.take(t); len(lines) != 1 || lines[0] != want || strings.Contains(text, "hunter2") ||
			!strings.Contains(text, `"timeline":"3s attempt (first) 200 host=api.test request_id=req_1"`) {
			t.Errorf("logged %s", text)
		}
		for range 100 {
			go kit.Get(t.Context(), stack, itemsURL)
		}
		time.Sleep(4 * time.Second)
		synctest.Wait()
		if lines := log.take(t); len(lines) != 2 {
			t.Errorf("100 more slow calls logged %d lines, want the 2 that are left of the period's limit", len(lines))
		}
	})
}

func TestACallIsJudgedOnceWhenItsBodyEnds(t *testing.T) {
	for name, end := range map[string]func(*http.Response, context.CancelFunc){
		"closed":               func(resp *http.Response, _ context.CancelFunc) { _ = resp.Body.Close() },
		"cancelled, left open": func(_ *http.Response, cancel context.CancelFunc) { cancel() },
		"cancelled and closed": func(resp *http.Response, cancel context.CancelFunc) { cancel(); _ = resp.Body.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				slow := observe.NewSlowCalls(observe.SlowConfig{})
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				nested := observedStack(observedStack(kit.Play(kit.Answer(200, "a stream")), slow), slow)
				resp, _ := nested.RoundTrip(kit.Request(ctx, "GET", itemsURL, nil))
				time.Sleep(5 * time.Second)
				end(resp, cancel)
				synctest.Wait()
				if got := slow.Recent(); len(got) != 1 || got[0].Duration != 5*time.Second || got[0].Parts[len(got[0].Parts)-1].Kind != "body" {
					t.Errorf("kept %v", got)
				}
			})
		})
	}
}

func TestAnInnerStackSeesOnlyItsOwnCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner, outer := observe.NewSlowCalls(observe.SlowConfig{}), observe.NewSlowCalls(observe.SlowConfig{})
		// The wait is stated, since a random one may be too short to be a part.
		base := kit.Play(kit.After(2*time.Second, kit.Answer(500, "", "Retry-After", "1")), kit.After(2*time.Second, kit.Answer(200, "")))
		kit.Get(t.Context(), observedStack(steady.Chain(base, observe.New(inner)), outer), itemsURL)
		in, out := inner.Recent(), outer.Recent()
		if len(in) != 2 || len(in[0].Parts) != 1 || len(in[1].Parts) != 1 || len(out) != 1 || len(out[0].Parts) != 3 || in[0].ID != out[0].ID {
			t.Errorf("the inner stack kept %v\nand the outer %v", in, out)
		}
	})
}

func TestRefusalsDoNotPushOutSlowCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := observe.NewSlowCalls(observe.SlowConfig{Keep: 2})
		stack := steady.New(steady.Config{
			Base: kit.Play(kit.After(time.Second, kit.Answer(200, ""))), Observers: []transport.Observer{slow},
			Limiter: &limiter.Config{Rate: 0.001, Burst: 3, MaxWait: transport.NoWait},
		})
		for i := range 100 {
			kit.Get(transport.WithTenant(t.Context(), fmt.Sprint(i)), stack, itemsURL)
			time.Sleep(time.Millisecond)
		}
		var got []string
		for _, call := range slow.Recent() {
			got = append(got, call.Tenant+call.Error)
		}
		if want := []string{"99refused", "98refused", "2", "1"}; !slices.Equal(got, want) {
			t.Errorf("kept %q, want %q", got, want)
		}
	})
}

func TestTheLinesOfACallShareAnID(t *testing.T) {
	withEachLogger(t, slog.LevelDebug, func(t *testing.T, log *testLog) {
		base := kit.Play(kit.Answer(500, ""), kit.Answer(302, "", "Location", "/next"), kit.Answer(200, ""))
		client := &http.Client{Transport: observedStack(base, log.observer())}
		call := func(ctx context.Context) *http.Response {
			resp, _ := client.Do(kit.Request(ctx, "GET", itemsURL, nil))
			_ = resp.Body.Close()
			return resp
		}
		resp := call(t.Context())
		first := fieldOfEachLine(t, log, "call_id")
		if len(first) != 3 || len(first[0]) != 16 || first[1] != first[0] || first[2] != first[0] {
			t.Errorf("a retry and a redirect logged the ids %q", first)
		}
		call(resp.Request.Context())
		if next := fieldOfEachLine(t, log, "call_id"); len(next) != 1 || next[0] == first[0] {
			t.Errorf("a new call with the old one's context logged %q", next)
		}

		ctx, timeline := observe.TrackTimeline(t.Context())
		call(ctx)
		call(ctx)
		if got, id := fieldOfEachLine(t, log, "call_id"), timeline().ID; !slices.Equal(got, []string{id, id}) {
			t.Errorf("the calls of timeline %s logged %q", id, got)
		}
	})
}

func TestTimelinesAreSafeToReadWhileCallsRun(t *testing.T) {
	slow := observe.NewSlowCalls(observe.SlowConfig{Threshold: time.Nanosecond})
	stack := observedStack(kit.Play(kit.Answer(200, "ok")), slow)
	ctx, timeline := observe.TrackTimeline(t.Context())
	var calls sync.WaitGroup
	for range 50 {
		calls.Go(func() {
			kit.Get(ctx, stack, itemsURL)
			for _, got := range append(slow.Recent(), timeline()) {
				sum := time.Duration(0)
				for _, p := range got.Parts {
					sum += p.Duration
				}
				if sum != got.Duration {
					t.Errorf("the parts add up to %v in\n%v", sum, got)
				}
			}
		})
	}
	calls.Wait()
}

func TestRecordingKeepsTheRulesOfALayer(t *testing.T) {
	steadytest.TestLayer(t, func() transport.Middleware {
		slow := observe.NewSlowCalls(observe.SlowConfig{Threshold: time.Nanosecond})
		return transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper { return observedStack(next, slow) })
	})
}

func TestSlowConfigNamesEveryBadField(t *testing.T) {
	err := observe.SlowConfig{Threshold: -1, Keep: -1}.Validate()
	if err == nil || !strings.Contains(err.Error(), "Threshold") || !strings.Contains(err.Error(), "Keep") {
		t.Errorf("got %v", err)
	}
}
