package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const apology = "Sorry, I can't answer just now. Please try again in a minute."

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type chatRequest struct {
	Model     string    `json:"model"`
	Messages  []message `json:"messages"`
	Stream    bool      `json:"stream"`
	MaxTokens int       `json:"max_tokens,omitempty"`
}

// bot is one conversation.
type bot struct {
	stack           *llm.Stack
	url, key, model string
	history         []message
}

func newBot(baseURL, key string, models []string, prices priceList) (*bot, error) {
	cfg := llm.Config{
		Models:      models,
		LastResort:  llm.Reply(apology),
		Prices:      prices,
		StreamUsage: true,
		Stack: steady.Config{
			Retry:   retry.Config{MaxAttempts: 2}, // someone is waiting, so move on soon
			Timeout: transport.TimeoutConfig{Total: time.Minute},
		},
	}
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	return &bot{stack: llm.New(cfg), url: strings.TrimSuffix(baseURL, "/") + "/chat/completions", key: key, model: models[0]}, nil
}

// answer prints the answer to question as it arrives. Nothing here knows of retries or of other models.
func (b *bot) answer(ctx context.Context, question string, out io.Writer) error {
	asked := message{"user", question}
	resp, err := post(ctx, b.stack, b.url, b.key, chatRequest{Model: b.model, Messages: append(b.history, asked), Stream: true})
	if err != nil {
		return err
	}
	defer resp.Body.Close()

	source := fallback.AnswerOf(resp.Header)
	fmt.Fprintf(out, "bot (%s): ", source.Target)
	text, err := printStream(resp.Body, out)
	fmt.Fprint(out, "\n\n")
	if err == nil && source.Target != fallback.LastResort {
		b.history = append(b.history, asked, message{"assistant", text})
	}
	return err
}

// post returns a response only if it is a 200.
func post(ctx context.Context, rt http.RoundTripper, url, key string, chat chatRequest) (*http.Response, error) {
	body, err := json.Marshal(chat)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+key)
	req.Header.Set("Content-Type", "application/json")
	resp, err := (&http.Client{Transport: rt}).Do(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		_ = resp.Body.Close()
		return nil, fmt.Errorf("the service answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return resp, err
}

func (b *bot) printCost(out io.Writer) {
	report := b.stack.Report()
	fmt.Fprint(out, report)
	if report.Total.Unknown > 0 {
		fmt.Fprintln(out, "+? marks a cost that may be higher: an attempt reported no usage, or its model has no price.")
	}
}

// printStream copies the text of a streamed chat completion to out, and returns it.
func printStream(body io.Reader, out io.Writer) (string, error) {
	var text strings.Builder
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		data, isData := strings.CutPrefix(lines.Text(), "data:")
		if !isData {
			continue
		}
		if strings.TrimSpace(data) == "[DONE]" {
			return text.String(), nil
		}
		var chunk struct{ Choices []struct{ Delta message } }
		if err := json.Unmarshal([]byte(data), &chunk); err != nil {
			return "", fmt.Errorf("reading the stream: %w", err)
		}
		for _, choice := range chunk.Choices {
			text.WriteString(choice.Delta.Content)
			fmt.Fprint(out, strings.Map(dropControl, choice.Delta.Content))
		}
	}
	return "", cmp.Or(lines.Err(), errors.New("the stream ended before its answer did"))
}

// dropControl keeps a model's text from steering the terminal.
func dropControl(r rune) rune {
	if unicode.IsControl(r) && r != '\n' && r != '\t' {
		return -1
	}
	return r
}
