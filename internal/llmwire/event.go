package llmwire

import (
	"cmp"

	"github.com/tidwall/gjson"

	"github.com/steady/steady/internal/jsonpick"
)

// event is what has been found in one event of a stream, or in the whole of any other answer.
type event struct {
	ping bool
	// preamble is set for the kinds of event that may come before any output. An event of a kind that
	// is not known is never one, so that an unfamiliar format is not held back.
	preamble bool
	output   bool // it has something that the model generated
	last     bool // it says why the answer ended
	media    bool // its text is sound, whose length says nothing of its tokens
	textSize int

	// The strings are JSON.
	error         string
	isError       bool // its type says so. The Responses API then puts code and message beside the type
	code, message string
}

// errorObject returns the event's error, or "" if it is not one.
func (e *event) errorObject() string {
	if e.error != "" || !e.isError {
		return e.error
	}
	return `{"code":` + cmp.Or(e.code, "null") + `,"message":` + cmp.Or(e.message, `""`) + `}`
}

func (e *event) setType(quoted []byte) {
	switch string(quoted) {
	case `"ping"`, `"keepalive"`:
		e.ping = true
	case `"error"`, `"response.failed"`:
		e.isError = true
	case `"message_start"`, `"content_block_start"`, `"response.created"`, `"response.queued"`, `"response.in_progress"`,
		`"response.output_item.added"`, `"response.content_part.added"`, `"response.reasoning_summary_part.added"`:
		e.preamble = true
	case `"response.audio.delta"`:
		e.media = true
	}
}

// member is a field whose value is wanted.
type member uint8

const (
	usageMember   member = iota
	metricsMember        // Bedrock's own usage, at the end of a stream
	countMember          // one of Ollama's counts, which are not in an object
	toolUsageMember
	modelMember
	idMember
	finishMember
	doneMember
	typeMember
	errorMember
	codeMember
	messageMember
	textMember
	opaqueMember // output that is not text
)

// maxOutputDepth reaches choices[].delta.tool_calls[].function.arguments.
const maxOutputDepth = 5

// cursor is where the scanner is in an event.
type cursor struct {
	member    member
	countKind int
	nested    bool // the member is not at the top of its event
	// outputFrom is the depth from which members are generated output, or 0 outside such an object.
	outputFrom int
	inChoice   bool
	// unseen is set while a kept piece of output has not arrived. One that is too long never does.
	unseen bool
}

// answerVisitor keeps the methods of jsonpick.Visitor out of Answer's own.
type answerVisitor Answer

func (a *answerVisitor) Member(depth int, key []byte) jsonpick.Action {
	a.noteUnseen()
	if a.outputFrom > 0 && depth >= a.outputFrom {
		return a.outputMember(depth, key)
	}
	a.nested, a.outputFrom = depth > 1, 0
	switch string(key) {
	case "usage", "usageMetadata":
		return a.keep(usageMember, true)
	case "tool_usage":
		return a.keep(toolUsageMember, a.api == Responses)
	case "model", "modelVersion":
		return a.keep(modelMember, true)
	case "id", "responseId":
		return a.keep(idMember, a.id == nil && (!a.nested || !a.inChoice))
	case "finish_reason", "finishReason":
		return a.keep(finishMember, true)
	case "error":
		return a.keep(errorMember, true)
	}
	if !a.nested {
		return a.topMember(key)
	}
	if a.inChoice {
		switch string(key) {
		case "delta", "message", "content":
			return a.enterOutput(depth)
		case "text":
			return a.keep(textMember, a.stream)
		}
	}
	return jsonpick.Skip
}

func (a *answerVisitor) topMember(key []byte) jsonpick.Action {
	a.inChoice = false
	switch string(key) {
	case "choices", "candidates":
		a.inChoice, a.current.preamble = true, true
		return jsonpick.Enter
	case "type":
		return a.keep(typeMember, true)
	case "code":
		return a.keep(codeMember, true)
	case "delta":
		if a.api == Responses {
			return a.keep(textMember, true)
		}
		return a.enterOutput(1)
	case "message":
		switch a.api {
		case Anthropic, Invoke:
			return jsonpick.Enter
		case Ollama:
			return a.enterOutput(1)
		}
		return a.keep(messageMember, true)
	case "response", "thinking":
		if a.api == Ollama {
			return a.keep(textMember, a.stream)
		}
		return jsonpick.Enter
	case "x_groq":
		return jsonpick.Enter
	case "done":
		return a.keep(doneMember, a.api == Ollama)
	case "prompt_eval_count", "prompt_eval_cached_count", "eval_count":
		a.countKind, _ = kindOf(string(key))
		return a.keep(countMember, true)
	// The rest come from the models behind Bedrock's Invoke.
	case "amazon-bedrock-invocationMetrics":
		return a.keep(metricsMember, a.api == Invoke)
	case "messageStart":
		a.current.preamble = true
	case "contentBlockDelta":
		return a.enterOutput(1)
	case "outputText", "generation":
		return a.keep(textMember, a.stream)
	}
	return jsonpick.Skip
}

func (a *answerVisitor) enterOutput(depth int) jsonpick.Action {
	if !a.stream {
		return jsonpick.Skip
	}
	a.outputFrom = depth + 1
	return jsonpick.Enter
}

// outputMember takes every member of a delta for output, apart from the labels.
func (a *answerVisitor) outputMember(depth int, key []byte) jsonpick.Action {
	switch string(key) {
	case "role", "type", "index", "id", "thought", "contentBlockIndex", "stop_reason", "stop_sequence":
		return jsonpick.Skip
	case "parts", "tool_calls", "function", "function_call", "delta", "toolUse", "reasoningContent":
		if depth < maxOutputDepth {
			return jsonpick.Enter
		}
	case "content", "text", "thinking", "reasoning", "reasoning_content", "refusal", "arguments", "partial_json", "input", "functionCall":
		return a.keep(textMember, true)
	}
	return a.keep(opaqueMember, true)
}

func (a *answerVisitor) keep(m member, wanted bool) jsonpick.Action {
	if !wanted {
		return jsonpick.Skip
	}
	a.member, a.unseen = m, m >= textMember
	return jsonpick.Keep
}

func (a *answerVisitor) noteUnseen() {
	if a.unseen {
		a.noteOutput(jsonpick.MaxValue)
	}
}

// noteOutput keeps an event's longest text, since some gateways send reasoning under two names.
func (a *answerVisitor) noteOutput(size int) {
	a.unseen, a.current.output = false, true
	if a.member == textMember && !a.current.media {
		a.current.textSize = max(a.current.textSize, size)
	}
}

func (a *answerVisitor) Value(text []byte) {
	a.unseen = false
	switch string(text) {
	case "null", `""`, "[]", "{}":
		return
	}
	switch a.member {
	case textMember, opaqueMember:
		a.noteOutput(len(text) - len(`""`))
	case usageMember, metricsMember:
		if a.usage.update(gjson.ParseBytes(text)) {
			a.counted = true
			a.finished = a.finished || a.member == metricsMember || a.api == Responses || a.api == Converse ||
				(a.api == Anthropic || a.api == Invoke) && !a.nested
		}
	case toolUsageMember:
		a.usage.updateTools(gjson.ParseBytes(text))
	case countMember:
		a.counted = a.usage.set(a.countKind, string(text)) || a.counted
	case modelMember:
		a.model = append(a.model[:0], text...)
	case idMember:
		a.id = append(a.id, text...)
	case finishMember:
		a.finished, a.current.last = true, true
		a.current.isError = a.current.isError || string(text) == `"error"`
	case doneMember:
		a.current.preamble, a.current.last = true, string(text) == "true"
		a.finished = a.finished || a.current.last
	case typeMember:
		a.current.setType(text)
	case errorMember:
		a.current.error = string(text)
	case codeMember:
		a.current.code = string(text)
	case messageMember:
		a.current.message = string(text)
	}
}

func (a *answerVisitor) End() {
	a.noteUnseen()
	(*Answer)(a).take(&a.current)
	a.current, a.cursor = event{}, cursor{}
}
