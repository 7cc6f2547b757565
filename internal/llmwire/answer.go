package llmwire

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"mime"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/internal/jsonpick"
)

// framing is how a body is cut into events.
type framing uint8

const (
	plainJSON  framing = iota // one object, an array of them, or one on each line
	sentEvents                // server-sent events
	awsFrames
)

// Answer reads a successful answer's body as it passes, in bounded memory.
type Answer struct {
	api                API
	stream, hasEffects bool
	framing            framing
	splitter           eventSplitter
	frames             frameSplitter
	json               jsonpick.Scanner

	cursor
	blank   bool // the event has had only white space
	current event

	usage             reported
	model, id         []byte // as JSON
	counted, finished bool
	outputs, textSize int64 // events with output, and the bytes of their text
	sawEvent, failed  bool
	opened            bool
	failure           Failure // the first error, if it may pass
	failedAtOpening   bool
}

// NewAnswer returns a reader for the answer to c, which came with the headers h.
func NewAnswer(c *Call, h http.Header) *Answer {
	media, _, _ := mime.ParseMediaType(h.Get("Content-Type"))
	a := &Answer{api: c.API, hasEffects: c.HasEffects, blank: true}
	switch {
	case media == "text/event-stream":
		a.framing = sentEvents
	case media == "application/json" || !c.Stream || c.API == Ollama:
	case c.API == Converse || c.API == Invoke:
		a.framing = awsFrames
	default: // SDKs read a stream as events whatever its label, and some servers give it none
		a.framing = sentEvents
	}
	a.stream = a.framing != plainJSON || c.has(streams) || c.API == Ollama && c.Stream
	a.counted = c.API == Invoke && a.usage.readHeaders(h)
	a.json.Visitor = (*answerVisitor)(a)
	return a
}

// IsEncoded reports whether the body that goes with h is compressed.
func IsEncoded(h http.Header) bool {
	encoding := h.Get("Content-Encoding")
	return encoding != "" && encoding != "identity"
}

// RequestID returns the name by which the provider's logs know a request, from the headers of its answer.
func RequestID(h http.Header) string {
	return cmp.Or(h.Get("X-Request-Id"), h.Get("Request-Id"), h.Get("X-Amzn-Requestid"), h.Get("Apim-Request-Id"))
}

// IsStream reports whether the body is a series of events.
func (a *Answer) IsStream() bool { return a.stream }

// Scan reads the next piece of the body.
func (a *Answer) Scan(p []byte) {
	switch a.framing {
	case sentEvents:
		a.splitter.split(p, a)
	case awsFrames:
		a.frames.split(p, a.frame)
	default:
		a.json.Scan(p)
	}
}

func (a *Answer) data(p []byte) {
	if a.blank {
		p = bytes.TrimLeft(p, " \n")
		a.blank = len(p) == 0
		if !a.blank && p[0] == '[' { // [DONE]
			a.sawEvent, a.opened, a.finished = true, true, true
		}
	}
	a.json.Scan(p)
}

func (a *Answer) endEvent() {
	if a.json.Broken() {
		a.sawEvent, a.opened = true, true
	}
	a.blank, a.current = true, event{}
	a.json.Reset()
}

func (a *Answer) frame(f frame) {
	switch {
	case f.exception != "":
		a.fail(Failure{Status: statusOf(f.exception), Body: string(f.payload), Exception: strings.ToUpper(f.exception[:1]) + f.exception[1:]})
	case f.payload == nil:
		a.opened = true
	case f.event == "chunk": // Invoke wraps each of the model's own events
		inner, _ := base64.StdEncoding.DecodeString(gjson.GetBytes(f.payload, "bytes").Str) // what is not JSON counts for nothing
		a.json.Scan(inner)
	default:
		a.current.preamble = f.event == "messageStart" || f.event == "contentBlockStart"
		a.json.Scan(f.payload)
	}
	a.sawEvent = true
	a.endEvent()
}

// take is told of each event, and of the one object of an answer that is not a stream.
func (a *Answer) take(e *event) {
	a.sawEvent = true
	if e.output {
		a.outputs, a.textSize = a.outputs+1, a.textSize+int64(e.textSize)
	}
	if object := e.errorObject(); object != "" {
		uncoded := 0 // outside a stream, a bare message is as likely to be about the request
		if a.stream {
			uncoded = http.StatusInternalServerError
		}
		a.fail(failureOf(object, uncoded))
	}
	// Once the provider has begun a call with side effects, no error can show that it did not run.
	waiting := a.stream && (e.ping || e.preamble && !e.output && !e.last && !a.hasEffects)
	a.opened = a.opened || !waiting
}

func (a *Answer) fail(f Failure) {
	if !a.failed {
		a.failed, a.failure, a.failedAtOpening = true, f, !a.opened
	}
	a.opened = true
}

func (a *Answer) isBroken() bool {
	return a.frames.broken || a.framing == plainJSON && a.json.Broken()
}

// Opening reports whether the answer has shown its first output, or has ended without any. Pings, and
// events that only announce an answer, are not output. If an error that may pass came first, the
// Failure has a status.
func (a *Answer) Opening() (f Failure, known bool) {
	if a.failedAtOpening {
		f = a.failure
	}
	return f, a.opened || a.isBroken() || a.splitter.foreign && !a.sawEvent
}

// Failure returns the answer's first error, wherever it came.
func (a *Answer) Failure() Failure { return a.failure }

// IsPreamble reports whether a stream has had nothing but comments, pings and events that announce its output.
func (a *Answer) IsPreamble() bool {
	return a.stream && !a.opened && !a.isBroken() && !a.splitter.foreign && (a.sawEvent || len(a.splitter.name) == 0)
}

// IsCutShort reports whether a stream with output has yet to say that it is over. It is false for
// the formats that gateways copy, some of which never say so.
func (a *Answer) IsCutShort() bool {
	return a.outputs > 0 && !a.finished && !a.failed && (a.api == Anthropic || a.api == Converse || a.api == Ollama)
}

// ID returns the id in the body, if there was one.
func (a *Answer) ID() string { return gjson.ParseBytes(a.id).Str }

// OutputSeen estimates the tokens of a stream so far, from its text. No event has less than one.
func (a *Answer) OutputSeen() int64 { return min(max(a.outputs, a.textSize/bytesPerToken), MaxCount) }

// Result is what an answer said of itself.
type Result struct {
	Usage Usage
	Model string // the model that answered, if it was named
	// Complete is set if Usage is the provider's last word. Otherwise more may have been billed.
	Complete bool
	// OtherCharges is set if something was used that has a price of its own: a second model, a web search, sound or a generated image.
	OtherCharges bool
	// Failed is set if the body held an error.
	Failed bool
	// Unreadable is set if the body was not in the API's format.
	Unreadable bool
}

// Result sums up the body so far. whole says that it was read to its end.
func (a *Answer) Result(whole bool) Result {
	// A proxy may end a stream neatly when its source breaks, but then Anthropic's lacks its last count.
	ended := !a.stream || a.finished || whole && a.api != Anthropic && a.api != Invoke && !a.failed
	usage := a.usage.normal(a.api)
	return Result{
		Usage: usage, Model: gjson.ParseBytes(a.model).Str, OtherCharges: a.usage.otherCharges, Failed: a.failed,
		Complete:   ended && usage.Input > 0, // no prompt is empty, so a zero stands for no count
		Unreadable: !a.counted && (a.json.Broken() || a.frames.broken || a.framing != plainJSON && whole && !a.sawEvent && !a.IsPreamble()),
	}
}
