package reads_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

func TestEachLayerRepeatsAMatchAndNothingElse(t *testing.T) {
	for path, want := range map[string]int{"/search": 2, "/charges": 1} {
		for name, cfg := range map[string]steady.Config{
			"retry": {},
			"hedge": {Retry: retry.Config{Disabled: true}, Hedge: &retry.HedgeConfig{Delay: time.Second}},
			"fallback": {Retry: retry.Config{Disabled: true}, PerCall: []transport.Middleware{
				fallback.New(fallback.Config{Targets: []fallback.Target{{}, {Scope: "second"}}}),
			}},
		} {
			synctest.Test(t, func(t *testing.T) {
				base := kit.Play(kit.After(2*time.Second, kit.Answer(502, "")), kit.Answer(200, ""))
				cfg.Base, cfg.Reads = base, []reads.Rule{reads.Prometheus, reads.Patterns("POST /search")}
				kit.Do(steady.New(cfg), kit.Request(t.Context(), http.MethodPost, "http://api.test"+path, strings.NewReader("q")))
				if base.Sent() != want {
					t.Errorf("%s, %s: sent %d times, want %d", name, path, base.Sent(), want)
				}
			})
		}
	}
}

func TestANilRuleIsNamed(t *testing.T) {
	err := steady.Config{Reads: []reads.Rule{reads.GraphQL, nil}}.Validate()
	if err == nil || !strings.Contains(err.Error(), "Reads[1] is nil") {
		t.Errorf("got %v", err)
	}
}
