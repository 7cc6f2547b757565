package observe_test

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"go.uber.org/zap"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

// healthyCall returns a function that sends one call through the layer, to a base that allocates nothing.
func healthyCall(observers ...transport.Observer) func() {
	resp, req := &http.Response{StatusCode: http.StatusOK}, httptest.NewRequest(http.MethodGet, "https://api.test/", nil)
	stack := observe.New(observers...).Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return resp, nil }))
	return func() { _, _ = stack.RoundTrip(req) }
}

func everyObserver() []transport.Observer {
	return []transport.Observer{new(observe.Counters), observe.Zap(zap.NewNop()), observe.Slog(slog.New(slog.NewTextHandler(io.Discard, nil)))}
}

func TestAllocationsOfAHealthyCall(t *testing.T) {
	kit.SkipUnderRace(t)
	if got := testing.AllocsPerRun(100, healthyCall()); got != 0 {
		t.Errorf("with no observer: %v, want 0", got)
	}
	if got := testing.AllocsPerRun(100, healthyCall(everyObserver()...)); got != 1 {
		t.Errorf("with counters and both loggers: %v, want 1", got)
	}
}

func BenchmarkHealthyCall(b *testing.B) {
	for name, call := range map[string]func(){"none": healthyCall(), "counters": healthyCall(new(observe.Counters)), "all": healthyCall(everyObserver()...)} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				call()
			}
		})
	}
}

func TestTheRootPackageCompilesNoSubPackageDependency(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "..").Output()
	if err != nil || !strings.Contains(string(deps), "steady/observe\n") {
		t.Fatalf("go list: %v\n%s", err, deps)
	}
	for _, heavy := range []string{"go.opentelemetry.io", "html/template"} {
		if strings.Contains(string(deps), heavy) {
			t.Errorf("the root package imports %s", heavy)
		}
	}
}

// stackCall returns a function that sends one healthy call through the default stack.
func stackCall(withTimeline bool, observers ...transport.Observer) func() {
	resp, req := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, httptest.NewRequest(http.MethodGet, "https://api.test/", nil)
	stack := observedStack(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) { return resp, nil }), observers...)
	return func() {
		if !withTimeline {
			_, _ = stack.RoundTrip(req)
			return
		}
		ctx, timeline := observe.TrackTimeline(req.Context())
		_, _ = stack.RoundTrip(req.WithContext(ctx))
		timeline()
	}
}

// The cases are in this order because the first timeline in a process makes later calls look for one.
func BenchmarkTimeline(b *testing.B) {
	for _, c := range []struct {
		name string
		call func()
	}{
		{"never used", stackCall(false)},
		{"TrackTimeline", stackCall(true)},
		{"SlowCalls", stackCall(false, observe.NewSlowCalls(observe.SlowConfig{}))},
		{"used by other calls", stackCall(false)},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.call()
			}
		})
	}
}
