package settings

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// jsonReader makes of valid JSON the tree that the same settings would have in YAML. The YAML module cannot
// be left to it: it refuses JSON's escapes for a slash and for emoji, and some of its tabs.
type jsonReader struct {
	*json.Decoder
	data    []byte
	counted int64 // the offset up to which lines have been counted
	line    int
}

func jsonTree(data []byte) *yaml.Node {
	r := &jsonReader{Decoder: json.NewDecoder(bytes.NewReader(data)), data: data, line: 1}
	r.UseNumber()
	return r.node()
}

func (r *jsonReader) node() *yaml.Node {
	token, _ := r.Token() // the data is valid
	r.line += bytes.Count(r.data[r.counted:r.InputOffset()], []byte("\n"))
	r.counted = r.InputOffset()
	n := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Line: r.line}
	switch token {
	case nil:
		n.Tag = "!!null"
		return n
	case json.Delim('{'):
		n.Kind, n.Tag = yaml.MappingNode, "!!map"
	case json.Delim('['):
		n.Kind, n.Tag = yaml.SequenceNode, "!!seq"
	default:
		n.Value = fmt.Sprint(token)
		return n
	}
	for r.More() {
		n.Content = append(n.Content, r.node())
	}
	_, _ = r.Token() // the closing bracket
	return n
}
