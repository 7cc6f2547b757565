package llmwire

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
	geminiPath    = "/v1beta/models/flash:generateContent"
	geminiStream  = "/v1beta/models/flash:streamGenerateContent"
)

func parse(path, body string) (*Call, bool) {
	req := httptest.NewRequest(http.MethodPost, path, nil)
	return Parse(EndpointOf(req), req.URL, []byte(body))
}

func mustParse(t testing.TB, path, body string) *Call {
	t.Helper()
	c, ok := parse(path, body)
	if !ok {
		t.Fatalf("%s was not parsed", body)
	}
	return c
}

func TestEndpointOf(t *testing.T) {
	for line, want := range map[string]API{
		"POST /api/v1/chat/completions":                                Chat,
		"GET /v1/chat/completions":                                     Other,
		"POST /v1/chat/completions/chatcmpl-1":                         Unknown,
		"POST /v1/responses":                                           Responses,
		"POST /v1/responses/resp_1/cancel":                             Other,
		"POST /v1/embeddings":                                          Embeddings,
		"POST /v1/messages?beta=true":                                  Anthropic,
		"POST /v1/messages/batches":                                    Billed,
		"POST /v1/threads/t1/messages":                                 Unknown,
		"POST /v1/messages/count_tokens":                               Stateless,
		"POST /v1/files":                                               Other,
		"POST /v1/conversations":                                       Other,
		"POST " + geminiStream + "?alt=sse":                            Gemini,
		"POST /v1beta/models/m:batchGenerateContent":                   Billed,
		"POST /v1/completions":                                         Chat,
		"POST /v1/responses/compact":                                   Responses,
		"POST /model/arn%3Aaws%2Fm/converse":                           Converse,
		"POST /bots/7/converse":                                        Unknown,
		"POST /functions/f/invoke":                                     Unknown,
		"POST /v1/publishers/anthropic/models/c:streamRawPredict":      Anthropic,
		"POST /v1/publishers/anthropic/models/count-tokens:rawPredict": Stateless,
		"POST /v1/publishers/meta/models/l:rawPredict":                 Billed,
		"POST /api/chat":                                               Ollama,
	} {
		method, path, _ := strings.Cut(line, " ")
		if got := EndpointOf(httptest.NewRequest(method, path, nil)).API; got != want {
			t.Errorf("%s: API %d, want %d", line, got, want)
		}
	}
}

func TestParse(t *testing.T) {
	type facts struct {
		model                         string
		input, maxOutput              int64
		stream, hasEffects, cacheable bool
	}
	text := `"` + strings.Repeat("word", 100) + `"`
	image := `"` + strings.Repeat("A", 1<<20) + `"`
	for _, tc := range []struct {
		path, body string
		want       facts
	}{
		{chatPath, `{"messages":[{"role":"user","content":` + text + `}],"model":"a","max_tokens":50,"n":3,"stream":true}`,
			facts{model: "a", input: 100, maxOutput: 150, stream: true}},
		{chatPath, `{"metadata":{"model":"b"},"mod\u0065l":"a","max_completion_tokens":1e99,"store":false}`, facts{model: "a", maxOutput: MaxCount}},
		{chatPath, `{"model":7,"max_tokens":-5,"store":true}`, facts{hasEffects: true}},
		{chatPath, `{"messages":[{"content":[{"type":"image_url","image_url":{"url":` + image + `}}]}]}`, facts{input: mediaTokens}},
		{"/openai/deployments/eu%20one/chat/completions", `{"model":"a"}`, facts{model: "eu one"}},
		{responsesPath, `{"input":` + text + `,"instructions":` + text + `,"max_output_tokens":9,"conversation":null}`, facts{input: 200, maxOutput: 9}},
		{messagesPath, `{"thread":{"type":"continue","previous_message_id":"m"}}`, facts{hasEffects: true}},
		{messagesPath, `{"thread":{"type":"create"}}`, facts{hasEffects: true}},
		{messagesPath, `{"thread":null}`, facts{}},
		{chatPath, `{"deferred":true}`, facts{hasEffects: true}},
		{responsesPath, `{"agent_reference":{"name":"a"}}`, facts{hasEffects: true}},
		{responsesPath, `{"input":[{"type":"mcp_approval_response","approve":true}]}`, facts{hasEffects: true}},
		{responsesPath, `{"input":[{"type":"additional_tools","tools":[{"type":"mcp"}]}]}`, facts{hasEffects: true}},
		{"/v1/completions", `{"model":"a","prompt":` + text + `,"max_tokens":5,"best_of":3,"n":2}`, facts{model: "a", input: 100, maxOutput: 15}},
		{"/model/a%3A0/converse-stream", `{"inferenceConfig":{"maxTokens":9},"messages":[{"content":[{"text":` + text + `},{"image":{"source":{"bytes":` + image +
			`}}},{"cachePoint":{}}]}]}`, facts{model: "a:0", input: 100 + mediaTokens, maxOutput: 9, stream: true, cacheable: true}},
		{"/api/chat", `{"model":"l","options":{"num_predict":9},"messages":[{"images":[` + image + `,` + image + `]}]}`,
			facts{model: "l", input: 2 * mediaTokens, maxOutput: 9, stream: true}},
		{"/api/chat", `{"model":"l","stream":false,"chatId":"7"}`, facts{model: "l", hasEffects: true}},
		{responsesPath, `{"background":true}`, facts{hasEffects: true}},
		{responsesPath, `{"conversation":"conv_1"}`, facts{hasEffects: true}},
		{responsesPath, `{"tools":[{"type":"mcp"}]}`, facts{input: 4, hasEffects: true}},
		{responsesPath, `{"tools":[{"container":"c"}]}`, facts{input: 5, hasEffects: true}},
		{responsesPath, `{"tools":[{"container":{"type":"auto"}}]}`, facts{input: 8}},
		{responsesPath, `{"tools":[{},{"environment":{"type":"container_reference"}}]}`, facts{input: 13, hasEffects: true}},
		{geminiPath, `{"tools":[{"mcpServers":[{}]}]}`, facts{model: "flash", input: 6, hasEffects: true}},
		{geminiPath, `{"system_instruction":{"parts":[{"text":` + text + `,"thoughtSignature":` + image + `}]},"generation_config":{"max_output_tokens":7}}`,
			facts{model: "flash", input: 100, maxOutput: 7}},
		{responsesPath, `{"input":[{"type":"reasoning","encrypted_content":` + image + `},{"result":` + image + `,"type":"image_generation_call"}]}`,
			facts{input: mediaTokens}},
		{messagesPath, `{"messages":[{"content":[{"thinking":` + text + `,"signature":` + image + `},{"type":"redacted_thinking","data":` + image + `}]}]}`,
			facts{input: 100}},
		{messagesPath, `{"messages":[{"content":[{"type":"tool_use","input":{"file":"a.txt"}},{"source":{"type":"text","data":` + text + `}}]}]}`, facts{input: 104}},
		{geminiPath, `{"contents":[{"parts":[{"functionCall":{"args":{"file":"a.txt"}}},{"functionResponse":{"response":{"file":"hello"}}}]}]}`,
			facts{model: "flash", input: 8}},
		{"/v1/embeddings", `{"input":[[1,2,3],[4]]}`, facts{input: 4}},
		{messagesPath, `{"system":[{"type":"text","text":` + text + `,"cache_control":{"type":"ephemeral"}}]}`, facts{input: 100, cacheable: true}},
		{messagesPath, `{"messages":[{"content":[{"source":{"type":"base64","data":` + image + `}}]}],"mcp_servers":[{}]}`, facts{input: mediaTokens, hasEffects: true}},
		{geminiStream, `{"contents":[{"parts":[{"text":` + text + `},{"inlineData":{"data":` + image + `}}]}],"generationConfig":{"maxOutputTokens":7}}`,
			facts{model: "flash", input: 100 + mediaTokens, maxOutput: 7, stream: true}},
	} {
		c := mustParse(t, tc.path, tc.body)
		if got := (facts{c.Model, c.Input, c.MaxOutput, c.Stream, c.HasEffects, c.Cacheable}); got != tc.want {
			t.Errorf("%.80s: %+v, want %+v", tc.body, got, tc.want)
		}
	}
	for _, body := range []string{"", "[]", `{"model":"a"`, "model=a", `{"input":` + strings.Repeat("[", 1<<20)} {
		if _, ok := parse(chatPath, body); ok {
			t.Errorf("%.20q was parsed", body)
		}
	}
}

func TestWithModelChangesNoOtherByte(t *testing.T) {
	const body = " \n{ \"z\":1.50, \"meta\":{\"model\":\"a\"},\r\n\"model\" :\t%s , \"text\":\"\\u00e9 <a>\",\"model\":%s}\n"
	c := mustParse(t, chatPath, strings.ReplaceAll(body, "%s", `"a"`)).WithModel(`b"c`)
	if want := strings.ReplaceAll(body, "%s", `"b\"c"`); string(c.Body) != want || c.Model != `b"c` {
		t.Errorf("model %q in %q, want %q", c.Model, c.Body, want)
	}
	for _, tc := range []struct{ from, model, want string }{
		{"/a%2Fb" + geminiStream + "?alt=sse&key=k", "models/pro", "/a%2Fb/v1beta/models/pro:streamGenerateContent?alt=sse&key=k"},
		{geminiPath, "../x?y", "/v1beta/models/..%2Fx%3Fy:generateContent"},
		{"/openai/deployments/one/chat/completions?api-version=1", "second", "/openai/deployments/second/chat/completions?api-version=1"},
	} {
		c := mustParse(t, tc.from, `{"model":"a"}`).WithModel(tc.model)
		if c.URL.String() != tc.want || string(c.Body) != `{"model":"a"}` || c.Model != strings.TrimPrefix(tc.model, "models/") {
			t.Errorf("model %q at %s with %s, want %s", c.Model, c.URL, c.Body, tc.want)
		}
	}
}

func TestBodyAskingForUsage(t *testing.T) {
	for body, want := range map[string]string{
		` {"stream":true}`:                                         ` {"stream_options":{"include_usage":true},"stream":true}`,
		`{"stream":true,"stream_options":null}`:                    `{"stream":true,"stream_options":{"include_usage":true}}`,
		`{"stream":true,"stream_options":{ }}`:                     `{"stream":true,"stream_options":{"include_usage":true}}`,
		`{"stream":true,"stream_options":{"a":1}}`:                 `{"stream":true,"stream_options":{"include_usage":true,"a":1}}`,
		`{"stream":true,"stream_options":{"include_usage":false}}`: "",
		`{"stream":false}`:                                         "",
	} {
		if got := mustParse(t, chatPath, body).BodyAskingForUsage(); string(got) != want {
			t.Errorf("%s became %s, want %s", body, got, want)
		}
	}
	if c := mustParse(t, messagesPath, `{"stream":true}`); c.BodyAskingForUsage() != nil {
		t.Error("Anthropic was sent an option that it rejects")
	}
}

func FuzzCallAgreesWithEncodingJSON(f *testing.F) {
	f.Add(` {"model" : "a","stream":true,"messages":[{"content":"x"}],"model":null}`, "b")
	f.Add(`{"stream_options":{"a":[]},"stream":true,"mod\u0065l":{"x":1},"n":1e9,"max_tokens":1e18}`, "\"\n")
	f.Fuzz(func(t *testing.T, body, model string) {
		decode := func(text []byte) (fields map[string]json.RawMessage) {
			_ = json.Unmarshal(text, &fields)
			return fields
		}
		before := decode([]byte(body))
		c, ok := parse(chatPath, body)
		if ok != (before != nil) {
			t.Fatalf("parsed: %v, but encoding/json gives %s", ok, before)
		}
		if !ok || !utf8.ValidString(model) {
			return
		}
		if c.Input < 0 || c.MaxOutput < 0 || c.CanChangeModel() != (before["model"] != nil) {
			t.Fatalf("%+v", c)
		}
		changed := c.WithModel("another").WithModel(model)
		if fresh := mustParse(t, chatPath, string(changed.Body)); !reflect.DeepEqual(changed, fresh) {
			t.Fatalf("changed to %+v, which reads as %+v", changed, fresh)
		}
		after := decode(changed.Body)
		if asking := changed.BodyAskingForUsage(); asking != nil {
			after = decode(asking)
		}
		var named string
		if _ = json.Unmarshal(after["model"], &named); c.CanChangeModel() && named != model {
			t.Fatalf("%s does not name %q", changed.Body, model)
		}
		for _, field := range []string{"model", "stream_options"} {
			delete(before, field)
			delete(after, field)
		}
		if !reflect.DeepEqual(before, after) {
			t.Fatalf("%s became %s", body, changed.Body)
		}
	})
}
