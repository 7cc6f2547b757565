package sdks_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime/types"

	"github.com/steady/steady"
	"github.com/steady/steady/lab/sdks"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

const (
	novaPro, novaLite = "amazon.nova-pro-v1:0", "amazon.nova-lite-v1:0"
	converseUsage     = `{"usage":{"inputTokens":7,"cacheReadInputTokens":30,"cacheWriteInputTokens":5,"outputTokens":2,"totalTokens":44}}`
)

var (
	awsKeys   = aws.Credentials{AccessKeyID: "local", SecretAccessKey: testKey}
	awsConfig = aws.Config{Region: "local", Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return awsKeys, nil })}

	signedHeaders = regexp.MustCompile(`SignedHeaders=([^,]*)`)
)

// hasValidSignature signs what arrived once more, as AWS does.
func hasValidSignature(r *http.Request) bool {
	body, _ := io.ReadAll(r.Body)
	names, sum := signedHeaders.FindStringSubmatch(r.Header.Get("Authorization")), sha256.Sum256(body)
	at, err := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	if names == nil || err != nil {
		return false
	}
	again := r.Clone(r.Context())
	again.Header = http.Header{}
	for name := range strings.SplitSeq(names[1], ";") {
		if name != "host" && name != "content-length" { // the signer adds these
			again.Header.Set(name, r.Header.Get(name))
		}
	}
	err = v4.NewSigner().SignHTTP(r.Context(), awsKeys, again, hex.EncodeToString(sum[:]), "bedrock", awsConfig.Region, at)
	return err == nil && again.Header.Get("Authorization") == r.Header.Get("Authorization")
}

// serveBedrock streams each model's answer, or a throttle after its first event.
func serveBedrock(t *testing.T, throttles func(path string) bool) site {
	return serveUnchecked(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !hasValidSignature(r) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		w.Header().Set("X-Amzn-Requestid", "req_9")
		if strings.HasSuffix(r.URL.Path, "/converse") {
			_, _ = io.WriteString(w, converseUsage)
			return
		}
		w.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
		send := func(kind, name, payload string) {
			_ = eventstream.NewEncoder().Encode(w, eventstream.Message{Payload: []byte(payload), Headers: eventstream.Headers{
				{Name: ":message-type", Value: eventstream.StringValue(kind)}, {Name: ":" + kind + "-type", Value: eventstream.StringValue(name)},
			}})
		}
		send("event", "messageStart", `{"role":"assistant"}`)
		if throttles(r.URL.Path) {
			send("exception", "throttlingException", `{"message":"Too many tokens"}`)
			return
		}
		send("event", "contentBlockDelta", `{"contentBlockIndex":0,"delta":{"text":"Hello"}}`)
		send("event", "messageStop", `{"stopReason":"end_turn"}`)
		send("event", "metadata", converseUsage)
	}))
}

func converseStream(ctx context.Context, client *bedrockruntime.Client, model string) (text string, err error) {
	out, err := client.ConverseStream(ctx, &bedrockruntime.ConverseStreamInput{ModelId: &model})
	if err != nil {
		return "", err
	}
	stream := out.GetStream()
	defer func() { _ = stream.Close() }()
	for event := range stream.Events() {
		if delta, ok := event.(*types.ConverseStreamOutputMemberContentBlockDelta); ok {
			text += delta.Value.Delta.(*types.ContentBlockDeltaMemberText).Value
		}
	}
	return text, stream.Err()
}

func TestBedrockIsRetriedAndBilledWithItsSignatureIntact(t *testing.T) {
	t.Parallel()
	var throttleNext atomic.Bool
	site := serveBedrock(t, func(string) bool { return throttleNext.Swap(false) })
	throttleNext.Store(true)
	if _, err := converseStream(t.Context(), sdks.NewBedrock(site.base, site.url, awsConfig, false), novaPro); !errors.As(err, new(*types.ThrottlingException)) {
		t.Errorf("a plain client got %v", err)
	}

	told := make(chan llm.Usage, 2)
	client := sdks.NewBedrock(llm.New(llm.Config{
		Stack: steady.Config{Base: site.base}, Models: []string{novaLite, novaPro}, StreamUsage: true,
		OnUsage: func(_ context.Context, u llm.Usage) { told <- u },
	}), site.url, awsConfig, false)
	throttleNext.Store(true)
	if text, err := converseStream(t.Context(), client, novaPro); text != "Hello" || err != nil {
		t.Fatalf("got %q, %v", text, err)
	}
	out, err := client.Converse(t.Context(), &bedrockruntime.ConverseInput{ModelId: aws.String(novaPro)})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		u, want := <-told, out.Usage
		if u.Model != novaPro || u.RequestID != "req_9" || u.Input+u.Output != int64(*want.TotalTokens) || u.Output != int64(*want.OutputTokens) ||
			u.Cached != int64(*want.CacheReadInputTokens) || u.CacheWrite != int64(*want.CacheWriteInputTokens) {
			t.Errorf("got %+v", u)
		}
	}
}

func TestSigningBeneathLetsBedrockFallBack(t *testing.T) {
	t.Parallel()
	site := serveBedrock(t, func(path string) bool { return strings.Contains(path, novaPro) })
	cfg := llm.Config{Models: []string{novaPro, novaLite}, Stack: steady.Config{
		Base: site.base, PerAttempt: []transport.Middleware{sdks.SignForBedrock(awsConfig, strings.TrimPrefix(site.url, "http://"))},
	}}
	cfg.Stack.Retry.Disabled = true
	if text, err := converseStream(t.Context(), sdks.NewBedrock(llm.New(cfg), site.url, awsConfig, true), novaPro); text != "Hello" || err != nil {
		t.Errorf("got %q, %v", text, err)
	}
	cfg.Models = []string{novaPro}
	if _, err := converseStream(t.Context(), sdks.NewBedrock(llm.New(cfg), site.url, awsConfig, true), novaPro); !errors.As(err, new(*types.ThrottlingException)) {
		t.Errorf("with no other model, got %v", err)
	}
}
