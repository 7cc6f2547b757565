package sdks_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	goopenai "github.com/sashabaranov/go-openai"
	"google.golang.org/genai"

	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/steadytest"
)

const question = "Are the red shoes in the sale, and do they come in a size 38?"

// caller is what one SDK needs to reach the test's server.
type caller struct {
	stack http.RoundTripper
	url   string
}

// asker puts the question to a model, as a user of one SDK would, and returns the text of the answer.
type asker func(c caller, ctx context.Context, model string) (string, error)

var askers = map[string]asker{
	"openai chat":             caller.openAIChat,
	"openai chat stream":      caller.openAIChatStream,
	"openai responses":        caller.openAIResponses,
	"openai responses stream": caller.openAIResponsesStream,
	"anthropic":               caller.anthropic,
	"anthropic stream":        caller.anthropicStream,
	"genai":                   caller.gemini,
	"genai stream":            caller.geminiStream,
	"go-openai":               caller.goOpenAI,
	"go-openai stream":        caller.goOpenAIStream,
}

// forEachSDK runs test for every asker, each with a provider of its own.
func forEachSDK(t *testing.T, test func(*testing.T, asker, *steadytest.Provider, site)) {
	t.Parallel()
	var all sync.WaitGroup // they mostly sleep in backoffs, so the limit on parallel tests would waste time
	for name, ask := range askers {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				api, site := serveProvider(t, steadytest.Config{})
				test(t, ask, api, site)
			})
		})
	}
	all.Wait()
}

var errNoChoice = errors.New("the answer has no choice")

func (c caller) openAI() *openai.Client {
	client := sdks.NewOpenAI(c.stack, c.url+"/v1", testKey)
	return &client
}

func chatParams(model string) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{Model: model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(question)}}
}

func (c caller) openAIChat(ctx context.Context, model string) (string, error) {
	answer, err := c.openAI().Chat.Completions.New(ctx, chatParams(model))
	if err != nil {
		return "", err
	}
	return answer.Choices[0].Message.Content, nil
}

func (c caller) openAIChatStream(ctx context.Context, model string) (string, error) {
	stream := c.openAI().Chat.Completions.NewStreaming(ctx, chatParams(model))
	defer func() { _ = stream.Close() }()
	var answer openai.ChatCompletionAccumulator
	for stream.Next() {
		if !answer.AddChunk(stream.Current()) {
			return "", errors.New("a chunk does not belong to its stream")
		}
	}
	if len(answer.Choices) == 0 {
		return "", errors.Join(stream.Err(), errNoChoice)
	}
	return answer.Choices[0].Message.Content, stream.Err()
}

func responseParams(model string) responses.ResponseNewParams {
	return responses.ResponseNewParams{Model: model, Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(question)}}
}

func (c caller) openAIResponses(ctx context.Context, model string) (string, error) {
	answer, err := c.openAI().Responses.New(ctx, responseParams(model))
	if err != nil {
		return "", err
	}
	return answer.OutputText(), nil
}

func (c caller) openAIResponsesStream(ctx context.Context, model string) (text string, _ error) {
	stream := c.openAI().Responses.NewStreaming(ctx, responseParams(model))
	defer func() { _ = stream.Close() }()
	for stream.Next() {
		if event := stream.Current(); event.Type == "response.output_text.delta" {
			text += event.AsResponseOutputTextDelta().Delta
		}
	}
	return text, stream.Err()
}

func messageParams(model string) anthropic.MessageNewParams {
	return anthropic.MessageNewParams{
		Model: model, MaxTokens: 100, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(question))},
	}
}

func textOf(message *anthropic.Message) (text string) {
	for _, block := range message.Content {
		text += block.Text
	}
	return text
}

func (c caller) anthropic(ctx context.Context, model string) (string, error) {
	client := sdks.NewAnthropic(c.stack, c.url, testKey)
	answer, err := client.Messages.New(ctx, messageParams(model))
	if err != nil {
		return "", err
	}
	return textOf(answer), nil
}

func (c caller) anthropicStream(ctx context.Context, model string) (string, error) {
	client := sdks.NewAnthropic(c.stack, c.url, testKey)
	stream := client.Messages.NewStreaming(ctx, messageParams(model))
	defer func() { _ = stream.Close() }()
	var answer anthropic.Message
	for stream.Next() {
		if err := answer.Accumulate(stream.Current()); err != nil {
			return "", err
		}
	}
	return textOf(&answer), stream.Err()
}

func (c caller) gemini(ctx context.Context, model string) (string, error) {
	client, err := sdks.NewGemini(ctx, c.stack, c.url, testKey)
	if err != nil {
		return "", err
	}
	answer, err := client.Models.GenerateContent(ctx, model, genai.Text(question), nil)
	if err != nil {
		return "", err
	}
	return answer.Text(), nil
}

func (c caller) geminiStream(ctx context.Context, model string) (text string, _ error) {
	client, err := sdks.NewGemini(ctx, c.stack, c.url, testKey)
	if err != nil {
		return "", err
	}
	for chunk, err := range client.Models.GenerateContentStream(ctx, model, genai.Text(question), nil) {
		if err != nil {
			return text, err
		}
		text += chunk.Text()
	}
	return text, nil
}

func goOpenAIRequest(model string) goopenai.ChatCompletionRequest {
	return goopenai.ChatCompletionRequest{Model: model, Messages: []goopenai.ChatCompletionMessage{{Role: "user", Content: question}}}
}

func (c caller) goOpenAI(ctx context.Context, model string) (string, error) {
	answer, err := sdks.NewGoOpenAI(c.stack, c.url+"/v1", testKey).CreateChatCompletion(ctx, goOpenAIRequest(model))
	if err != nil {
		return "", err
	}
	return answer.Choices[0].Message.Content, nil
}

func (c caller) goOpenAIStream(ctx context.Context, model string) (text string, _ error) {
	stream, err := sdks.NewGoOpenAI(c.stack, c.url+"/v1", testKey).CreateChatCompletionStream(ctx, goOpenAIRequest(model))
	if err != nil {
		return "", err
	}
	defer func() { _ = stream.Close() }()
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return text, nil
		}
		if err != nil {
			return text, err
		}
		for _, choice := range chunk.Choices {
			text += choice.Delta.Content
		}
	}
}
