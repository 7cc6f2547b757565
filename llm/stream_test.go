package llm_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

const (
	word      = "data: {\"choices\":[{\"delta\":{\"content\":\"Hi\"}}]}\r\n\r\n"
	lastWords = "data: {\"choices\":[],\"usage\":{\"prompt_tokens\":3,\"completion_tokens\":4}}\n\ndata: [DONE]\n\n"
	overload  = "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n"
	role      = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\n"
	comment   = ": thinking\n\n"
)

// part is a piece of a stream, or its failure, after a pause.
type part struct {
	pause time.Duration
	text  string
	err   error
}

func eventStream(body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body, ContentLength: -1}
}

func streaming(parts ...part) testkit.Step {
	return func(req *http.Request) (*http.Response, error) {
		r, w := io.Pipe()
		ctx, cancel := context.WithCancel(req.Context())
		go func() {
			for _, p := range parts {
				select {
				case <-time.After(p.pause):
				case <-ctx.Done():
					p.err = ctx.Err()
				}
				if p.err != nil {
					_ = w.CloseWithError(p.err)
					return
				}
				_, _ = io.WriteString(w, p.text)
			}
			_ = w.Close()
		}()
		return eventStream(closing{r, func() { cancel(); _ = r.Close() }}), nil
	}
}

type closing struct {
	io.Reader
	close func()
}

func (c closing) Close() error {
	c.close()
	return nil
}

func TestWhenAStreamsHeadersAndBytesArrive(t *testing.T) {
	const s = time.Second
	for name, tc := range map[string]struct {
		cfg     llm.Config
		parts   []part
		headers time.Duration
		reads   []time.Duration
	}{
		"healthy":                            {llm.Config{}, []part{{s, word, nil}, {s, "data: {", nil}, {s, "}\n\n", nil}}, s, []time.Duration{s, 2 * s, 3 * s}},
		"long silence":                       {llm.Config{}, []part{{time.Minute, word, nil}}, 10 * s, []time.Duration{time.Minute}},
		"a long preamble":                    {llm.Config{}, []part{{s, role, nil}, {time.Minute, word, nil}}, 31 * s, []time.Duration{31 * s, 61 * s}},
		"a preamble begins a model's answer": {llm.Config{ModelTimeout: 20 * s}, []part{{10 * s, role, nil}, {time.Minute, word, nil}}, 15 * s, []time.Duration{15 * s, 70 * s}},
		"a preamble and a shorter wait":      {llm.Config{FirstEventWait: 3 * s}, []part{{s, role, nil}, {time.Minute, word, nil}}, 3 * s, []time.Duration{3 * s, 61 * s}},
		"the check off":                      {llm.Config{FirstEventWait: transport.NoWait}, []part{{s, overload, nil}}, 0, []time.Duration{s}},
		"a later error":                      {llm.Config{}, []part{{0, word, nil}, {s, overload, nil}}, 0, []time.Duration{0, s}},
		"a bad request":                      {llm.Config{}, []part{{0, "data: {\"error\":{\"code\":400}}\n\n", nil}}, 0, []time.Duration{0}},
		"attempt limit":                      {llm.Config{Stack: steady.Config{Timeout: transport.TimeoutConfig{Attempt: s}}}, []part{{5 * s, word, nil}}, 5 * s, []time.Duration{5 * s}},
		"total limit":                        {llm.Config{Stack: steady.Config{Timeout: transport.TimeoutConfig{Total: 4 * s}}}, []part{{5 * s, word, nil}}, 2 * s, []time.Duration{5 * s}},
		"a model's turn":                     {llm.Config{ModelTimeout: 20 * s}, []part{{15 * s, word, nil}}, 15 * s, []time.Duration{15 * s}},
		"a shorter wait":                     {llm.Config{ModelTimeout: 4 * s, FirstEventWait: s}, []part{{5 * s, word, nil}}, s, []time.Duration{5 * s}},
	} {
		synctest.Test(t, func(t *testing.T) {
			stack, script := scripted(tc.cfg, streaming(tc.parts...))
			began := time.Now()
			resp, err := stack.RoundTrip(request(t.Context(), chatURL, helloStream))
			if err != nil || resp.StatusCode != http.StatusOK || time.Since(began) != tc.headers {
				t.Fatalf("%s: %v after %v, want headers at %v", name, err, time.Since(began), tc.headers)
			}
			defer resp.Body.Close()
			p := make([]byte, 1024)
			for i, want := range tc.reads {
				if n, err := resp.Body.Read(p); string(p[:n]) != tc.parts[i].text || time.Since(began) != want {
					t.Errorf("%s: read %q, %v at %v; want %q at %v", name, p[:n], err, time.Since(began), tc.parts[i].text, want)
				}
			}
			if _, err := resp.Body.Read(p); !errors.Is(err, io.EOF) || script.Sent() != 1 || script.Arrivals()[0].Body != helloStream {
				t.Errorf("%s: ended with %v, after %+v", name, err, script.Arrivals())
			}
		})
	}
}

func TestAStreamThatFailsBeforeItsFirstOutputIsRetried(t *testing.T) {
	for name, tc := range map[string]struct {
		parts   []part
		unknown int64
	}{
		"an overload":            {[]part{{time.Second, overload, nil}, {time.Hour, "", nil}}, 0},
		"in two pieces":          {[]part{{0, overload[:30], nil}, {time.Millisecond, overload[30:], nil}}, 0},
		"after a comment":        {[]part{{0, comment, nil}, {time.Second, overload, nil}}, 0},
		"after a preamble":       {[]part{{0, role, nil}, {time.Second, overload, nil}}, 0},
		"cut after a preamble":   {[]part{{0, role, nil}, {time.Second, "", io.ErrUnexpectedEOF}}, 1},
		"ended after a preamble": {[]part{{0, comment + role, nil}}, 1},
		"empty":                  {nil, 1},
		"cut":                    {[]part{{time.Second, "", io.ErrUnexpectedEOF}}, 1},
		"idle":                   {[]part{{time.Hour, word, nil}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg := llm.Config{Stack: steady.Config{Timeout: transport.TimeoutConfig{Idle: 2 * time.Second}}, Prices: dollarAToken}
				stack, _ := scripted(cfg, streaming(tc.parts...), streaming(part{text: word}, part{text: lastWords}))
				post(t.Context(), stack, chatURL, helloStream).Want(t, http.StatusOK, word+lastWords)
				wantTotal(t, stack, llm.Row{Requests: 2, Errors: 1, Input: 3, Output: 4, Cost: 7 * llm.Dollar, Unknown: tc.unknown})
			})
		})
	}
}

func TestAnOverloadEventOpensTheBreakerAndReachesTheCallerAsItsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := llm.Config{Stack: noRetries}
		cfg.Stack.Breaker.ConsecutiveFailures = 1
		stack, _ := scripted(cfg, streaming(part{text: overload}))
		post(t.Context(), stack, messagesURL, helloStream).Want(t, 529, `{"type":"error","error":{"type":"overloaded_error"}}`)
		wantRefusal(t, post(t.Context(), stack, messagesURL, helloStream), "breaker", breaker.ErrOpen)
	})
}

func TestNothingIsRetriedOnceTheCallerHasSeenAByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, _ := scripted(llm.Config{Models: []string{"a", "b"}}, streaming(part{text: word}, part{err: io.ErrUnexpectedEOF}))
		if got := post(t.Context(), stack, chatURL, helloStream); got.Body != word || !errors.Is(got.Err, io.ErrUnexpectedEOF) {
			t.Errorf("got %+v", got)
		}
		wantTotal(t, stack, llm.Row{Requests: 1, Errors: 1, Unknown: 1})
	})
}

func TestClosingASilentStreamEndsTheReadThatWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, _ := scripted(llm.Config{}, streaming(part{pause: time.Hour, text: word}))
		resp, err := stack.RoundTrip(request(context.Background(), chatURL, helloStream))
		if err != nil {
			t.Fatal(err)
		}
		_ = resp.Body.Close()
		wantTotal(t, stack, llm.Row{Requests: 1, Unknown: 1})
	})
}

func TestAStreamIsMeteredWhenItsLastBytesComeWithEOF(t *testing.T) {
	stack, _ := scripted(llm.Config{Prices: dollarAToken}, func(*http.Request) (*http.Response, error) {
		return eventStream(io.NopCloser(iotest.DataErrReader(strings.NewReader(word + lastWords)))), nil
	})
	post(t.Context(), stack, chatURL, helloStream).Want(t, http.StatusOK, word+lastWords)
	wantTotal(t, stack, llm.Row{Requests: 1, Input: 3, Output: 4, Cost: 7 * llm.Dollar})
}

func TestAStreamThatSendsOnlyHeadersGivesWayToTheNextModel(t *testing.T) {
	for took, cfg := range map[time.Duration]llm.Config{
		4 * time.Second:  {ModelTimeout: 4 * time.Second},
		30 * time.Second: {Stack: steady.Config{Timeout: transport.TimeoutConfig{Total: time.Minute}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg.Models, cfg.Prices = []string{"a", "b"}, dollarAToken
			stack, script := scripted(cfg, streaming(part{pause: time.Hour}), streaming(part{text: lastWords}))
			if got := post(t.Context(), stack, chatURL, helloStream); got.Body != lastWords || got.Took != took || modelsTried(script) != "a b" {
				t.Errorf("got %+v from %q, want b's answer after %v", got, modelsTried(script), took)
			}
			wantTotal(t, stack, llm.Row{Requests: 2, Errors: 1, Input: 3, Output: 4, Unknown: 2, Unpriced: 1})
		})
	}
}

// net/http frees a connection when its context ends, so some programs never close a stream that they leave.
func TestAStreamThatIsLeftUnclosedEndsWithItsContext(t *testing.T) {
	for text, want := range map[string]llm.Row{
		word:      {Requests: 1, Unknown: 1, Cost: llm.Dollar, Estimated: llm.Dollar},
		lastWords: {Requests: 1, Input: 3, Output: 4, Cost: 7 * llm.Dollar},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg := limited(llm.Quota{Tokens: 600})
			cfg.Prices, cfg.MaxKeys = dollarAToken, 1
			stack, _ := scripted(cfg, streaming(part{text: text}, part{pause: time.Hour}), used(1, 0))
			ctx, cancel := context.WithCancel(t.Context())
			_, err := stack.RoundTrip(request(ctx, chatURL, helloStream)) //nolint:bodyclose // the point of the test
			if cancel(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(time.Minute)
			wantTotal(t, stack, want)
			post(t.Context(), stack, chatURL, `{"model":"b"}`).Want(t, http.StatusOK, usage(1, 0))
		})
	}
}
