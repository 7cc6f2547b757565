package llm_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

// repeated gives its text so many times, at most once for each Read, as a socket gives events.
type repeated struct {
	text          string
	times, offset int
}

func (r *repeated) Read(p []byte) (int, error) {
	if r.times == 0 {
		return 0, io.EOF
	}
	n := copy(p, r.text[r.offset:])
	if r.offset += n; r.offset == len(r.text) {
		r.offset, r.times = 0, r.times-1
	}
	return n, nil
}

// shape is an answer of any length, which ends by reporting 3 tokens of input.
type shape struct {
	name, url, contentType string
	head, unit, tail       string
}

const sse = "text/event-stream"

var eventShapes = []shape{
	{"OpenAI chat", chatURL, sse, "",
		`data: {"id":"chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG","object":"chat.completion.chunk","created":1741570283,"model":"gpt-4o-2024-08-06",` +
			`"system_fingerprint":"fp_fc9f1d7035","choices":[{"index":0,"delta":{"content":" word"},"logprobs":null,"finish_reason":null}],"usage":null}` + "\n\n",
		lastWords},
	{"OpenAI Responses", host + "/v1/responses", sse, "",
		"event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","sequence_number":7,"item_id":"msg_67c9fdcf37fc8190ba82116e33fb28c5",` +
			`"output_index":0,"content_index":0,"delta":" word"}` + "\n\n",
		`data: {"type":"response.completed","response":{"usage":{"input_tokens":3}}}` + "\n\n"},
	{"Anthropic", messagesURL, sse, "",
		"event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" word"}}` + "\n\n",
		`data: {"type":"message_delta","usage":{"input_tokens":3}}` + "\n\n"},
	{"Gemini, with usage in each", host + "/v1beta/models/a:streamGenerateContent?alt=sse", sse, "",
		`data: {"candidates":[{"content":{"parts":[{"text":" word"}],"role":"model"},"index":0}],` +
			`"usageMetadata":{"promptTokenCount":3,"candidatesTokenCount":9,"totalTokenCount":12},"modelVersion":"gemini-2.5-flash"}` + "\r\n\r\n", ""},
}

var longShapes = []shape{
	eventShapes[0],
	{"One line", host + "/v1/responses", sse, `data: {"response":{"output":"`, strings.Repeat(`some \"text\" `, 2048), `","usage":{"input_tokens":3}}}` + "\n\n"},
	{"Embeddings", host + "/v1/embeddings", "application/json", `{"data":[[`, strings.Repeat("-0.0123456,", 2048), `0]],"usage":{"prompt_tokens":3}}`},
}

func (s shape) server(units int) http.RoundTripper {
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		_ = req.Body.Close()
		resp := eventStream(io.NopCloser(io.MultiReader(strings.NewReader(s.head), &repeated{text: s.unit, times: units}, strings.NewReader(s.tail))))
		resp.Header.Set("Content-Type", s.contentType)
		return resp, nil
	})
}

func (s shape) drain(t testing.TB, rt http.RoundTripper, body string) {
	resp, err := rt.RoundTrip(request(context.Background(), s.url, body))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		t.Fatal(err)
	}
}

// meter reads an answer of so many units through the preset, and returns the bytes that this allocated.
func (s shape) meter(t testing.TB, units int) uint64 {
	stack := llm.New(llm.Config{Stack: steady.Config{Base: s.server(units)}})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	s.drain(t, stack, helloStream)
	runtime.ReadMemStats(&after)
	if total := stack.Report().Total; total.Input != 3 || total.Unknown != total.Unpriced {
		t.Fatalf("%s: metered %+v", s.name, total)
	}
	return after.TotalAlloc - before.TotalAlloc
}

func (s shape) benchMetered(b *testing.B) {
	b.ReportAllocs()
	s.meter(b, b.N)
}

// benchDecoded is the least that an SDK does with each event.
func (s shape) benchDecoded(b *testing.B) {
	_, data, _ := strings.Cut(s.unit, "data: ")
	text := []byte(data)
	for b.Loop() {
		var event map[string]json.RawMessage
		if err := json.Unmarshal(text, &event); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkEvent(b *testing.B) {
	for _, s := range eventShapes {
		b.Run(s.name+"/metered", s.benchMetered)
		b.Run(s.name+"/decoded", s.benchDecoded)
	}
}

func BenchmarkCall(b *testing.B) {
	s := eventShapes[0]
	for _, tokens := range []int{100, 20_000} {
		body := `{"model":"a","messages":[{"role":"user","content":"` + strings.Repeat("word", tokens) + `"}]}`
		for name, models := range map[string][]string{"own": nil, "rewritten": {"b", "c"}} {
			b.Run(fmt.Sprint(tokens, " tokens/", name), func(b *testing.B) {
				b.ReportAllocs()
				stack := llm.New(llm.Config{Stack: steady.Config{Base: s.server(1)}, Models: models})
				for b.Loop() {
					s.drain(b, stack, body)
				}
			})
		}
	}
}

func TestFigureMeteringTime(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"Event", "Bytes", "Time", "Allocations", "Of the time to decode it"}}
	for _, s := range eventShapes {
		metered, decoded := testing.Benchmark(s.benchMetered), testing.Benchmark(s.benchDecoded)
		rows = append(rows, []string{
			s.name, fmt.Sprint(len(s.unit)), fmt.Sprint(metered.NsPerOp(), " ns"), fmt.Sprint(metered.AllocsPerOp()),
			fmt.Sprintf("%.2f", float64(metered.NsPerOp())/float64(decoded.NsPerOp())),
		})
	}
	figure.Table(t, "metering-time", rows)
}

func TestFigureMeteringMemory(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"Answer", "1 MiB", "32 MiB", "1 GiB"}}
	for _, s := range longShapes {
		row := []string{s.name}
		for _, size := range []int{1 << 20, 32 << 20, 1 << 30} {
			row = append(row, fmt.Sprint(s.meter(t, size/len(s.unit))>>10, " KiB"))
		}
		rows = append(rows, row)
	}
	figure.Table(t, "metering-memory", rows)
}

func TestMemoryDoesNotGrowWithTheAnswer(t *testing.T) {
	for s, size := range map[shape]int{longShapes[0]: 4 << 20, longShapes[1]: 33 << 20, longShapes[2]: 8 << 20} {
		if allocated := s.meter(t, size/len(s.unit)); allocated > 1<<20 {
			t.Errorf("%s: %d bytes were allocated for %d", s.name, allocated, size)
		}
	}
}
