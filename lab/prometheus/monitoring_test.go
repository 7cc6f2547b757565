package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/steady/steady/transport"
)

const monitoring = "../../monitoring/"

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("STEADY_REQUIRE_PROMTOOL") != "1" {
		t.Skip("promtool is not on the PATH: install Debian's prometheus package to run this")
	}
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

type troubled struct{}

func (troubled) Snapshot() []transport.State {
	return []transport.State{
		{Layer: "breaker", Host: "api.test", Breaker: "open", RetryAfter: time.Second},
		{Layer: "adaptive", Host: "api.test", Rate: 40, Queued: 90, MaxQueue: 100, InFlight: 3},
	}
}

// scrapeOfTrouble is what the real exporter serves after everything has gone wrong.
func scrapeOfTrouble(t *testing.T) string {
	t.Helper()
	observer, metrics, err := newObserver()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := observer.Watch(troubled{}); err != nil {
		t.Fatal(err)
	}
	for _, e := range []transport.Event{
		{Kind: transport.EventCall, Status: 200},
		{Kind: transport.EventCall, Status: 503},
		{Kind: transport.EventCall, Err: &transport.Refusal{}},
		{Kind: transport.EventRetry, Status: 503},
		{Kind: transport.EventGiveUp, Reason: "budget"},
		{Kind: transport.EventHedge},
		{Kind: transport.EventQueued, Layer: "adaptive", Duration: time.Minute},
		{Kind: transport.EventRefusal, Layer: "breaker"},
		{Kind: transport.EventBreaker, Reason: "open"},
		{Kind: transport.EventPause},
		{Kind: transport.EventFallback, Key: "small", Reason: "answered"},
		{Kind: transport.EventReplay},
		{Kind: transport.EventStoreDown, Layer: "dedupe"},
	} {
		e.Method, e.Host = http.MethodPost, "api.test"
		for range 10 {
			observer.Observe(t.Context(), e)
		}
	}
	w := httptest.NewRecorder()
	metrics.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

// expectData has promtool evaluate each query, and the alert rules, over 20 minutes in which every
// minute is like the scrape. It fails for a query with no result.
func expectData(t *testing.T, scrape string, queries []string) {
	t.Helper()
	if len(queries) == 0 {
		t.Fatal("found no queries")
	}
	rules, err := filepath.Abs(monitoring + "alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	var file strings.Builder
	fmt.Fprintf(&file, "rule_files: [%q]\ntests:\n- interval: 1m\n  input_series:\n", rules)
	isGauge := false
	for line := range strings.Lines(scrape) {
		if strings.HasPrefix(line, "#") {
			isGauge = strings.HasSuffix(line, " gauge\n")
			continue
		}
		series, value, _ := strings.Cut(strings.TrimSpace(line), "} ")
		if !isGauge {
			value = "0+" + value
		}
		fmt.Fprintf(&file, "  - {series: %q, values: %sx20}\n", series+`,job="shop"}`, value)
	}
	file.WriteString("  promql_expr_test:\n")
	for _, query := range queries {
		fmt.Fprintf(&file, "  - {expr: %q, eval_time: 20m, exp_samples: [{labels: '{}', value: 1}]}\n", "group(("+query+") >= 0)")
	}
	path := filepath.Join(t.TempDir(), "test.yml")
	if err := os.WriteFile(path, []byte(file.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	promtool(t, "", "test", "rules", path)
}

// submatches lists the first group of each match.
func submatches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestTheMetricsFollowPrometheusConventions(t *testing.T) {
	promtool(t, scrapeOfTrouble(t), "check", "metrics")
}

func TestAlertRules(t *testing.T) {
	promtool(t, "", "check", "rules", monitoring+"alerts.yml")
	promtool(t, "", "test", "rules", monitoring+"alerts_test.yml")
}

func TestEveryAlertFiresOnExportedMetrics(t *testing.T) {
	var queries []string
	for _, name := range submatches(`- alert: (\w+)`, read(t, monitoring+"alerts.yml")) {
		queries = append(queries, fmt.Sprintf(`ALERTS{alertname=%q, alertstate="firing"}`, name))
	}
	expectData(t, scrapeOfTrouble(t), queries)
}

func TestEveryDashboardQueryFindsExportedMetrics(t *testing.T) {
	text := read(t, monitoring+"dashboard.json")
	var dashboard struct {
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal([]byte(text), &dashboard); err != nil {
		t.Fatal(err)
	}
	variables := strings.NewReplacer("$__rate_interval", "5m", "$job", "shop", "$stack", "search", "$host", "api.test")
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := variables.Replace(target.Expr)
			for _, label := range submatches(`{{(\w+)}}`, target.LegendFormat) {
				// Only a result that has the legend's label counts.
				queries = append(queries, fmt.Sprintf(`(%s) and on (%s) {%[2]s!=""}`, query, label))
			}
		}
	}
	for _, arguments := range submatches(`label_values\((.*?)\)`, text) {
		name, label, _ := strings.Cut(arguments, ", ")
		queries = append(queries, fmt.Sprintf(`%s{%s!=""}`, name, label))
	}
	expectData(t, scrapeOfTrouble(t), queries)
}

func TestEveryMetricIsOnTheDashboardAndInTheManual(t *testing.T) {
	names := submatches(`# TYPE ((?:steady|http)_\w+)`, scrapeOfTrouble(t))
	if len(names) == 0 {
		t.Fatal("no metric is exported")
	}
	for _, path := range []string{monitoring + "dashboard.json", "../../docs/metrics.md"} {
		for _, name := range names {
			if !strings.Contains(read(t, path), name) {
				t.Errorf("%s lacks %s", path, name)
			}
		}
	}
}
