package settings

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// decode reads a file's bytes. The problems go on to collect what is found later.
func decode(file string, data []byte) (*document, *problems, error) {
	root, err := parse(file, data)
	if err != nil {
		return nil, nil, err
	}
	doc, d := new(document), decoder{&problems{file: file, lines: map[path]int{}}}
	d.value(root, "", reflect.ValueOf(doc).Elem())
	return doc, d.problems, d.err()
}

// field is one field of a section, as its tags describe it.
type field struct {
	reflect.StructField
	key             string
	required, short bool
}

func fieldsOf(section reflect.Type) []field {
	fields := make([]field, section.NumField())
	for i := range fields {
		f := section.Field(i)
		is := f.Tag.Get("is")
		fields[i] = field{f, f.Tag.Get("key"), strings.Contains(is, "required"), strings.Contains(is, "short")}
	}
	return fields
}

// decoder fills the types of format.go from a tree. The YAML module's own decoder would print values in its
// errors, and would not say in which field they are.
type decoder struct{ *problems }

func (d decoder) value(n *yaml.Node, at path, v reflect.Value) {
	if d.lines[at] == 0 {
		d.lines[at] = n.Line
	}
	n = resolved(n)
	_, isScalar := v.Addr().Interface().(scalar)
	switch {
	case n.Style&yaml.TaggedStyle != 0 && !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!map", "!!seq"}, n.ShortTag()):
		d.addAt(n.Line, at, "has a tag, which is not supported")
	case isNull(n) && (isScalar || v.Kind() == reflect.Pointer): // a template that lost a value must not lift a limit
		d.add(at, "has no value: give it one, or remove it")
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(n, at, v.Elem())
	case isScalar:
		if err := parseScalar(n, v); err != nil {
			d.addAt(n.Line, at, err.Error())
		}
	case v.Kind() == reflect.Struct:
		d.section(n, at, v)
	case isNull(n):
	case v.Kind() == reflect.Slice:
		d.list(n, at, v)
	default:
		d.table(n, at, v)
	}
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func parseScalar(n *yaml.Node, v reflect.Value) error {
	if n.Kind != yaml.ScalarNode {
		return errors.New("must be a single value, and not a list or a section")
	}
	s, written := v.Addr().Interface().(scalar), strings.TrimSpace(n.Value)
	if err := s.form().require(s.form().pattern.MatchString(written)); err != nil {
		return err
	}
	return s.parse(written)
}

func (d decoder) list(n *yaml.Node, at path, v reflect.Value) {
	if n.Kind != yaml.SequenceNode {
		d.add(at, "must be a list")
		return
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		d.value(item, at.index(i), v.Index(i))
	}
}

// table reads a mapping whose keys are the user's own names.
func (d decoder) table(n *yaml.Node, at path, v reflect.Value) {
	if n.Kind != yaml.MappingNode {
		d.add(at, "must have entries of the form name: value")
		return
	}
	v.Set(reflect.MakeMap(v.Type()))
	for _, e := range d.entries(n, at) {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		// A bad key is not printed: with no space after its colon, a header and its secret are one key.
		if err := parseScalar(e.key, key); err != nil {
			d.addAt(e.key.Line, at, "has a key that "+err.Error())
			continue
		}
		if _, isHeader := key.Interface().(headerName); isHeader && isNull(resolved(e.value)) {
			d.addAt(e.key.Line, at, "has a key with no value")
			continue
		}
		d.lines[at.key(key.String())] = e.key.Line
		d.value(e.value, at.key(key.String()), value)
		v.SetMapIndex(key, value)
	}
}

// section reads a mapping whose keys are fields.
func (d decoder) section(n *yaml.Node, at path, v reflect.Value) {
	fields := fieldsOf(v.Type())
	short := slices.IndexFunc(fields, func(f field) bool { return f.short })
	switch {
	case n.Kind == yaml.MappingNode, isNull(n):
	case n.Kind == yaml.ScalarNode && short >= 0:
		d.value(n, at, v.Field(short))
		return
	default:
		d.add(at, "must be a section, whose fields are "+keysOf(fields))
		return
	}
	given := make([]bool, len(fields))
	for _, e := range d.entries(n, at) {
		key := e.key.Value
		switch i := slices.IndexFunc(fields, func(f field) bool { return f.key == key }); {
		case i >= 0:
			given[i], d.lines[at.key(key)] = true, e.key.Line
			d.value(e.value, at.key(key), v.Field(i))
		case at == "" && (key == "$schema" || strings.HasPrefix(key, "x-")): // x- is a place for anchors, as in Compose
		case plainKey.MatchString(key) && len(key) <= maxFieldName:
			d.addAt(e.key.Line, at.key(key), "is not a field; the fields here are "+keysOf(fields))
		default:
			d.addAt(e.key.Line, at, "has a key that is not a field; the fields here are "+keysOf(fields))
		}
	}
	for i, f := range fields {
		if f.required && !given[i] {
			d.add(at.key(f.key), "is missing")
		}
	}
}

// maxFieldName is the longest unknown key that is printed. A longer one is more likely a secret than a slip.
const maxFieldName = 24

func keysOf(fields []field) string {
	keys := make([]string, len(fields))
	for i, f := range fields {
		keys[i] = f.key
	}
	return strings.Join(keys, ", ")
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's own entries, and then those that "<<" merges in and that it lacks.
func (d decoder) entries(n *yaml.Node, at path) (entries []entry) {
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key, value := resolved(pair[0]), pair[1]
		switch first := lines[strings.TrimSpace(key.Value)]; {
		case key.ShortTag() == "!!merge" && resolved(value).Kind == yaml.SequenceNode:
			merged = append(merged, resolved(value).Content...)
		case key.ShortTag() == "!!merge":
			merged = append(merged, value)
		case first != 0:
			d.addAt(key.Line, at, fmt.Sprintf("has this key already, on line %d", first))
		default:
			lines[strings.TrimSpace(key.Value)], entries = key.Line, append(entries, entry{key, value})
		}
	}
	for _, source := range merged {
		if resolved(source).Kind != yaml.MappingNode {
			d.addAt(source.Line, at, "can merge only sections with <<")
			continue
		}
		for _, e := range d.entries(resolved(source), at) {
			if key := strings.TrimSpace(e.key.Value); lines[key] == 0 {
				lines[key], entries = e.key.Line, append(entries, e)
			}
		}
	}
	return entries
}
