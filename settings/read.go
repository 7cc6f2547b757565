package settings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// The limits on a file. The last three hold with its aliases written out.
const (
	maxFileSize = 1 << 20
	maxDepth    = 32
	maxNodes    = 200_000
	maxText     = 4 << 20
)

func readAtMost(file string, limit int64) ([]byte, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", file, limit>>20)
	}
	return data, err
}

// parse returns the tree of a file that is within the limits.
func parse(file string, data []byte) (*yaml.Node, error) {
	if data := bytes.TrimPrefix(data, []byte("\uFEFF")); json.Valid(data) && utf8.Valid(data) {
		root := jsonTree(data)
		return root, new(size).measure(file, root, 1)
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF) && root == nil:
			// An editor empties a file just before it writes it. That must not lift every limit.
			return nil, fmt.Errorf("%s is empty", file)
		case errors.Is(err, io.EOF):
			return root, new(size).measure(file, root, 1)
		case err != nil:
			return nil, syntaxError(file, data, err)
		case isNull(doc.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("%s:%d: a second document begins, and a file may have only one", file, doc.Line)
		default:
			root = doc.Content[0]
		}
	}
}

var (
	yamlError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	// anchorName is left out of an error, since it may be a password that begins with a star.
	anchorName = regexp.MustCompile(`anchor '([^']*)'`)
	alias      = regexp.MustCompile(`\*[-\w]+`)
)

// usualCauses are slips that the YAML module's messages do not name.
var usualCauses = []struct {
	pattern *regexp.Regexp
	text    string
}{
	{regexp.MustCompile("\u00a0"), "has a no-break space"},
	{regexp.MustCompile("(?m)^[ \t]*(//|/\\*|```)"), "begins with //, /* or ```, which neither format has"},
	{regexp.MustCompile(`(?m)^ *\t+[a-z-]`), "is indented with a tab, which YAML does not allow"},
}

func syntaxError(file string, data []byte, err error) error {
	if name := anchorName.FindStringSubmatch(err.Error()); name != nil {
		return fmt.Errorf("%s:%d: a value that begins with * is an alias, and this one has no anchor; if it is text, quote it", file, lineOfAlias(data, name[1]))
	}
	parts := yamlError.FindStringSubmatch(err.Error())
	if parts[1] != "" {
		file += ":" + parts[1]
	}
	err = fmt.Errorf("%s: not YAML or JSON in UTF-8: %.200s", file, parts[2])
	for _, cause := range usualCauses {
		if found := cause.pattern.FindIndex(data); found != nil {
			return fmt.Errorf("%w; line %d %s", err, lineAt(data, found[0]), cause.text)
		}
	}
	return err
}

// lineOfAlias returns the first line that has the alias, which the YAML module does not say, or else 1.
func lineOfAlias(data []byte, name string) int {
	for _, found := range alias.FindAllIndex(data, -1) {
		if string(data[found[0]+1:found[1]]) == name {
			return lineAt(data, found[0])
		}
	}
	return 1
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

// size is what a tree would hold if its aliases were written out.
type size struct{ nodes, text int }

func (s *size) measure(file string, n *yaml.Node, depth int) error {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	s.nodes, s.text = s.nodes+1, s.text+len(n.Value)
	switch {
	case depth > maxDepth:
		return fmt.Errorf("%s:%d: nested more than %d deep", file, n.Line, maxDepth)
	case s.nodes > maxNodes || s.text > maxText:
		return fmt.Errorf("%s:%d: over the limit of %d keys and values, or %d MiB, with aliases written out", file, n.Line, maxNodes, maxText>>20)
	}
	for _, child := range n.Content {
		if err := s.measure(file, child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
