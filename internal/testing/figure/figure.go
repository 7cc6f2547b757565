// Package figure writes measured tables into the docs. A test whose name begins with TestFigure
// measures, and `make figures` runs them all with STEADY_FIGURES set to the project's root.
package figure

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const rootVariable = "STEADY_FIGURES"

// Wanted reports whether the tables are being regenerated.
func Wanted() bool { return os.Getenv(rootVariable) != "" }

// SkipUnlessWanted keeps a long or timed measurement out of the ordinary test run.
func SkipUnlessWanted(t *testing.T) {
	t.Helper()
	if !Wanted() {
		t.Skip("a measurement: run it with make figures")
	}
}

// Table logs rows, of which the first is the heading. If tables are wanted, it also puts them between
// "<!-- figure NAME -->" and "<!-- end -->" in every page that has those lines.
func Table(t *testing.T, name string, rows [][]string) {
	t.Helper()
	table := markdown(rows)
	t.Log("\n" + table)
	if !Wanted() {
		return
	}
	root := os.Getenv(rootVariable)
	pages, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	nested, _ := filepath.Glob(filepath.Join(root, "docs", "*", "*.md"))
	placed := false
	for _, page := range slices.Concat(pages, nested, []string{filepath.Join(root, "README.md")}) {
		placed = place(t, page, "<!-- figure "+name+" -->\n", table) || placed
	}
	if !placed {
		t.Errorf("no page has a place for the figure %q", name)
	}
}

func place(t *testing.T, page, mark, table string) bool {
	t.Helper()
	const end = "<!-- end -->"
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	before, rest, found := strings.Cut(string(text), mark)
	if !found {
		return false
	}
	_, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s: %q has no %s", page, mark, end)
	}
	if err := os.WriteFile(page, []byte(before+mark+"\n"+table+"\n"+end+after), 0o600); err != nil {
		t.Fatal(err)
	}
	return true
}

func markdown(rows [][]string) string {
	var table strings.Builder
	for i, row := range rows {
		table.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			table.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return table.String()
}
