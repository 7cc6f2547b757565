package settings_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/settings"
)

// BenchmarkHealthyCall shows what it costs to be ready for a reload, over a base that answers at once.
func BenchmarkHealthyCall(b *testing.B) {
	body := io.NopCloser(strings.NewReader(""))
	resp := &http.Response{StatusCode: http.StatusOK}
	cfg := steady.Config{Base: always(func(*http.Request) (*http.Response, error) {
		resp.Body = body
		return resp, nil
	})}
	file := filepath.Join(b.TempDir(), "steady.yaml")
	if err := os.WriteFile(file, []byte("stacks: {api: {routes: [api.test/]}}"), 0o600); err != nil {
		b.Fatal(err)
	}
	loaded, err := settings.Load(file, settings.Config{Stack: func(string) steady.Config { return cfg }})
	if err != nil {
		b.Fatal(err)
	}
	req := kit.Request(b.Context(), http.MethodGet, apiURL, nil)
	for name, rt := range map[string]http.RoundTripper{"code": steady.New(cfg), "file": loaded} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				resp, err := rt.RoundTrip(req)
				if err != nil {
					b.Fatal(err)
				}
				_ = resp.Body.Close()
			}
		})
	}
}
