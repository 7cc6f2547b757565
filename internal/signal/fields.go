package signal

import (
	"bytes"
	"compress/gzip"
	"encoding/xml"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/internal/respbody"
)

// The bounds on the work that one body can cause.
const (
	maxInflated = 256 << 10
	maxFields   = 512
	maxDepth    = 8
	maxKey      = 64
	maxValue    = 2 << 10
)

// field is one value in a body. Its path has no list indexes, so {"errors":[{"code":4}]} and
// <errors><code>4</code></errors> both give errors.code. A body of plain text is one field, "message".
type field struct{ path, value string }

// key is the last part of the path, in lower case and without separators.
func (f field) key() string { return fold(f.path[strings.LastIndexByte(f.path, '.')+1:]) }

// fold makes retry_after, retryAfter and Retry-After alike.
func fold(name string) string {
	return strings.Map(func(c rune) rune {
		if c == '_' || c == '-' {
			return -1
		}
		return c
	}, strings.ToLower(name))
}

type fields []field

// get returns the first value at path, or "".
func (fs fields) get(path string) string {
	if i := slices.IndexFunc(fs, func(f field) bool { return f.path == path }); i >= 0 {
		return fs[i].value
	}
	return ""
}

// hasUnder reports whether any field's path begins with prefix.
func (fs fields) hasUnder(prefix string) bool {
	return slices.ContainsFunc(fs, func(f field) bool { return strings.HasPrefix(f.path, prefix) })
}

// Body returns the start of resp's body, inflated if need be, and leaves it to be read.
func Body(resp *http.Response) []byte {
	start, _ := respbody.Peek(resp)
	return inflate(start, resp.Header.Get("Content-Encoding"), maxInflated)
}

// inflate undoes the gzip that a caller asked for, as far as data goes.
func inflate(data []byte, encoding string, limit int64) []byte {
	if encoding != "gzip" {
		return data
	}
	inflated, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil
	}
	data, _ = io.ReadAll(io.LimitReader(inflated, limit))
	return data
}

// parseFields reads JSON, XML or text. It keeps what it has read of a body that is cut or malformed.
func parseFields(data []byte) (fs fields) {
	switch data = bytes.TrimSpace(data); {
	case len(data) == 0:
	case data[0] == '{' || data[0] == '[':
		fs.addJSON("", gjson.ParseBytes(data), 0)
	case data[0] == '<':
		fs.addXML(data)
	default:
		fs.add("message", string(data))
	}
	return fs
}

// add reports whether there is room for more.
func (fs *fields) add(path, value string) bool {
	*fs = append(*fs, field{path, value[:min(len(value), maxValue)]})
	return len(*fs) < maxFields
}

func join(path, key string) string {
	if key = key[:min(len(key), maxKey)]; path == "" || key == "" {
		return path + key
	}
	return path + "." + key
}

func (fs *fields) addJSON(path string, value gjson.Result, depth int) (more bool) {
	switch {
	case value.Type == gjson.Null:
		return true
	case value.Type != gjson.JSON:
		return fs.add(path, value.String())
	case depth == maxDepth:
		return true
	}
	more = true
	value.ForEach(func(key, member gjson.Result) bool {
		more = fs.addJSON(join(path, key.Str), member, depth+1)
		return more
	})
	return more
}

// addXML leaves the root element out of the paths. It reads nothing of a web page.
func (fs *fields) addXML(data []byte) {
	var paths []string
	decoder := xml.NewDecoder(bytes.NewReader(data))
	for range 4 * maxFields {
		token, err := decoder.Token()
		if err != nil {
			return
		}
		switch token := token.(type) {
		case xml.StartElement:
			switch {
			case strings.EqualFold(token.Name.Local, "html"), len(paths) == maxDepth:
				return
			case len(paths) == 0:
				paths = append(paths, "")
			default:
				paths = append(paths, join(paths[len(paths)-1], token.Name.Local))
			}
		case xml.EndElement:
			paths = paths[:len(paths)-1] // the decoder has matched it with its start
		case xml.CharData:
			if text := bytes.TrimSpace(token); len(text) > 0 && len(paths) > 0 && !fs.add(paths[len(paths)-1], string(text)) {
				return
			}
		}
	}
}
