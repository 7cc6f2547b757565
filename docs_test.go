package steady_test

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// files returns the text of the project's files that have the extension.
func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return texts
}

var (
	goBlock     = regexp.MustCompile("(?s)```go\n(.*?)```")
	indentation = regexp.MustCompile(`(?m)^[ \t]+`)
	localLink   = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
	emptyFigure = regexp.MustCompile(`<!-- figure (\S+) -->\s*<!-- end -->`)
)

// Each block of Go in the docs is a run of lines from a file that the compiler checks.
func TestCodeInTheDocsIsCompiled(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString("\n" + indentation.ReplaceAllString(text, ""))
	}
	for page, text := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code.String(), "\n"+indentation.ReplaceAllString(block[1], "")) {
				t.Errorf("%s has a block that no Go file has:\n%s", page, block[1])
			}
		}
	}
}

func hasAnchor(page, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(page, -1), func(h []string) bool {
		return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
	})
}

func TestTheDocsAreWhole(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, link := range localLink.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); err != nil || link[2] != "" && !hasAnchor(pages[target], link[2]) {
				t.Errorf("%s links to %s, which is missing", page, link[0][1:])
			}
		}
		for _, figure := range emptyFigure.FindAllStringSubmatch(text, -1) {
			t.Errorf("%s has no table for the figure %s: run make figures", page, figure[1])
		}
		if filepath.Dir(page) == "docs" && !strings.Contains(pages["README.md"], "("+filepath.ToSlash(page)+")") {
			t.Errorf("the README does not link to %s", page)
		}
	}
}

var (
	configStruct = regexp.MustCompile(`(?ms)^type (\w*Config) struct \{\n(.*?)^\}`)
	fieldNames   = regexp.MustCompile(`(?m)^\t([A-Z]\w*(?:, \w+)*) `)
	sentinel     = regexp.MustCompile(`(?m)^(?:var |\t)(Err[A-Z]\w*) += `)
)

func TestEverySettingAndErrorIsListed(t *testing.T) {
	pages := files(t, ".md")
	defaults, errors := pages[filepath.Join("docs", "defaults.md")], pages[filepath.Join("docs", "errors.md")]
	for path, code := range files(t, ".go") {
		top, _, nested := strings.Cut(filepath.ToSlash(path), "/")
		if !nested || top == "internal" || top == "lab" || top == "examples" || strings.HasSuffix(path, "_test.go") {
			continue
		}
		pkg := filepath.Base(filepath.Dir(path))
		for _, config := range configStruct.FindAllStringSubmatch(code, -1) {
			if config[1] == "RouterConfig" { // it has only routes
				continue
			}
			_, rows, _ := strings.Cut(defaults, "| [`"+pkg+"."+config[1]+"`]")
			rows, _, _ = strings.Cut(rows, "\n| [")
			for _, names := range fieldNames.FindAllStringSubmatch(config[2], -1) {
				for name := range strings.SplitSeq(names[1], ", ") {
					if !strings.Contains(rows, "`"+name+"`") {
						t.Errorf("the defaults lack %s.%s.%s", pkg, config[1], name)
					}
				}
			}
		}
		for _, name := range sentinel.FindAllStringSubmatch(code, -1) {
			if !strings.Contains(errors, "`"+pkg+"."+name[1]+"`") {
				t.Errorf("the errors lack %s.%s", pkg, name[1])
			}
		}
	}
}
