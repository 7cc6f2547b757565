package settings

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/steady/steady/internal/check"
)

// maxProblems is how many an error lists.
const maxProblems = 20

// path is a field's place in the file, such as stacks.api.pools[0].base_url.
type path string

var plainKey = regexp.MustCompile(`^[-\w$<]{1,64}$`)

func (p path) key(key string) path {
	if !plainKey.MatchString(key) {
		return p + path(fmt.Sprintf("[%.64q]", key))
	}
	return path(strings.TrimPrefix(string(p)+"."+key, "."))
}

func (p path) index(i int) path { return p + path(fmt.Sprintf("[%d]", i)) }

func stackPath(n name) path { return path("stacks").key(string(n)) }

// problems collects all that is wrong with one file.
type problems struct {
	file  string
	lines map[path]int
	found []problem
}

type problem struct {
	line int
	at   path
	text string
}

// add reports a field at its line or, if the file lacks it, at that of the nearest section.
func (ps *problems) add(at path, text string) {
	known := at
	for known != "" && ps.lines[known] == 0 {
		known = known[:max(0, strings.LastIndexAny(string(known), ".["))]
	}
	ps.addAt(max(1, ps.lines[known]), at, text)
}

func (ps *problems) addAt(line int, at path, text string) {
	ps.found = append(ps.found, problem{line, at, text})
}

var (
	goName   = regexp.MustCompile(`\b[A-Z][a-z]+(?:[A-Z][a-z]+|URL)*\b`)
	wordJoin = regexp.MustCompile(`([a-z])([A-Z])`)
)

func inFileWords(s string) string {
	return goName.ReplaceAllStringFunc(s, func(name string) string {
		if name == "Header" {
			return "headers"
		}
		return strings.ToLower(wordJoin.ReplaceAllString(name, "${1}_$2"))
	})
}

// explain reports the error of a config's Validate as problems of the section that the config came from,
// so that no rule is written twice.
func (ps *problems) explain(section path, err error) {
	for field, rule := range check.Broken(err) {
		field, key, hasKey := strings.Cut(field, `["`)
		at := path(strings.TrimSuffix(string(section)+"."+inFileWords(field), "."))
		if hasKey {
			key, _, _ = strings.Cut(key, `"]`)
			at = at.key(key)
		}
		ps.add(at, inFileWords(rule))
	}
}

func (ps *problems) err() error {
	slices.SortStableFunc(ps.found, func(a, b problem) int { return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.at, b.at)) })
	var errs []error
	for _, p := range ps.found[:min(len(ps.found), maxProblems)] {
		errs = append(errs, fmt.Errorf("%s:%d: %s %s", ps.file, p.line, cmp.Or(p.at, "the file"), p.text))
	}
	if more := len(ps.found) - maxProblems; more > 0 {
		errs = append(errs, fmt.Errorf("%s: and %d more", ps.file, more))
	}
	return errors.Join(errs...)
}
