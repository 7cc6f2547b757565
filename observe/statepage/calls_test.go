package statepage_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/observe/statepage"
	"github.com/steady/steady/transport"
)

func TestThePageListsSlowAndRefusedCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := observe.NewSlowCalls(observe.SlowConfig{})
		stack := steady.New(steady.Config{
			Base:    kit.Play(kit.Answer(200, ""), kit.After(2*time.Second, kit.Answer(200, "", "X-Request-Id", "<script>"))),
			Limiter: &limiter.Config{Rate: 0.001, Burst: 2, MaxWait: transport.NoWait}, Observers: []transport.Observer{slow},
		})
		for _, tenant := range []string{"quick", "<slow>", "late"} {
			kit.Get(transport.WithTenant(t.Context(), tenant), stack, "https://api.test/hunter2?key=hunter2")
		}
		fetch := func(query string) string {
			w := httptest.NewRecorder()
			statepage.HandlerWithCalls(slow, stack).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?"+query, nil))
			return w.Body.String()
		}

		html := fetch("")
		for text, wanted := range map[string]bool{
			"for &lt;slow&gt;: 200 after 2s": true, "request_id=&lt;script&gt;": true, "for late: refused": true, "</html>": true,
			"quick": false, "<script>": false, "hunter2": false,
		} {
			if strings.Contains(html, text) != wanted {
				t.Errorf("has %q: want %v, in\n%s", text, wanted, html)
			}
		}
		for query, want := range map[string]string{"": "late<slow>", "q=slow": "<slow>", "layer=limiter": "late", "limit=1": "late", "q=nobody": ""} {
			var page struct{ Calls []observe.Timeline }
			if err := json.Unmarshal([]byte(fetch("format=json&"+query)), &page); err != nil || page.Calls == nil {
				t.Fatalf("%s: calls %v, error %v", query, page.Calls, err)
			}
			got := ""
			for _, call := range page.Calls {
				got += call.Tenant
			}
			if got != want {
				t.Errorf("%q lists %q, want %q", query, got, want)
			}
		}
	})
}
