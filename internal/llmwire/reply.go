package llmwire

import (
	"fmt"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// replyID marks an answer that no provider made.
const replyID = `"steady-last-resort"`

// Reply returns text as a whole answer to c, in the form that c asked for, with no tokens used.
// c generates text, and its endpoint is not secondary.
func (c *Call) Reply(text string, now time.Time) (contentType, body string) {
	r := reply{model: quote(c.Model), text: quote(text), created: now.Unix()}
	var events []string
	switch c.API {
	case Responses:
		body, events = r.responses()
	case Anthropic:
		body, events = r.anthropic()
	case Gemini:
		body = r.gemini()
		events = []string{body}
	default:
		body, events = r.chat()
	}
	switch {
	case !c.Stream:
		return "application/json", body
	case c.API == Gemini && c.URL.Query().Get("alt") != "sse":
		return "application/json", "[" + body + "]"
	}
	var stream strings.Builder
	for _, data := range events {
		if name := gjson.Get(data, "type").Str; name != "" {
			stream.WriteString("event: " + name + "\n")
		}
		stream.WriteString("data: " + data + "\n\n")
	}
	return "text/event-stream", stream.String()
}

// reply holds JSON strings.
type reply struct {
	model, text string
	created     int64
}

func (r reply) chat() (whole string, events []string) {
	completion := func(object, choice, rest string) string {
		return fmt.Sprintf(`{"id":%s,"object":%q,"created":%d,"model":%s,"choices":[{"index":0,%s}]%s}`,
			replyID, object, r.created, r.model, choice, rest)
	}
	message := `{"role":"assistant","content":` + r.text + `}`
	const usage = `,"usage":{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0}`
	return completion("chat.completion", `"message":`+message+`,"finish_reason":"stop"`, usage), []string{
		completion("chat.completion.chunk", `"delta":`+message+`,"finish_reason":null`, ""),
		completion("chat.completion.chunk", `"delta":{},"finish_reason":"stop"`, ""),
		"[DONE]",
	}
}

func (r reply) responses() (whole string, events []string) {
	part := func(text string) string { return `{"type":"output_text","text":` + text + `,"annotations":[]}` }
	item := func(status, parts string) string {
		return fmt.Sprintf(`{"id":%s,"type":"message","role":"assistant","status":%q,"content":[%s]}`, replyID, status, parts)
	}
	response := func(status, items string) string {
		return fmt.Sprintf(`{"id":%s,"object":"response","created_at":%d,"status":%q,"model":%s,"output":[%s],`+
			`"usage":{"input_tokens":0,"output_tokens":0,"total_tokens":0}}`, replyID, r.created, status, r.model, items)
	}
	const place = `"item_id":` + replyID + `,"output_index":0,"content_index":0,`
	done := item("completed", part(r.text))
	whole = response("completed", done)
	for i, e := range [][2]string{
		{"created", `"response":` + response("in_progress", "")},
		{"output_item.added", `"output_index":0,"item":` + item("in_progress", "")},
		{"content_part.added", place + `"part":` + part(`""`)},
		{"output_text.delta", place + `"delta":` + r.text},
		{"output_text.done", place + `"text":` + r.text},
		{"content_part.done", place + `"part":` + part(r.text)},
		{"output_item.done", `"output_index":0,"item":` + done},
		{"completed", `"response":` + whole},
	} {
		events = append(events, fmt.Sprintf(`{"type":"response.%s","sequence_number":%d,%s}`, e[0], i, e[1]))
	}
	return whole, events
}

func (r reply) anthropic() (whole string, events []string) {
	message := func(content, stop string) string {
		return fmt.Sprintf(`{"id":%s,"type":"message","role":"assistant","model":%s,"content":[%s],"stop_reason":%s,`+
			`"stop_sequence":null,"usage":{"input_tokens":0,"output_tokens":0}}`, replyID, r.model, content, stop)
	}
	return message(`{"type":"text","text":`+r.text+`}`, `"end_turn"`), []string{
		`{"type":"message_start","message":` + message("", "null") + `}`,
		`{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}`,
		`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":` + r.text + `}}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":0}}`,
		`{"type":"message_stop"}`,
	}
}

func (r reply) gemini() string {
	return fmt.Sprintf(`{"candidates":[{"index":0,"content":{"role":"model","parts":[{"text":%s}]},"finishReason":"STOP"}],`+
		`"usageMetadata":{"promptTokenCount":0,"totalTokenCount":0},"modelVersion":%s,"responseId":%s}`, r.text, r.model, replyID)
}
