package llmwire

import (
	"bytes"
	"mime"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/internal/jsonpick"
)

// member is a field of an answer that matters here.
type member uint8

const (
	usageMember member = iota
	modelMember
	finishMember
	typeMember
	errorMember
	codeMember
	messageMember
)

// Answer reads a successful answer's body as it passes, in bounded memory.
type Answer struct {
	api            API
	stream, events bool
	splitter       eventSplitter
	json           jsonpick.Scanner

	member  member
	nested  bool // the member is not at the top of its event
	blank   bool // the event has had only white space
	current event

	usage             reported
	model             []byte // as JSON
	counted, finished bool
	failed            bool
	opened            bool
	opening           Failure
}

// NewAnswer returns a reader for the answer to c, which came with the headers h.
func NewAnswer(c *Call, h http.Header) *Answer {
	media, _, _ := mime.ParseMediaType(h.Get("Content-Type"))
	a := &Answer{api: c.API, blank: true}
	// SDKs read a stream as events whatever its label, and some servers give it none.
	a.events = media == "text/event-stream" || c.Stream && media != "application/json"
	a.stream = a.events || c.streams
	a.json.Visitor = (*answerVisitor)(a)
	return a
}

// IsEncoded reports whether the body that goes with h is compressed.
func IsEncoded(h http.Header) bool {
	encoding := h.Get("Content-Encoding")
	return encoding != "" && encoding != "identity"
}

// IsStream reports whether the body is a series of events.
func (a *Answer) IsStream() bool { return a.stream }

// Scan reads the next piece of the body.
func (a *Answer) Scan(p []byte) {
	if a.events {
		a.splitter.split(p, a)
	} else {
		a.json.Scan(p)
	}
}

func (a *Answer) data(p []byte) {
	if a.blank {
		p = bytes.TrimLeft(p, " \n")
		a.blank = len(p) == 0
		if !a.blank && p[0] == '[' { // [DONE]
			a.opened, a.finished = true, true
		}
	}
	a.json.Scan(p)
}

func (a *Answer) endEvent() {
	a.opened = a.opened || a.json.Broken()
	a.blank, a.current = true, event{}
	a.json.Reset()
}

// Opening reports whether a stream's first event has been read, pings aside. If that event was an
// error that may pass, the Failure has a status.
func (a *Answer) Opening() (f Failure, known bool) {
	return a.opening, a.opened || !a.events && a.json.Broken()
}

// Result is what an answer said of itself.
type Result struct {
	Usage Usage
	Model string // the model that answered, if it was named
	// Complete is set if Usage is the provider's last word. Otherwise more may have been billed.
	Complete bool
	// OtherModels is set if another model took part, such as an advisor, at a price of its own.
	OtherModels bool
	// Failed is set if the body held an error.
	Failed bool
	// Unreadable is set if the body was not in the API's format.
	Unreadable bool
}

// Result sums up the body so far. whole says that it was read to its end.
func (a *Answer) Result(whole bool) Result {
	// A proxy may end a stream neatly when its source breaks, but then Anthropic's lacks its last count.
	ended := !a.stream || a.finished || whole && a.api != Anthropic && !a.failed
	usage := a.usage.normal(a.api)
	return Result{
		Usage: usage, Model: gjson.ParseBytes(a.model).Str, OtherModels: a.usage.otherModels, Failed: a.failed,
		Complete:   ended && usage.Input > 0, // no prompt is empty, so a zero stands for no count
		Unreadable: !a.counted && (a.json.Broken() || a.events && whole && !a.opened),
	}
}

// answerVisitor keeps the methods of jsonpick.Visitor out of Answer's own.
type answerVisitor Answer

func (a *answerVisitor) Member(depth int, key []byte) jsonpick.Action {
	a.nested = depth > 1
	switch string(key) {
	case "usage", "usageMetadata":
		return a.keep(usageMember, true)
	case "model", "modelVersion":
		return a.keep(modelMember, true)
	case "finish_reason", "finishReason":
		return a.keep(finishMember, true)
	case "error":
		return a.keep(errorMember, true)
	case "type":
		return a.keep(typeMember, !a.nested)
	case "code":
		return a.keep(codeMember, !a.nested)
	case "message":
		if a.api != Anthropic {
			return a.keep(messageMember, !a.nested && !a.opened)
		}
		fallthrough
	case "response", "choices", "candidates", "x_groq":
		if !a.nested {
			return jsonpick.Enter
		}
	}
	return jsonpick.Skip
}

func (a *answerVisitor) keep(m member, wanted bool) jsonpick.Action {
	if !wanted {
		return jsonpick.Skip
	}
	a.member = m
	return jsonpick.Keep
}

func (a *answerVisitor) Value(text []byte) {
	if string(text) == "null" || string(text) == `""` {
		return
	}
	switch a.member {
	case usageMember:
		if a.usage.update(gjson.ParseBytes(text)) {
			a.counted = true
			a.finished = a.finished || a.api == Responses || a.api == Anthropic && !a.nested
		}
	case modelMember:
		a.model = append(a.model[:0], text...)
	case finishMember:
		a.finished = true
	case typeMember:
		a.current.ping, a.current.flatError = string(text) == `"ping"`, string(text) == `"error"`
	case errorMember:
		a.current.error = string(text)
	case codeMember:
		a.current.code = string(text)
	case messageMember:
		a.current.message = string(text)
	}
}

func (a *answerVisitor) End() {
	detail := a.current.errorObject()
	a.failed = a.failed || detail != ""
	if !a.opened && !a.current.ping {
		a.opened, a.opening = true, failureOf(detail)
	}
	a.current = event{}
}
