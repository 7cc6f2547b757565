package sdks_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"github.com/steady/steady"
	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func TestAFailureInA200BeforeAnyOutputIsRetried(t *testing.T) {
	t.Parallel()
	const chat = "data: {\"choices\":[{\"delta\":{\"role\":\"assistant\",\"content\":\"\"}}]}\n\ndata: {\"error\":{\"code\":502,\"message\":\"down\"}}\n\n"
	for name, failure := range map[string]string{
		"openai chat":        `{"error":{"code":502,"message":"Provider returned error"}}`,
		"openai chat stream": chat,
		"go-openai stream":   chat,
		"openai responses stream": "data: {\"type\":\"response.created\",\"response\":{}}\n\ndata: {\"type\":\"response.in_progress\"}\n\n" +
			"data: {\"type\":\"error\",\"error\":{\"code\":\"server_is_overloaded\"}}\n\n",
		"anthropic stream": "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":9}}}\n\n" +
			"event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n",
		"genai stream": "data: {\"candidates\":[{\"content\":{\"role\":\"model\"}}]}\n\ndata: {\"error\":{\"code\":503,\"status\":\"UNAVAILABLE\"}}\n\n",
	} {
		var failNext atomic.Bool
		api := steadytest.NewProvider(steadytest.Config{})
		site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !failNext.Swap(false) {
				api.ServeHTTP(w, r)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			if strings.HasSuffix(name, "stream") {
				w.Header().Set("Content-Type", "text/event-stream")
			}
			_, _ = io.WriteString(w, failure)
		}))
		for plain, stack := range map[bool]http.RoundTripper{true: site.base, false: sdks.NewModelStack(site.base)} {
			if plain && name == "openai chat" {
				continue // the SDK gives no error and no choices, on which the asker would panic
			}
			failNext.Store(true)
			if text, err := askers[name](caller{stack, site.url}, t.Context(), "large"); (err == nil && text == steadytest.Answer("large")) == plain {
				t.Errorf("%s, plain %v: got %q, %v", name, plain, text, err)
			}
		}
	}
}

func TestAThreadIsNotContinuedTwice(t *testing.T) {
	api, site := serveProvider(t, steadytest.Config{})
	api.Script(steadytest.LostReply)
	client := sdks.NewAnthropic(sdks.NewModelStack(site.base), site.url, testKey)
	_, err := client.Beta.Messages.New(t.Context(), anthropic.BetaMessageNewParams{
		Model: "large", MaxTokens: 100, Messages: []anthropic.BetaMessageParam{anthropic.NewBetaUserMessage(anthropic.NewBetaTextBlock(question))},
		Thread: anthropic.BetaMessageThreadParamUnion{OfContinue: &anthropic.BetaThreadContinueParams{PreviousMessageID: "msg_1"}},
	})
	if err == nil || !transport.OutcomeOf(nil, err).MayHaveRun || api.Ledger().Requests != 1 {
		t.Errorf("got %v after %d requests", err, api.Ledger().Requests)
	}
}

func billingStack(site site, told chan<- llm.Usage) *llm.Stack {
	return llm.New(llm.Config{
		Stack: steady.Config{Base: site.base}, Prices: map[string]llm.Price{"large": {Input: llm.Dollars(2.50), Output: llm.Dollars(10)}},
		OnUsage: func(_ context.Context, u llm.Usage) { told <- u },
	})
}

func TestAStreamThatTheSDKClosesEarlyIsBilled(t *testing.T) {
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("X-Request-Id", "req_7")
		_, _ = io.WriteString(w, strings.Repeat("data: {\"choices\":[{\"delta\":{\"content\":\" red\"}}]}\n\n", 191))
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	told := make(chan llm.Usage, 1)
	stream := caller{billingStack(site, told), site.url}.openAI().Chat.Completions.NewStreaming(t.Context(), chatParams("large"))
	for range 191 {
		stream.Next()
	}
	_ = stream.Close()
	if u := <-told; !u.Estimated || u.Failed || u.Input != 16 || u.Output != 191 || u.Cost != llm.Dollars(0.00195) || u.RequestID != "req_7" {
		t.Errorf("got %+v", u)
	}
}

func TestCompletionsAndCompactionAreBilledAsTheSDKReadsThem(t *testing.T) {
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		usage := `"prompt_tokens":90,"completion_tokens":4`
		if strings.HasSuffix(r.URL.Path, "/compact") {
			usage = `"input_tokens":70,"output_tokens":6`
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"usage":{%s}}`, usage)
	}))
	told := make(chan llm.Usage, 1)
	client := caller{billingStack(site, told), site.url}.openAI()
	completion, err := client.Completions.New(t.Context(), openai.CompletionNewParams{Model: "large"})
	if u := <-told; err != nil || u.Unknown || u.Input != completion.Usage.PromptTokens || u.Output != completion.Usage.CompletionTokens {
		t.Errorf("got %+v, %v", u, err)
	}
	compacted, err := client.Responses.Compact(t.Context(), responses.ResponseCompactParams{Model: "large"})
	if u := <-told; err != nil || u.Unknown || u.Input != compacted.Usage.InputTokens || u.Output != compacted.Usage.OutputTokens {
		t.Errorf("got %+v, %v", u, err)
	}
}
