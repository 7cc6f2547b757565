package jsonpick

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

// recorder enters keys that begin with "e", skips those that begin with "s", and keeps the rest.
type recorder struct {
	key  string
	seen []string
}

func (r *recorder) Member(depth int, key []byte) Action {
	r.key = fmt.Sprint(depth, " ", string(key))
	switch {
	case bytes.HasPrefix(key, []byte("e")) && depth < 3:
		return Enter
	case bytes.HasPrefix(key, []byte("s")):
		return Skip
	}
	return Keep
}
func (r *recorder) Value(text []byte) { r.seen = append(r.seen, r.key+"="+string(text)) }
func (r *recorder) End()              { r.seen = append(r.seen, "end") }

func scan(text []byte, piece int) (*Scanner, []string) {
	r := new(recorder)
	s := &Scanner{Visitor: r}
	for p := range slices.Chunk(text, piece) {
		s.Scan(p)
	}
	return s, r.seen
}

// visit does with encoding/json what a Scanner should do. It reports false if a key is near MaxKey.
func visit(r *recorder, text []byte, depth int, inArray bool) bool {
	d := json.NewDecoder(bytes.NewReader(text))
	opening, _ := d.Token()
	if opening != json.Delim('{') && (opening != json.Delim('[') || inArray) {
		return true
	}
	for d.More() {
		var value json.RawMessage
		if opening == json.Delim('[') {
			if _ = d.Decode(&value); !visit(r, value, depth, true) {
				return false
			}
			continue
		}
		from := d.InputOffset()
		key, _ := d.Token()
		if d.InputOffset()-from > MaxKey {
			return false
		}
		_ = d.Decode(&value)
		action := r.Member(depth+1, []byte(key.(string)))
		if action == Keep {
			r.Value(value)
		}
		if action == Enter && !visit(r, value, depth+1, false) {
			return false
		}
	}
	if depth == 0 && opening == json.Delim('{') {
		r.End()
	}
	return true
}

func FuzzScannerAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{"a":1,"skip":{"a":[2,"}"]},"b":{"c":"\"\\"} , "enter":{"d":null,"e":{"e":{"f":1}}}}`,
		`[{"a":"\\\\"},3,[{"b":1}],"x,]",{"e":[{"k":true},[{"l":1}],7]}]`,
		"{\r\n \"\\u0061\\\"\" :\t-1.5e3 ,\"e\":\"text\",\"\":[]}", `{"a":}`, `[}`, `{]`, `<html>`, `"text"`,
	} {
		f.Add([]byte(seed), uint8(0))
		f.Add([]byte(seed), uint8(6))
	}
	f.Fuzz(func(t *testing.T, text []byte, piece uint8) {
		_, got := scan(text, int(piece)+1)
		if _, whole := scan(text, len(text)+1); !slices.Equal(got, whole) {
			t.Fatalf("in pieces %q, whole %q", got, whole)
		}
		want := new(recorder)
		if json.Valid(text) && utf8.Valid(text) && len(text) < MaxValue && visit(want, text, 0, false) && !slices.Equal(got, want.seen) {
			t.Fatalf("got %q, want %q", got, want.seen)
		}
	})
}

func TestLongKeysAndValuesAreSkippedInBoundedMemory(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	s, got := scan([]byte(`{"`+long+`":1,"a":"`+long+`","b":`+strings.Repeat("[", 1<<20)+strings.Repeat("]", 1<<20)+`,"c":2}`), 4096)
	if want := []string{"1 c=2", "end"}; !slices.Equal(got, want) {
		t.Errorf("got %.40q, want %q", got, want)
	}
	if held := cap(s.text) + cap(s.open); held > 2*MaxValue {
		t.Errorf("holds %d bytes", held)
	}
}

func TestResetMendsABrokenScanner(t *testing.T) {
	s, _ := scan([]byte(`<p>{"a":1}`), 3)
	if !s.Broken() {
		t.Fatal("HTML was taken for JSON")
	}
	s.Reset()
	s.Scan([]byte(`{"b":2}`))
	if got, want := s.Visitor.(*recorder).seen, []string{"1 b=2", "end"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
