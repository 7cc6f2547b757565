package tenants

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/steady/steady"
	"github.com/steady/steady/examples/chatbot/rush"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

const (
	baseURL   = "http://api.test/"
	model     = "large"
	maxTokens = 50
)

// A stream returns the text of one streamed answer.
type stream func(ctx context.Context, prompt string) (string, error)

// sdk is one vendor's client. Each is made without NewClient, which would read the developer's own keys.
type sdk struct {
	name      string
	keyHeader func(key string) http.Header
	over      func(*http.Client) stream
}

var sdks = []sdk{
	{"openai-go", func(key string) http.Header { return http.Header{"Authorization": {"Bearer " + key}} }, openAIStream},
	{"anthropic-sdk-go", func(key string) http.Header { return http.Header{"X-Api-Key": {key}} }, anthropicStream},
}

func openAIStream(client *http.Client) stream {
	chats := openai.NewChatCompletionService(option.WithBaseURL(baseURL+"v1/"), option.WithAPIKey("unused"), option.WithHTTPClient(client), option.WithMaxRetries(0))
	return func(ctx context.Context, prompt string) (text string, _ error) {
		s := chats.NewStreaming(ctx, openai.ChatCompletionNewParams{
			Model: model, MaxCompletionTokens: openai.Int(maxTokens), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
		})
		defer func() { _ = s.Close() }()
		for s.Next() {
			for _, choice := range s.Current().Choices {
				text += choice.Delta.Content
			}
		}
		return text, s.Err()
	}
}

func anthropicStream(client *http.Client) stream {
	messages := anthropic.NewMessageService(
		anthropicoption.WithBaseURL(baseURL), anthropicoption.WithAPIKey("unused"), anthropicoption.WithHTTPClient(client), anthropicoption.WithMaxRetries(0))
	return func(ctx context.Context, prompt string) (string, error) {
		s := messages.NewStreaming(ctx, anthropic.MessageNewParams{
			Model: model, MaxTokens: maxTokens, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))},
		})
		defer func() { _ = s.Close() }()
		var text strings.Builder
		for s.Next() {
			text.WriteString(s.Current().Delta.Text)
		}
		return text.String(), s.Err()
	}
}

// stack is the chatbot example's, with a budget so high that only the fair shares can stop the abuser.
func (s sdk) stack(base http.RoundTripper) http.RoundTripper {
	var members []pool.Member
	for _, key := range rush.Keys {
		members = append(members, pool.Member{Header: s.keyHeader(key)})
	}
	return llm.New(llm.Config{
		Stack:       steady.Config{Base: base, Pools: []*pool.Pool{pool.New(pool.Config{BaseURL: baseURL, Members: members})}},
		Prices:      map[string]llm.Price{model: {Input: llm.Dollars(2.50), Output: llm.Dollars(10)}},
		StreamUsage: true,
		Budgets:     llm.BudgetConfig{For: func(string) llm.Budget { return llm.Budget{Day: 1000 * llm.Dollar} }},
	})
}

func (s sdk) run(t *testing.T, abuse rush.Abuse, span time.Duration, client func(base http.RoundTripper) http.RoundTripper) (r *rush.Result) {
	synctest.Test(t, func(t *testing.T) {
		crowd := rush.Crowd{Scale: 0.25, Abuse: abuse, Span: span, Deadline: 10 * time.Second}
		ask := s.over(&http.Client{Transport: client(steadytest.InMemory(t, rush.API(crowd.Scale)))})
		r = crowd.Run(t.Context(), func(ctx context.Context, tenant, prompt string) error {
			if tenant == rush.Batch {
				ctx = limiter.WithPriority(ctx, -1)
			}
			text, err := ask(transport.WithTenant(ctx, tenant), prompt)
			if err == nil && text != steadytest.Answer(model) {
				return fmt.Errorf("the answer was %q", text)
			}
			return err
		})
	})
	return r
}

var abuses = []rush.Abuse{rush.ManySmall, rush.FewLarge}

func TestGoodTenantsGetTheirStreamsWhole(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, s := range sdks {
		for _, abuse := range abuses {
			t.Run(s.name+"/"+string(abuse), func(t *testing.T) {
				r := s.run(t, abuse, 25*time.Second, s.stack)
				t.Logf("whole: %d of %d good, p95 %v; %d of %d abusive", r.Good.Whole, r.Good.Calls, r.Good.P95(), r.Abuser.Whole, r.Abuser.Calls)
				if r.Good.Percent() < 99.5 {
					t.Error("want 99.5% of the good tenants' streams")
				}
				if r.Abuser.Whole == 0 || r.Abuser.Percent() > 80 || r.Abuser.OverBudget > 0 {
					t.Error("want the quota to give the abuser some of its calls, and not all")
				}
			})
		}
	}
}

func TestFigureTenants(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"SDK", "The abuser sends", "Good streams", "Whole", "p95", "Whole with round robin", "The abuser's, whole"}}
	for _, s := range sdks {
		for _, abuse := range abuses {
			ours, plain := s.run(t, abuse, 2*time.Minute, s.stack), s.run(t, abuse, 2*time.Minute, rush.RoundRobin)
			rows = append(rows, []string{
				s.name, string(abuse), fmt.Sprint(ours.Good.Calls), fmt.Sprintf("%.1f%%", ours.Good.Percent()), ours.Good.P95().String(),
				fmt.Sprintf("%.1f%%", plain.Good.Percent()), fmt.Sprintf("%.0f%%", ours.Abuser.Percent()),
			})
		}
	}
	figure.Table(t, "pool-tenants", rows)
}
