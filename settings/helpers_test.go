package settings_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/settings"
	"github.com/steady/steady/transport"
)

const apiURL = "http://api.test/v1/items"

// app is a program that has loaded a file.
type app struct {
	*settings.Transport
	t    *testing.T
	file string
}

func write(t *testing.T, file, content string) {
	t.Helper()
	if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// defaultStack returns a file whose default stack has these lines.
func defaultStack(lines ...string) string {
	return "stacks:\n  default:\n    " + strings.Join(lines, "\n    ") + "\n"
}

func start(t *testing.T, base http.RoundTripper, content string) *app {
	t.Helper()
	return startWith(t, settings.Config{Stack: func(string) steady.Config { return steady.Config{Base: base} }}, content)
}

func startWith(t *testing.T, cfg settings.Config, content string) *app {
	t.Helper()
	a := &app{t: t, file: filepath.Join(t.TempDir(), "steady.yaml")}
	write(t, a.file, content)
	var err error
	if a.Transport, err = settings.Load(a.file, cfg); err != nil {
		t.Fatal(err)
	}
	return a
}

func (a *app) tryReload(content string) error {
	a.t.Helper()
	write(a.t, a.file, content)
	return a.Reload()
}

func (a *app) reload(content string) {
	a.t.Helper()
	if err := a.tryReload(content); err != nil {
		a.t.Fatal(err)
	}
}

func (a *app) get() kit.Result { return kit.Get(a.t.Context(), a, apiURL) }

// begin makes n calls, one after another, and returns once each has ended or is asleep. The function waits for
// their results.
func begin(n int, call func() kit.Result) func() []kit.Result {
	results := make([]kit.Result, n)
	var calls sync.WaitGroup
	for i := range results {
		calls.Go(func() { results[i] = call() })
		synctest.Wait()
	}
	return func() []kit.Result {
		calls.Wait()
		return results
	}
}

func (a *app) asTenant(tenant string) context.Context {
	return transport.WithTenant(a.t.Context(), tenant)
}

// state returns the first state of a layer.
func (a *app) state(layer string) transport.State {
	a.t.Helper()
	for _, s := range a.Snapshot() {
		if s.Layer == layer {
			return s
		}
	}
	a.t.Fatalf("no state of %s in %+v", layer, a.Snapshot())
	return transport.State{}
}

func always(step kit.Step) http.RoundTripper { return transport.RoundTripperFunc(step) }

var ok = kit.Answer(200, "ok")

// wantAllBy checks that every call succeeded, and how long the slowest took.
func wantAllBy(t *testing.T, results []kit.Result, want time.Duration) {
	t.Helper()
	var slowest time.Duration
	for _, r := range results {
		if slowest = max(slowest, r.Took); r.Err != nil || r.Status != 200 {
			t.Errorf("a call got %d, %v", r.Status, r.Err)
		}
	}
	if (slowest - want).Abs() > want/50+time.Microsecond {
		t.Errorf("the slowest call took %v, want %v", slowest, want)
	}
}
