package readproof

import "strings"

type operation struct {
	name    string
	isQuery bool
}

// operationsOf lists the operations of a GraphQL document, or returns nil if the text is not one. It
// checks tokens and brackets, which is enough to find where each definition begins. A server runs no
// part of a document that is wrong in any other way.
func operationsOf(document string) (operations []operation) {
	l := lexer{rest: document}
	for l.next(); l.token != endOfText; {
		switch keyword := l.token; keyword {
		case "{":
			operations = append(operations, operation{isQuery: true})
		case "query", "mutation", "subscription":
			o := operation{isQuery: keyword == "query"}
			if l.next(); isNameStart(l.token[0]) {
				o.name = l.token
			}
			operations = append(operations, o)
		case "fragment":
		default:
			return nil
		}
		if !l.skipDefinition() {
			return nil
		}
	}
	return operations
}

// A token is a name, one punctuator, or one of these.
const (
	endOfText = "<end>"
	literal   = "<string or number>"
	invalid   = "<invalid>"
)

type lexer struct{ token, rest string }

// skipDefinition moves past the selection set that ends the current definition.
func (l *lexer) skipDefinition() bool {
	var (
		closers   []string
		arguments int // how many of the open brackets are parentheses
	)
	for ; ; l.next() {
		switch l.token {
		case endOfText, invalid:
			return false
		case literal, "[", "=", "$":
			if arguments == 0 { // values stand only in arguments, so this is JSON or another language
				return false
			}
		case "(":
			closers, arguments = append(closers, ")"), arguments+1
		case "{":
			closers = append(closers, "}")
		case ")", "}":
			last := len(closers) - 1
			if last < 0 || closers[last] != l.token {
				return false
			}
			if closers = closers[:last]; l.token == ")" {
				arguments--
			} else if last == 0 {
				l.next()
				return true
			}
		}
	}
}

func (l *lexer) next() {
	l.skipIgnored()
	s, length := l.rest, 1
	switch {
	case s == "":
		l.token, length = endOfText, 0
	case isNameStart(s[0]):
		length = len(s) - len(strings.TrimLeft(s, nameCharacters))
		l.token = s[:length]
	case strings.HasPrefix(s, "..."):
		l.token, length = "...", 3
	case strings.IndexByte("!$():=@[]{}", s[0]) >= 0:
		l.token = s[:1]
	case strings.IndexByte("-0123456789", s[0]) >= 0:
		l.token, length = literal, len(s)-len(strings.TrimLeft(s, "-+.eE0123456789"))
	case s[0] == '"':
		if l.token, length = literal, stringLength(s); length == 0 {
			l.token = invalid
		}
	default:
		l.token = invalid
	}
	l.rest = s[length:]
}

func (l *lexer) skipIgnored() {
	for {
		l.rest = strings.TrimLeft(l.rest, " \t\r\n,\ufeff")
		if !strings.HasPrefix(l.rest, "#") {
			return
		}
		end := strings.IndexAny(l.rest, "\r\n")
		if end < 0 {
			end = len(l.rest)
		}
		l.rest = l.rest[end:]
	}
}

// stringLength returns the length of the string or block string that s begins with, or 0 if it has no end.
func stringLength(s string) int {
	const block = `"""`
	if strings.HasPrefix(s, block) {
		for i := len(block); i < len(s); i++ {
			if strings.HasPrefix(s[i:], `\`+block) {
				i += len(block)
			} else if strings.HasPrefix(s[i:], block) {
				return i + len(block)
			}
		}
		return 0
	}
	for i := 1; i < len(s) && s[i] != '\n' && s[i] != '\r'; i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return 0
}

const nameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"

func isNameStart(c byte) bool { return c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
