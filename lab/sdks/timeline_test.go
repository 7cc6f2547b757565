package sdks_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/openai/openai-go/v3/option"

	"github.com/steady/steady"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/steadytest"
)

// The default stack does not repeat a POST after a 500, so the retry here is the SDK's own.
func TestATimelineShowsAnSDKsOwnRetry(t *testing.T) {
	t.Parallel()
	const sdkBackoff = 200 * time.Millisecond
	api := steadytest.NewProvider(steadytest.Config{ChunkDelay: 5 * time.Millisecond})
	api.Script(steadytest.ServerError)
	site := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", "req_"+r.Header.Get("X-Stainless-Retry-Count"))
		api.ServeHTTP(w, r)
	}))
	client := caller{steady.New(steady.Config{Base: site.base}), site.url}.openAI()

	ctx, timeline := observe.TrackTimeline(t.Context())
	stream := client.Chat.Completions.NewStreaming(ctx, chatParams("small"), option.WithMaxRetries(1))
	events := 0
	for stream.Next() {
		events++
	}
	if _ = stream.Close(); stream.Err() != nil || events == 0 {
		t.Fatalf("%d events, error %v", events, stream.Err())
	}
	got := timeline()
	t.Log(got)

	var sum, outside time.Duration
	var attempts []string
	for _, p := range got.Parts {
		if sum += p.Duration; p.Reason == "caller" {
			outside += p.Duration
		} else if p.Kind == "attempt" {
			attempts = append(attempts, p.RequestID+" "+http.StatusText(p.Status))
		}
	}
	if sum != got.Duration || outside < sdkBackoff || !slices.Equal(attempts, []string{"req_0 Internal Server Error", "req_1 OK"}) {
		t.Errorf("the parts add up to %v, of which %v is the SDK's; the attempts are %q", sum, outside, attempts)
	}
}
