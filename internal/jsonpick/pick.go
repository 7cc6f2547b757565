// Package jsonpick picks a few members out of JSON text of any size, as the text streams by. It
// follows structure and does not validate. encoding/json's Decoder cannot serve: it has to be read
// from rather than written to, and it holds each token whole.
package jsonpick

import (
	"bytes"
	"encoding/json"
)

const (
	// MaxValue is the longest value that is kept. A longer one is skipped.
	MaxValue = 64 << 10
	// MaxKey is the longest key, with its quotes, that a Visitor is asked about.
	MaxKey = 128
)

// Action is what to do with a member's value.
type Action int

// The actions.
const (
	Skip  Action = iota
	Keep         // pass its text to Value
	Enter        // visit the members of this object, or of the objects in this array
)

// Visitor chooses and receives members. The slices are valid only during the call.
type Visitor interface {
	// Member is asked about each key. depth is 1 in an outermost object, and arrays do not add to it.
	// It must not answer Enter at every depth, or memory grows with the nesting.
	Member(depth int, key []byte) Action
	// Value receives the text of the member just chosen with Keep.
	Value(text []byte)
	// End follows each outermost object.
	End()
}

type state uint8

const (
	between state = iota // members, elements or documents
	inKey
	beforeValue
	inValue
	broken
)

// Scanner reads objects, or arrays of objects, in pieces cut anywhere.
type Scanner struct {
	Visitor Visitor

	state             state
	action            Action
	open              []byte // the brackets that were entered
	depth             int    // how many of those are objects
	nested            int    // brackets open inside the current value
	inString, escaped bool
	text              []byte // the key or value so far; one byte over its limit if too long
}

// Reset begins a new document.
func (s *Scanner) Reset() { *s = Scanner{Visitor: s.Visitor, open: s.open[:0], text: s.text[:0]} }

// Broken reports whether the text turned out not to be JSON. What follows that is ignored.
func (s *Scanner) Broken() bool { return s.state == broken }

// Scan reads the next piece.
func (s *Scanner) Scan(p []byte) {
	for len(p) > 0 && s.state != broken {
		switch c := p[0]; {
		case s.state == inKey:
			p = s.key(p)
		case s.state == inValue:
			p = s.value(p)
		case c <= ' ' || c == ',' || c == ':':
			p = p[1:]
		case s.punctuation(c):
			p = p[1:]
		}
	}
}

// punctuation moves to the state that c begins, and reports whether that used c up.
func (s *Scanner) punctuation(c byte) bool {
	var inside byte
	if len(s.open) > 0 {
		inside = s.open[len(s.open)-1]
	}
	opens := c == '{' || c == '['
	switch {
	case s.state == beforeValue && opens && s.action == Enter, inside == 0 && opens, inside == '[' && c == '{':
		s.enter(c)
	case s.state == beforeValue:
		s.state, s.text = inValue, s.text[:0]
		return false
	case inside == '{' && c == '}', inside == '[' && c == ']':
		s.leave(c)
	case inside == '{' && c == '"':
		s.state, s.inString, s.text = inKey, true, append(s.text[:0], c)
	case inside == '[' && c != '}':
		s.state, s.action = inValue, Skip
		return false
	default:
		s.state = broken
	}
	return true
}

func (s *Scanner) enter(bracket byte) {
	s.state, s.open = between, append(s.open, bracket)
	if bracket == '{' {
		s.depth++
	}
}

func (s *Scanner) leave(bracket byte) {
	s.open = s.open[:len(s.open)-1]
	if bracket != '}' {
		return
	}
	if s.depth--; s.depth == 0 {
		s.Visitor.End()
	}
}

func (s *Scanner) key(p []byte) (rest []byte) {
	n := s.passString(p)
	s.hold(p[:n], MaxKey)
	if !s.inString {
		s.state, s.action = beforeValue, Skip
		if len(s.text) <= MaxKey {
			s.action = s.Visitor.Member(s.depth, unquote(s.text))
		}
	}
	return p[n:]
}

func unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var key string
	_ = json.Unmarshal(quoted, &key) // a bad escape leaves a key that nobody wants
	return []byte(key)
}

func (s *Scanner) value(p []byte) (rest []byte) {
	n := s.passValue(p)
	if s.action == Keep {
		s.hold(p[:n], MaxValue)
	}
	if n < len(p) {
		s.state = between
		if s.action == Keep && len(s.text) <= MaxValue {
			s.Visitor.Value(bytes.TrimSpace(s.text))
		}
	}
	return p[n:]
}

func (s *Scanner) hold(p []byte, limit int) {
	s.text = append(s.text, p[:min(len(p), limit+1-len(s.text))]...)
}

// passValue returns the offset of the comma or bracket that follows the value, or len(p).
func (s *Scanner) passValue(p []byte) int {
	i := 0
	if s.inString {
		i = s.passString(p)
	}
	for ; i < len(p); i++ {
		switch p[i] {
		case '"':
			s.inString = true
			i += s.passString(p[i+1:])
		case '{', '[':
			s.nested++
		case '}', ']':
			if s.nested == 0 {
				return i
			}
			s.nested--
		case ',':
			if s.nested == 0 {
				return i
			}
		}
	}
	return len(p)
}

// passString returns the offset just past the closing quote, or len(p).
func (s *Scanner) passString(p []byte) int {
	for from := 0; from < len(p); {
		if s.escaped {
			s.escaped = false
			from++
			continue
		}
		end := len(p)
		if quote := bytes.IndexByte(p[from:], '"'); quote >= 0 {
			end = from + quote
		}
		for i := end - 1; i >= from && p[i] == '\\'; i-- {
			s.escaped = !s.escaped
		}
		if end < len(p) && !s.escaped {
			s.inString = false
			return end + 1
		}
		from = end
	}
	return len(p)
}
