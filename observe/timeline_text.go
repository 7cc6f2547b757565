package observe

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// String returns a heading, and then a line for each part: when it began, its duration, and what it was. A name
// with anything unusual in it is quoted, so a server cannot add a line or a terminal's escape code.
func (t Timeline) String() string {
	var b strings.Builder
	if t.Method == "" {
		b.WriteString("no call")
	} else {
		result := cmp.Or(resultOf(t.Status, t.Error), "running")
		fmt.Fprintf(&b, "%s %s: %s", quoted(t.Method), quoted(t.Host), result)
	}
	fmt.Fprintf(&b, " after %v, call id %s", rounded(t.Duration), t.ID)
	if t.Omitted > 0 {
		fmt.Fprintf(&b, ", %d omitted", t.Omitted)
	}
	numbered := slices.ContainsFunc(t.Parts, func(p Part) bool { return p.Call > 1 })
	for _, p := range t.Parts {
		fmt.Fprintf(&b, "\n%8v %8s  %s", rounded(p.Offset), "+"+rounded(p.Duration).String(), p.describe(numbered))
	}
	return b.String()
}

// oneLine is the parts as one field of a log line.
func (t *Timeline) oneLine() string {
	texts := make([]string, len(t.Parts))
	for i, p := range t.Parts {
		texts[i] = rounded(p.Duration).String() + " " + p.describe(false)
	}
	return strings.Join(texts, "; ")
}

// longest names the kind of part, or the reason for a wait or for other time, that took the most in all.
func (t *Timeline) longest() (name string) {
	sums := map[string]time.Duration{}
	for _, p := range t.Parts {
		this := p.Kind
		if p.Kind == partWait || p.Kind == partOther {
			this = p.Reason
		}
		if sums[this] += p.Duration; name == "" || sums[this] > sums[name] {
			name = this
		}
	}
	return name
}

func (p *Part) describe(numbered bool) string {
	text := p.Kind
	if p.Reason != "" {
		text += " (" + escaped(p.Reason) + ")"
	}
	if result := resultOf(p.Status, p.Error); result != "" {
		text += " " + result
	}
	if p.Running {
		text += " running"
	}
	field := func(name, value string) {
		if value != "" {
			text += " " + name + "=" + quoted(value)
		}
	}
	length := func(name string, d time.Duration) {
		if d >= negligible {
			text += " " + name + "=" + rounded(d).String()
		}
	}
	if numbered && p.Call > 0 {
		field("call", strconv.Itoa(p.Call))
	}
	if p.Kind == partRefusal {
		field("layer", p.Layer)
	}
	field("key", p.Key)
	field("host", p.Host)
	field("scope", p.Scope)
	if p.Target != p.Host && p.Target != p.Scope {
		field("target", p.Target)
	}
	field("request_id", p.RequestID)
	length("connect", p.Connect)
	length("overlap", p.Overlap)
	return text
}

func resultOf(status int, class string) string {
	if status != 0 {
		return strconv.Itoa(status)
	}
	return class
}

func rounded(d time.Duration) time.Duration {
	if d < time.Millisecond {
		return d.Round(time.Microsecond)
	}
	return d.Round(time.Millisecond)
}

// quoted returns name as it is if it is one word of printable ASCII, and otherwise as a Go string.
func quoted(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' || r == ';' }) {
		return strconv.Quote(name)
	}
	return name
}

// escaped is for a phrase, which may have spaces.
func escaped(phrase string) string {
	text := strconv.Quote(phrase)
	return text[1 : len(text)-1]
}
