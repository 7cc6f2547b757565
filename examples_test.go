package steady_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/steady/steady/internal/testing/figure"
)

// An example must build in a user's own module. That is why the tests that write their figures are here.
func TestNoExampleImportsAnInternalPackage(t *testing.T) {
	for path, code := range files(t, ".go") {
		if strings.HasPrefix(filepath.ToSlash(path), "examples/") && strings.Contains(code, "/steady/internal/") {
			t.Errorf("%s imports an internal package", path)
		}
	}
}

// runExample returns what an example prints.
func runExample(t *testing.T, name string, flags ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"run", "./examples/" + name}, flags...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

// flashSale returns the table of a sale: its heading, then the plain, the retrying and the steady client.
func flashSale(t *testing.T, flags ...string) (rows [][]string) {
	t.Helper()
	out := runExample(t, "flashsale", flags...)
	table, gap := regexp.MustCompile(`(?m)^Client +Orders .*\n(.+\n){3}`), regexp.MustCompile(` {3,}`)
	for line := range strings.Lines(table.FindString(out)) {
		rows = append(rows, gap.Split(strings.TrimSpace(line), -1))
	}
	if rows == nil {
		t.Fatalf("no table in:\n%s", out)
	}
	return rows
}

func TestFigureFlashSale(t *testing.T) {
	figure.SkipUnlessWanted(t)
	plot := filepath.Join(t.TempDir(), "plot.svg")
	rows := flashSale(t, "-plot", plot)
	const plain, retrying, steady = 1, 2, 3
	cell := func(client int, column string) float64 {
		n, err := strconv.ParseFloat(strings.TrimSuffix(rows[client][slices.Index(rows[0], column)], "%"), 64)
		if err != nil {
			t.Fatal(err)
		}
		return n
	}
	if cell(steady, "Orders") != cell(plain, "Orders") || cell(steady, "Succeeded") < 99.5 ||
		cell(steady, "Duplicates") != 0 || 20*cell(steady, "429s") > cell(retrying, "429s") {
		t.Fatalf("the sale does not show what the docs claim: %q", rows)
	}
	figure.Table(t, "flashsale", rows)
	svg, err := os.ReadFile(plot)
	if err == nil {
		err = os.WriteFile(filepath.Join("docs", "flashsale.svg"), svg, 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestFigureFlashSaleHarder(t *testing.T) {
	figure.SkipUnlessWanted(t)
	var rows [][]string
	for _, flags := range []string{"-keys", "-hints none"} {
		run := flashSale(t, strings.Fields(flags)...)
		if rows == nil {
			rows = [][]string{append([]string{"Flags"}, run[0]...)}
		}
		for _, row := range run[2:] {
			rows = append(rows, append([]string{"`" + flags + "`"}, row...))
		}
	}
	figure.Table(t, "flashsale-variants", rows)
}

func TestFigureFlashSaleOverload(t *testing.T) {
	figure.SkipUnlessWanted(t)
	figure.Table(t, "flashsale-overload", flashSale(t, strings.Fields("-lasting -noisy -deadline 2s -length 30s -load 10 -quota 40")...))
}

func TestFigureBatch(t *testing.T) {
	figure.SkipUnlessWanted(t)
	out := runExample(t, "batch")
	m := regexp.MustCompile(`(\d+) done, (\d+) failed, in (\S+)s; the quota allows no less than (\S+)s\. Of \d+ requests, (\d+) drew`).FindStringSubmatch(out)
	if m == nil {
		t.Fatalf("no summary in:\n%s", out)
	}
	figure.Table(t, "batch", [][]string{
		{"Items", "Failed", "429s", "Time", "Least that the quota allows"},
		{m[1], m[2], m[5], m[3] + " s", m[4] + " s"},
	})
}
