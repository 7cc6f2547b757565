package main

import (
	"encoding/xml"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/steady/steady/steadytest"
)

func saleOf(t *testing.T, flags string) sale {
	t.Helper()
	s, _, err := parseFlags(strings.Fields(flags))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// checkClaims holds a run to what the example is there to show.
func checkClaims(t *testing.T, shops []*shop) {
	t.Helper()
	plain, retrying, steady := shops[0], shops[1].provider.Ledger(), shops[2]
	ledger := steady.provider.Ledger()
	if steady.offered != plain.offered || steady.successRate() < 0.995 || ledger.Duplicates != 0 ||
		len(ledger.Effects) < len(steady.latencies) || 20*ledger.Throttled > retrying.Throttled {
		t.Errorf("%q", sale{}.table(shops))
	}
}

// inMemory stands in for the sockets, which virtual time cannot wait on.
func inMemory(t *testing.T) func(http.Handler) (http.RoundTripper, string, func()) {
	return func(h http.Handler) (http.RoundTripper, string, func()) {
		return steadytest.InMemory(t, h), "http://provider", func() {}
	}
}

func TestWholeSaleInVirtualTime(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	synctest.Test(t, func(t *testing.T) {
		s := saleOf(t, "")
		s.serve = inMemory(t)
		checkClaims(t, s.play(io.Discard))
	})
}

func TestALastingSpikeFromOneTenantSparesTheOthers(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	synctest.Test(t, func(t *testing.T) {
		s := saleOf(t, "-lasting -noisy -deadline 2s -length 30s -load 10 -quota 40")
		s.serve = inMemory(t)
		shops := s.play(io.Discard)
		if plain, steady := shops[0], shops[2]; steady.quietSuccessRate() < 0.995 || len(steady.latencies) < len(plain.latencies) {
			t.Errorf("%q", s.table(shops))
		}
	})
}

func TestShortSaleOverSockets(t *testing.T) {
	var out strings.Builder
	file := filepath.Join(t.TempDir(), "plot.svg")
	if err := run(saleOf(t, "-length 1s -load 20 -deadline 1m"), file, &out); err != nil {
		t.Fatal(err)
	}
	if !regexp.MustCompile(`(?m)^steady +\d+ +100.00% +\d+ +0 `).MatchString(out.String()) {
		t.Errorf("want every order placed once:\n%s", &out)
	}

	var picture struct {
		Lines []struct {
			Class string `xml:"class,attr"`
		} `xml:"polyline"`
	}
	svg, _ := os.ReadFile(file)
	if err := xml.Unmarshal(svg, &picture); err != nil || strings.Contains(string(svg), "NaN") {
		t.Fatalf("%v in\n%s", err, svg)
	}
	drawn := map[string]int{}
	for _, line := range picture.Lines {
		drawn[line.Class]++
	}
	for _, line := range lines {
		if drawn[line.class] != len(clients)+1 {
			t.Errorf("want a line of %s for each client and the legend: %v", line.class, drawn)
		}
	}
}

func TestBadFlags(t *testing.T) {
	_, _, err := parseFlags(strings.Fields("-load NaN -quota -1 -length 1h -deadline 0 -hints some stray"))
	for _, want := range []string{"-load is NaN", "-quota is -1", "-length is 1h", "-deadline is 0s", "-hints is some", "stray"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q in: %v", want, err)
		}
	}
	var out strings.Builder
	if err := run(saleOf(t, ""), filepath.Join(t.TempDir(), "missing", "plot.svg"), &out); err == nil || out.Len() > 0 {
		t.Errorf("a plot that cannot be written must be refused before the sale: %v", err)
	}
}
