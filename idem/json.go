package idem

import (
	"bytes"
	"encoding/json"
	"slices"
)

// jsonDigest hashes valid JSON without regard to key order or spacing. Numbers and strings count as
// they are spelt: decoding would merge integers above 2^53, and all broken Unicode.
func jsonDigest(valid []byte) digest {
	s := jsonScanner{rest: valid}
	return fields(s.value(nil)).digest()
}

// jsonScanner walks text that json.Valid has accepted, which also bounds its depth.
type jsonScanner struct{ rest []byte }

func (s *jsonScanner) peek() byte {
	s.rest = bytes.TrimLeft(s.rest, " \t\r\n,:")
	return s.rest[0]
}

func (s *jsonScanner) take(n int) []byte {
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	return taken
}

// value appends the canonical form of the next value to out.
func (s *jsonScanner) value(out []byte) []byte {
	switch s.peek() {
	case '{':
		// An object stands as its hash, so that deep nesting is not copied once for each level.
		sum := s.object()
		return append(append(out, '{'), sum[:]...)
	case '[':
		out = append(out, s.take(1)...)
		for s.peek() != ']' {
			out = append(s.value(out), ',')
		}
		return append(out, s.take(1)...)
	case '"':
		return append(out, s.quoted()...)
	}
	end := bytes.IndexAny(s.rest, " \t\r\n,]}")
	if end < 0 {
		end = len(s.rest)
	}
	return append(out, s.take(end)...)
}

func (s *jsonScanner) quoted() []byte {
	end := 1
	for ; s.rest[end] != '"'; end++ {
		if s.rest[end] == '\\' {
			end++
		}
	}
	return s.take(end + 1)
}

func (s *jsonScanner) object() digest {
	type member struct{ name, text []byte }
	var members []member
	for s.take(1); s.peek() != '}'; {
		name := s.quoted()
		members = append(members, member{unquote(name), s.value(slices.Clone(name))})
	}
	s.take(1)
	// Servers disagree on which of two equal names wins, so those keep their order.
	slices.SortStableFunc(members, func(a, b member) int { return bytes.Compare(a.name, b.name) })
	var all fields
	for _, m := range members {
		all = append(append(all, m.text...), ',')
	}
	return all.digest()
}

func unquote(quoted []byte) []byte {
	if !bytes.Contains(quoted, []byte(`\`)) {
		return quoted[1 : len(quoted)-1]
	}
	var name string
	_ = json.Unmarshal(quoted, &name) // it is valid
	return []byte(name)
}
