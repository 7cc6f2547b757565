package llmwire

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	jsonType  = "application/json"
	eventType = "text/event-stream; charset=utf-8"
)

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func answer(t testing.TB, path, contentType, body string, piece int) *Answer {
	a := NewAnswer(mustParse(t, path, "{}"), http.Header{"Content-Type": {contentType}})
	for p := range slices.Chunk([]byte(body), piece) {
		a.Scan(p)
	}
	return a
}

const messageStart = `{"type":"message_start","message":{"model":"c-1","usage":{"input_tokens":10,"output_tokens":1,` +
	`"cache_read_input_tokens":200,"cache_creation_input_tokens":30,"cache_creation":{"ephemeral_1h_input_tokens":20}}}}`

var answers = []struct {
	name, path, contentType, body string
	closedEarly                   bool
	want                          Result
}{
	{"chat", chatPath, jsonType,
		`{"choices":[{"message":{"content":"\"usage\":{}","usage":{"prompt_tokens":9}}}],"model":"g-1","usage":{"prompt_tokens":100,"completion_tokens":40,` +
			`"prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":5},"completion_tokens_details":{"reasoning_tokens":30}}}`,
		true, Result{Usage: Usage{100, 60, 5, 0, 0, 40, 30}, Model: "g-1", Complete: true}},
	{"chat stream, closed at DONE", chatPath, eventType,
		events(`{"model":"g-1","choices":[{"delta":{}}],"usage":null}`, `{"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":4}}`, "[DONE]"),
		true, Result{Usage: Usage{Input: 3, Output: 4}, Model: "g-1", Complete: true}},
	{"chat stream with no usage", chatPath, eventType, events(`{"choices":[{"finish_reason":"stop"}]}`, "[DONE]"), false, Result{}},
	{"running totals, cut", chatPath, eventType, events(`{"choices":[{"finish_reason":null}],"usage":{"prompt_tokens":3,"completion_tokens":1}}`),
		true, Result{Usage: Usage{Input: 3, Output: 1}}},
	{"Groq", chatPath, eventType, events(`{"choices":[{"finish_reason":"stop"}],"x_groq":{"usage":{"prompt_tokens":3}}}`),
		true, Result{Usage: Usage{Input: 3}, Complete: true}},
	{"CRLF, CR, comments, a byte order mark and several lines of data", chatPath, eventType,
		"\uFEFFdata:{\"usage\":\r\n: {\"usage\":1\r\nid: 1\rdata: {\"prompt_tokens\":\ndatabase: 9\ndata: 5}}\r\n\r\n",
		false, Result{Usage: Usage{Input: 5}, Complete: true}},
	{"a broken event spoils no other", chatPath, eventType, events(`{"a":"`, `oops`, `{"usage":{"prompt_tokens":5}}`),
		false, Result{Usage: Usage{Input: 5}, Complete: true}},
	{"Responses stream", responsesPath, eventType,
		events(`{"type":"response.created","response":{"usage":null,"error":null}}`, `{"type":"response.incomplete","response":{"model":"o-1","usage":`+
			`{"input_tokens":100,"output_tokens":9,"input_tokens_details":{"cached_tokens":60},"output_tokens_details":{"reasoning_tokens":8}}}}`),
		true, Result{Usage: Usage{Input: 100, Cached: 60, Output: 9, Reasoning: 8}, Model: "o-1", Complete: true}},
	{"background response", responsesPath, jsonType, `{"status":"queued","usage":null}`, false, Result{}},
	{"embeddings", "/v1/embeddings", jsonType, `{"data":[{"embedding":[0.1,-2e-3]}],"usage":{"prompt_tokens":8,"total_tokens":8}}`,
		false, Result{Usage: Usage{Input: 8}, Complete: true}},
	{"Anthropic stream", messagesPath, eventType,
		events(messageStart, `{"type":"message_delta","usage":{"output_tokens":5}}`, `{"type":"message_delta","usage":{"input_tokens":null,"output_tokens":50}}`),
		true, Result{Usage: Usage{240, 200, 30, 20, 0, 50, 0}, Model: "c-1", Complete: true}},
	{"Anthropic stream that fails", messagesPath, eventType, events(messageStart, `{"type":"error","error":{"type":"overloaded_error"}}`),
		false, Result{Usage: Usage{240, 200, 30, 20, 0, 1, 0}, Model: "c-1", Failed: true}},
	{"Anthropic compaction", messagesPath, jsonType,
		`{"usage":{"input_tokens":10,"output_tokens":2,"iterations":[{"type":"compaction","input_tokens":500,"output_tokens":70,"cache_read_input_tokens":3},{"type":"message","input_tokens":10}]}}`,
		false, Result{Usage: Usage{Input: 513, Cached: 3, Output: 72}, Complete: true}},
	{"Gemini array", geminiStream, jsonType,
		`[{"usageMetadata":{"promptTokenCount":9}},` + "\r\n" + `{"candidates":[{"finishReason":"STOP"}],"modelVersion":"f-1","usageMetadata":` +
			`{"promptTokenCount":100,"toolUsePromptTokenCount":7,"cachedContentTokenCount":60,"candidatesTokenCount":10,"thoughtsTokenCount":30}}`,
		true, Result{Usage: Usage{Input: 107, Cached: 60, Output: 40, Reasoning: 30}, Model: "f-1", Complete: true}},
	{"Gemini array, cut", geminiStream, jsonType, `[{"usageMetadata":{"promptTokenCount":9}},`, true, Result{Usage: Usage{Input: 9}}},
	{"absurd counts", chatPath, jsonType, `{"usage":{"prompt_tokens":1,"completion_tokens":1e300,"prompt_tokens_details":{"cached_tokens":7}}}`,
		false, Result{Usage: Usage{Input: 7, Cached: 7, Output: MaxCount}, Complete: true}},
	{"usage with no counts", chatPath, jsonType, `{"usage":{"prompt_tokens":-1,"completion_tokens":"4"}}`, false, Result{}},
	{"a gateway that fills in every format's names", chatPath, jsonType,
		`{"usage":{"prompt_tokens":10,"completion_tokens":79,"prompt_tokens_details":{"cached_tokens":4},"input_tokens":0,"output_tokens":0,"cache_read_input_tokens":0}}`,
		false, Result{Usage: Usage{Input: 10, Cached: 4, Output: 79}, Complete: true}},
	{"zeros in place of usage", chatPath, eventType, events(`{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":0,"completion_tokens":0}}`, "[DONE]"),
		false, Result{}},
	{"zeros after the usage", chatPath, eventType, events(`{"usage":{"prompt_tokens":3,"completion_tokens":4}}`, `{"usage":{"prompt_tokens":0,"completion_tokens":0}}`),
		false, Result{Usage: Usage{Input: 3, Output: 4}, Complete: true}},
	{"a last count with zeros for the prompt", messagesPath, eventType,
		events(messageStart, `{"type":"message_delta","usage":{"input_tokens":0,"cache_read_input_tokens":0,"output_tokens":50}}`),
		false, Result{Usage: Usage{240, 200, 30, 20, 0, 50, 0}, Model: "c-1", Complete: true}},
	{"a last count that moves the prompt to the cache", messagesPath, eventType,
		events(`{"message":{"usage":{"input_tokens":90}}}`, `{"usage":{"input_tokens":0,"cache_read_input_tokens":90,"output_tokens":5}}`),
		false, Result{Usage: Usage{Input: 90, Cached: 90, Output: 5}, Complete: true}},
	{"reasoning beside the output, as at xAI", chatPath, jsonType,
		`{"usage":{"prompt_tokens":32,"completion_tokens":9,"total_tokens":135,"completion_tokens_details":{"reasoning_tokens":94}}}`,
		false, Result{Usage: Usage{Input: 32, Output: 103, Reasoning: 94}, Complete: true}},
	{"reasoning in the total alone", chatPath, jsonType, `{"usage":{"prompt_tokens":5,"completion_tokens":10,"total_tokens":500}}`,
		false, Result{Usage: Usage{Input: 5, Output: 495}, Complete: true}},
	{"embeddings with a total alone", "/v1/embeddings", jsonType, `{"usage":{"total_tokens":8}}`, false, Result{Usage: Usage{Input: 8}, Complete: true}},
	{"a chat with a total alone", chatPath, jsonType, `{"usage":{"total_tokens":8}}`, false, Result{}},
	{"DeepSeek's cache", chatPath, jsonType, `{"usage":{"prompt_tokens":90,"completion_tokens":4,"prompt_cache_hit_tokens":64,"prompt_cache_miss_tokens":26}}`,
		false, Result{Usage: Usage{Input: 90, Cached: 64, Output: 4}, Complete: true}},
	{"OpenAI's long-lived cache", "/v1/responses/compact", jsonType, `{"output":[],"usage":{"input_tokens":90,"output_tokens":4,` +
		`"input_tokens_details":{"cache_write_tokens":50,"cache_write_tokens_details":{"ttl_12h_tokens":30,"ttl_30m_tokens":20}}}}`,
		false, Result{Usage: Usage{Input: 90, CacheWrite: 50, CacheWrite12h: 30, Output: 4}, Complete: true}},
	{"Converse", "/model/m/converse", jsonType, `{"output":{"message":{}},"usage":{"inputTokens":10,"outputTokens":4,"totalTokens":244,` +
		`"cacheReadInputTokens":200,"cacheWriteInputTokens":30,"cacheDetails":[{"inputTokens":20,"ttl":"1h"},{"inputTokens":10,"ttl":"5m"}]}}`,
		false, Result{Usage: Usage{240, 200, 30, 20, 0, 4, 0}, Complete: true}},
	{"Converse stream", converseStream, framesType, converseStart + converseText + awsEvent("metadata", `{"usage":{"inputTokens":10,"outputTokens":4}}`),
		true, Result{Usage: Usage{Input: 10, Output: 4}, Complete: true}},
	{"a frame too long to hold spoils no other", converseStream, framesType,
		awsEvent("contentBlockDelta", strings.Repeat(" ", maxFrame)) + awsEvent("metadata", `{"usage":{"inputTokens":10}}`),
		false, Result{Usage: Usage{Input: 10}, Complete: true}},
	{"frames that are not", converseStream, framesType, "<html>Bad gateway</html>", false, Result{Unreadable: true}},
	{"Claude behind Invoke", invokeStream, framesType, awsChunk(messageStart) + awsChunk(`{"type":"message_delta","usage":{"output_tokens":5}}`) +
		awsChunk(`{"type":"message_stop","amazon-bedrock-invocationMetrics":{"inputTokenCount":10,"outputTokenCount":6}}`),
		false, Result{Usage: Usage{240, 200, 30, 20, 0, 6, 0}, Model: "c-1", Complete: true}},
	{"Llama behind Invoke", invokeStream, framesType, awsChunk(`{"generation":"Hi","amazon-bedrock-invocationMetrics":{"inputTokenCount":7,"outputTokenCount":1}}`),
		true, Result{Usage: Usage{Input: 7, Output: 1}, Complete: true}},
	{"Ollama", "/api/chat", linesType, ollamaText + `{"model":"l","done":true,"prompt_eval_count":26,"prompt_eval_cached_count":20,"eval_count":9}` + "\n",
		true, Result{Usage: Usage{Input: 26, Cached: 20, Output: 9}, Model: "l", Complete: true}},
	{"Ollama's embeddings", "/api/embed", jsonType, `{"embeddings":[[0.1]],"prompt_eval_count":8}`, false, Result{Usage: Usage{Input: 8}, Complete: true}},
	{"HTML", chatPath, "text/html", `<p>{"usage":{"prompt_tokens":1}}`, false, Result{Unreadable: true}},
	{"a stream with no events", chatPath, eventType, "hello\n\n", false, Result{Unreadable: true}},
}

func TestAnswer(t *testing.T) {
	for _, tc := range answers {
		for _, piece := range []int{1, 7, 1 << 20} {
			if got := answer(t, tc.path, tc.contentType, tc.body, piece).Result(!tc.closedEarly); got != tc.want {
				t.Errorf("%s, in pieces of %d:\n got %+v\nwant %+v", tc.name, piece, got, tc.want)
			}
		}
	}
}

func TestOpening(t *testing.T) {
	const undecided = -1
	for body, want := range map[string]int{
		": wait\n\n" + events(`{"type":"ping"}`) + `data: {"err`:                          undecided,
		events(`{"type":"ping"}`, `{"type":"error","error":{"type":"overloaded_error"}}`): 529,
		events(`{"error":{"code":"rate_limit_exceeded","type":"server_error"}}`):          429,
		events(`{"type":"error","code":"server_error","message":"oops"}`):                 500,
		events(`{"error":{"code":503,"status":"UNAVAILABLE"}}`):                           503,
		events(`{"choices":[],"error":{"code":502}}`):                                     502,
		events(`{"error":{"code":400,"type":"invalid_request_error"}}`):                   0,
		events(`{"choices":[{"delta":{"error":{"code":503}}}]}`):                          0,
		events(`{"choices":[]}`, `{"error":{"code":503}}`):                                503,
		events(`{"error":{"code":"429"}}`):                                                429,
		events(`{"error":{"code":400,"type":"server_error"}}`):                            0,
		events(`{"error":{"code":408}}`):                                                  504,
		events(`{"error":{"message":"oops"}}`):                                            500,
		events(`{"type":"response.failed","response":{"error":null}}`):                    500,
		events(`{"choices":[{"delta":{},"finish_reason":"error"}]}`):                      500,
		events(`{"choices":[{"delta":{},"finish_reason":"stop"}]}`):                       0,
		events(`{"token":"a format of its own"}`, `{"error":{"code":503}}`):               0,
		events("[DONE]"): 0,
		events("text"):   0,
	} {
		failure, known := answer(t, chatPath, eventType, body, 3).Opening()
		if !known {
			failure.Status = undecided
		}
		if failure.Status != want {
			t.Errorf("%q: status %d, want %d", body, failure.Status, want)
		}
	}
}

func TestAReplyReadsAsAWholeAnswerThatUsedNothing(t *testing.T) {
	for _, path := range []string{chatPath, responsesPath, messagesPath, geminiPath, geminiStream, geminiStream + "?alt=sse"} {
		for _, body := range []string{`{}`, `{"stream":true}`} {
			c := mustParse(t, path, body)
			contentType, reply := c.Reply("Sorry,\n\"friend\"", time.Now())
			got := answer(t, path, contentType, reply, 5).Result(true)
			if got.Usage != (Usage{}) || got.Failed || got.Unreadable || !strings.Contains(reply, `"Sorry,\n\"friend\""`) {
				t.Errorf("%s %s: %+v from %s", path, body, got, reply)
			}
		}
	}
}

func FuzzAnswerDoesNotDependOnPieces(f *testing.F) {
	for i, tc := range answers {
		f.Add(tc.body[:min(len(tc.body), 4096)], uint8(i), uint8(i))
	}
	f.Fuzz(func(t *testing.T, body string, format, piece uint8) {
		tc := answers[int(format)%len(answers)]
		got := answer(t, tc.path, tc.contentType, body, int(piece)+1).Result(true)
		if whole := answer(t, tc.path, tc.contentType, body, len(body)+1).Result(true); got != whole {
			t.Fatalf("in pieces %+v, whole %+v", got, whole)
		}
		u := got.Usage
		if min(u.Cached, u.CacheWriteHour, u.CacheWrite12h, u.CacheWrite-u.CacheWriteHour-u.CacheWrite12h, u.Input-u.Cached-u.CacheWrite, u.Reasoning, u.Output-u.Reasoning) < 0 {
			t.Fatalf("a part of %+v is negative", u)
		}
	})
}

type eventLog struct{ strings.Builder }

func (l *eventLog) data(p []byte) { l.Write(p) }
func (l *eventLog) endEvent()     { l.WriteString("<end>") }

func FuzzSplitterAgreesWithReadingByLines(f *testing.F) {
	f.Add("data: a\r\ndata:b\r\r\n\n:c\ndata\n\nevent: x\n\ndata:\r\rdata: tail", uint8(0))
	lineEnd := regexp.MustCompile("\r\n|\r|\n")
	f.Fuzz(func(t *testing.T, stream string, piece uint8) {
		var got, want eventLog
		var s eventSplitter
		for p := range slices.Chunk([]byte(stream+"x\n"), int(piece)+1) {
			s.split(p, &got)
		}
		hasData := false
		for _, line := range lineEnd.Split(stream+"x", -1) {
			if data, ok := strings.CutPrefix(strings.TrimPrefix(line, byteOrder), "data:"); ok {
				want.WriteString(data + "\n")
				hasData = true
			} else if line == "" && hasData {
				want.endEvent()
				hasData = false
			}
		}
		if got.String() != want.String() {
			t.Fatalf("got %q, want %q", got.String(), want.String())
		}
	})
}
