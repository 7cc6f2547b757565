package recipes

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	goopenai "github.com/sashabaranov/go-openai"
	"google.golang.org/genai"

	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/steadytest"
)

const (
	dummyKey = "sk_test_for_the_local_server"
	question = "Are the red shoes in the sale?"
)

func startProvider(*testing.T) backend {
	return backend{Handler: steadytest.NewProvider(steadytest.Config{})}
}

func modelTransport(s site, v variant) http.RoundTripper {
	if v.steady {
		return sdks.NewModelStack(s.plain())
	}
	return s.plain()
}

// ownRetries is the default of OpenAI's, Anthropic's and Stripe's SDKs, or none.
func ownRetries(v variant) int {
	if v.ownRetries {
		return 2
	}
	return 0
}

// answered does not count the stack's last resort as a completed call.
func answered(text string) error {
	if text == "" || text == sdks.Apology {
		return errors.New("no model answered")
	}
	return nil
}

var openAIRefusal = answer(http.StatusTooManyRequests, `{"error": {"type": "requests", "code": "rate_limit_exceeded"}}`, "Retry-After-Ms", "50")

var openAIGo = subject{
	name: "openai-go", page: "openai", server: "Model", recipe: "NewOpenAI", hasRetries: true, shipsRetrying: true,
	refuse: openAIRefusal, start: startProvider,
	client: func(_ *testing.T, s site, v variant) call {
		client := sdks.NewOpenAI(modelTransport(s, v), s.url()+"/v1", dummyKey)
		return func(ctx context.Context, _ int) error {
			chat, err := client.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{
				Model: "large", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)},
			}, openaioption.WithMaxRetries(ownRetries(v)))
			if err != nil {
				return err
			}
			return answered(chat.Choices[0].Message.Content)
		}
	},
}

var anthropicGo = subject{
	name: "anthropic-sdk-go", page: "anthropic", server: "Model", recipe: "NewAnthropic", hasRetries: true, shipsRetrying: true,
	refuse: answer(http.StatusTooManyRequests, `{"type": "error", "error": {"type": "rate_limit_error"}}`, "Retry-After", "1"),
	start:  startProvider,
	client: func(_ *testing.T, s site, v variant) call {
		client := sdks.NewAnthropic(modelTransport(s, v), s.url(), dummyKey)
		return func(ctx context.Context, _ int) error {
			message, err := client.Messages.New(ctx, anthropic.MessageNewParams{
				Model: "large", MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(question))},
			}, anthropicoption.WithMaxRetries(ownRetries(v)))
			if err != nil {
				return err
			}
			return answered(message.Content[0].Text)
		}
	},
}

var googleGenAI = subject{
	name: "Google's genai", page: "genai", server: "Model", recipe: "NewGemini", hasRetries: true,
	refuse: answer(http.StatusTooManyRequests, `{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}`),
	start:  startProvider,
	client: func(t *testing.T, s site, v variant) call {
		client, err := sdks.NewGemini(t.Context(), modelTransport(s, v), s.url(), dummyKey)
		must(t, err)
		return func(ctx context.Context, _ int) error {
			config := new(genai.GenerateContentConfig)
			if v.ownRetries {
				config.HTTPOptions = &genai.HTTPOptions{RetryOptions: new(genai.HTTPRetryOptions)}
			}
			content, err := client.Models.GenerateContent(ctx, "large", genai.Text(question), config)
			if err != nil {
				return err
			}
			return answered(content.Text())
		}
	},
}

var goOpenAI = subject{
	name: "sashabaranov/go-openai", page: "go-openai", server: "Model", recipe: "NewGoOpenAI",
	refuse: openAIRefusal, start: startProvider,
	client: func(_ *testing.T, s site, v variant) call {
		client := sdks.NewGoOpenAI(modelTransport(s, v), s.url()+"/v1", dummyKey)
		return func(ctx context.Context, _ int) error {
			chat, err := client.CreateChatCompletion(ctx, goopenai.ChatCompletionRequest{
				Model: "large", Messages: []goopenai.ChatCompletionMessage{{Role: goopenai.ChatMessageRoleUser, Content: question}},
			})
			if err != nil {
				return err
			}
			return answered(chat.Choices[0].Message.Content)
		}
	},
}
