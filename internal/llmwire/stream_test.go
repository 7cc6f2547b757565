package llmwire

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const (
	framesType     = "application/vnd.amazon.eventstream"
	linesType      = "application/x-ndjson"
	converseStream = "/model/m/converse-stream"
	invokeStream   = "/model/m/invoke-with-response-stream"
	ollamaText     = `{"model":"l","message":{"role":"assistant","content":"12345678"},"done":false}` + "\n"
)

var (
	converseStart = awsEvent("messageStart", `{"p":"abc","role":"assistant"}`)
	converseText  = awsEvent("contentBlockDelta", `{"contentBlockIndex":0,"delta":{"text":"12345678"},"p":"abcdefghijklmnop"}`)
	awsThrottle   = awsFrame(`{"message":"Too many tokens"}`, ":message-type", "exception", ":exception-type", "throttlingException")
)

func awsFrame(payload string, header ...string) string {
	var headers []byte
	for i := 0; i < len(header); i += 2 {
		headers = append(append(append(headers, byte(len(header[i]))), header[i]...), 7)
		headers = append(binary.BigEndian.AppendUint16(headers, uint16(len(header[i+1]))), header[i+1]...)
	}
	sum := func(p []byte) []byte { return binary.BigEndian.AppendUint32(p, crc32.ChecksumIEEE(p)) }
	lengths := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(16+len(headers)+len(payload))), uint32(len(headers)))
	return string(sum(append(append(sum(lengths), headers...), payload...)))
}

func awsEvent(name, payload string) string {
	return awsFrame(payload, ":message-type", "event", ":event-type", name)
}

func awsChunk(inner string) string {
	return awsEvent("chunk", `{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(inner))+`"}`)
}

func TestEachVendorsStreamOpensAtItsFirstOutput(t *testing.T) {
	chatStart := events(`{"choices":[],"prompt_filter_results":[{}]}`, `{"choices":[{"delta":{"role":"assistant","content":"","refusal":null,"tool_calls":[]}}]}`)
	chatError := events(`{"choices":[{"delta":{"content":""},"finish_reason":"error"}],"error":{"code":502}}`)
	claudeStart := []string{messageStart, `{"type":"content_block_start","content_block":{"type":"text","text":""}}`, `{"type":"ping"}`}
	const claudeText = `{"type":"content_block_delta","delta":{"type":"text_delta","text":"12345678"}}`
	for name, tc := range map[string]struct {
		path, contentType, preamble, output, failure string // each output is two tokens
		status                                       int
	}{
		"chat":      {chatPath, eventType, chatStart, events(`{"choices":[{"delta":{"content":"12345678"}}],"obfuscation":"abcdefghijklm"}`), chatError, 502},
		"reasoning": {chatPath, eventType, chatStart, events(`{"choices":[{"delta":{"reasoning":"12345678","reasoning_details":[{"text":"12345678"}]}}]}`), chatError, 502},
		"a tool":    {chatPath, eventType, chatStart, events(`{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"12345678"}}]}}]}`), chatError, 502},
		"legacy":    {"/v1/completions", eventType, events(`{"choices":[{"text":""}]}`), events(`{"choices":[{"text":"12345678"}]}`), chatError, 502},
		"Responses": {responsesPath, eventType,
			events(`{"type":"response.created","response":{"error":null,"text":{"verbosity":"low"}}}`, `{"type":"response.in_progress"}`, `{"type":"keepalive"}`,
				`{"type":"response.output_item.added","item":{}}`, `{"type":"response.content_part.added","part":{"text":""}}`),
			events(`{"type":"response.output_text.delta","delta":"12345678"}`, `{"type":"response.output_text.done","text":"12345678"}`),
			events(`{"type":"response.failed","response":{"error":{"code":"rate_limit_exceeded"}}}`), 429},
		"Anthropic": {messagesPath, eventType, events(claudeStart...), events(claudeText), events(`{"type":"error","error":{"type":"overloaded_error"}}`), 529},
		"Gemini": {geminiStream, eventType, events(`{"candidates":[{"content":{"role":"model","parts":[{"text":""}]}}],"usageMetadata":{"promptTokenCount":9}}`),
			events(`{"candidates":[{"content":{"parts":[{"text":"12345678"},{"thoughtSignature":"abcdefghijklmnopqrstuvwxyz"}]}}]}`), events(`{"error":{"code":503}}`), 503},
		"Converse": {converseStream, framesType, converseStart, converseText, awsThrottle, 429},
		"Invoke":   {invokeStream, framesType, awsChunk(claudeStart[0]) + awsChunk(claudeStart[1]), awsChunk(claudeText), awsThrottle, 429},
		"Ollama":   {"/api/chat", linesType, `{"message":{"role":"assistant","content":""},"done":false}` + "\n", ollamaText, `{"error":"the runner stopped"}`, 500},
	} {
		read := func(parts ...string) *Answer { return answer(t, tc.path, tc.contentType, strings.Join(parts, ""), 3) }
		if a := read(tc.preamble); !a.IsPreamble() || a.OutputSeen() != 0 {
			t.Errorf("%s: the preamble is taken for output", name)
		}
		if failure, _ := read(tc.preamble, tc.failure).Opening(); failure.Status != tc.status {
			t.Errorf("%s: a failure before any output has status %d, want %d", name, failure.Status, tc.status)
		}
		late := read(tc.preamble, strings.Repeat(tc.output, 10), tc.failure)
		if failure, known := late.Opening(); !known || failure.Status != 0 || late.Failure().Status != tc.status || late.OutputSeen() != 20 {
			t.Errorf("%s: opened %v with %+v, and failed with %+v after %d tokens", name, known, failure, late.Failure(), late.OutputSeen())
		}
	}
}

func TestOutputTooLongToHoldIsStillOutput(t *testing.T) {
	if a := answer(t, chatPath, eventType, events(`{"choices":[{"delta":{"content":"`+strings.Repeat("a", 1<<17)+`"}}]}`), 4096); a.IsPreamble() {
		t.Error("it was taken for a preamble")
	}
}

func TestInvokeIsCountedFromItsHeaders(t *testing.T) {
	a := NewAnswer(mustParse(t, "/model/m/invoke", "{}"), http.Header{
		"X-Amzn-Bedrock-Input-Token-Count": {"7"}, "X-Amzn-Bedrock-Output-Token-Count": {"2"}, "X-Amzn-Bedrock-Cache-Read-Input-Token-Count": {"30"},
	})
	a.Scan([]byte(`{"generation":"Hi"}`))
	if got, want := a.Result(true), (Result{Usage: Usage{Input: 37, Cached: 30, Output: 2}, Complete: true}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestIsSigned(t *testing.T) {
	for line, want := range map[string]bool{
		"/|Authorization|AWS4-HMAC-SHA256 Credential=a":       true,
		"/|Authorization|AWS4-ECDSA-P256-SHA256 Credential=a": true,
		`/|Authorization|Signature version="1"`:               true,
		"/|Content-Digest|sha-256=:a:":                        true,
		"/?X-Amz-Signature=a|Accept|*/*":                      true,
		"/|Authorization|Bearer HMAC-SHA":                     false,
	} {
		parts := strings.Split(line, "|")
		req := httptest.NewRequest(http.MethodPost, parts[0], nil)
		if req.Header.Set(parts[1], parts[2]); IsSigned(req) != want {
			t.Errorf("%s: want %v", line, want)
		}
	}
}
