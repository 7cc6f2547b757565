package steady_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// reaction is what each layer does about an answer.
type reaction struct {
	readRetried, writeRetried, pauses, opens, losesRace, fallsBack, kept bool
}

func TestEveryLayerObeysTheVerdict(t *testing.T) {
	var (
		throttle  = reaction{readRetried: true, writeRetried: true, pauses: true, losesRace: true, fallsBack: true}
		ownCall   = reaction{readRetried: true, writeRetried: true, losesRace: true, fallsBack: true}
		failure   = reaction{readRetried: true, opens: true, losesRace: true, fallsBack: true}
		exhausted = reaction{losesRace: true, fallsBack: true}
		wait      = []string{"Retry-After", "10"}
	)
	for name, c := range map[string]struct {
		answer kit.Step
		want   reaction
	}{
		"429":                 {kit.Answer(429, "", wait...), throttle},
		"AWS's 400":           {kit.Answer(400, `{"__type":"a#ThrottlingException"}`, wait...), throttle},
		"S3's 503":            {kit.Answer(503, `<Error><Code>SlowDown</Code></Error>`, wait...), throttle},
		"Google's 403":        {kit.Answer(403, `{"error":{"errors":[{"reason":"userRateLimitExceeded"}],"retryDelay":"10s"}}`), throttle},
		"GraphQL's 200":       {kit.Answer(200, `{"errors":[{"type":"RATE_LIMITED"}]}`, wait...), throttle},
		"a cached 429":        {kit.Answer(429, "", "Retry-After", "10", "X-From-Cache", "1"), ownCall},
		"a cached 503":        {kit.Answer(503, "", "Retry-After", "20", "Age", "10"), ownCall},
		"Groq's 498":          {kit.Answer(498, `{"error":{"code":"capacity_exceeded"}}`), ownCall},
		"S3's RequestTimeout": {kit.Answer(400, `<Error><Code>RequestTimeout</Code></Error>`), ownCall},
		"Groq's 413":          {kit.Answer(413, `{"error":{"code":"rate_limit_exceeded"}}`, wait...), exhausted},
		"a daily quota":       {kit.Answer(429, `{"policyName":"DAILY"}`, wait...), exhausted},
		"500":                 {kit.Answer(500, ""), failure},
		"200":                 {kit.Answer(200, `{"data":{}}`), reaction{kept: true}},

		"a user's throttled 200":    {kit.Answer(200, "throttled"), throttle},
		"a user's throttled 500":    {kit.Answer(500, "throttled"), throttle},
		"a user's, the stated wait": {kit.Answer(200, "stated", wait...), throttle},
		"a user's, for one call":    {kit.Answer(500, "call"), ownCall},
		"a user's transient 200":    {kit.Answer(200, "transient"), failure},
		"a user's transient 404":    {kit.Answer(404, "transient"), ownCall},
		"a user's final 429":        {kit.Answer(429, "final", wait...), reaction{}},
		"a user's final 503":        {kit.Answer(503, "final", "X-Should-Retry", "true"), reaction{}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				if got := reactionTo(t, c.answer); got != c.want {
					t.Errorf("\n got %+v\nwant %+v", got, c.want)
				}
			})
		})
	}
}

func reactionTo(t *testing.T, answer kit.Step) (c reaction) {
	good := kit.Answer(200, "good")
	through := func(l transport.Middleware, steps ...kit.Step) http.RoundTripper {
		return steady.Chain(kit.Play(steps...), l, byBody)
	}
	get := func(rt http.RoundTripper) kit.Result { return kit.Get(t.Context(), rt, graphURL) }
	post := func(rt http.RoundTripper) kit.Result {
		return kit.Do(rt, kit.Request(t.Context(), http.MethodPost, graphURL, strings.NewReader("order")))
	}
	c.readRetried = get(through(retry.New(retry.Config{}), answer, good)).Body == "good"
	c.writeRetried = post(steady.New(steady.Config{Base: kit.Play(answer, good), Classify: byBody})).Body == "good"
	c.losesRace = get(through(retry.NewHedge(retry.HedgeConfig{Delay: time.Second}), kit.After(time.Minute, good), answer)).Body == "good"
	c.fallsBack = get(through(fallback.New(fallback.Config{Targets: []fallback.Target{{}, {Scope: "second"}}}), answer, good)).Body == "good"

	paced := through(limiter.NewAdaptive(limiter.AdaptiveConfig{}), answer, good)
	get(paced)
	c.pauses = get(paced).Took >= 10*time.Second

	guarded := through(breaker.New(breaker.Config{ConsecutiveFailures: 3, OpenFor: time.Hour}), answer)
	for range 50 {
		c.opens = c.opens || errors.Is(get(guarded).Err, breaker.ErrOpen)
	}

	deduped := through(idem.NewDedupe(idem.DedupeConfig{FromContent: true}), answer, good)
	post(deduped)
	again := post(deduped)
	c.kept = again.Err == nil && again.Body != "good"
	return c
}

func TestAVerdictsReach(t *testing.T) {
	for body, want := range map[string][2]bool{"call": {false, false}, "endpoint": {true, false}, "all": {true, true}} {
		for i, url := range []string{"http://api.test/orders", "http://api.test/users"} {
			synctest.Test(t, func(t *testing.T) {
				stack := steady.New(steady.Config{Base: kit.Play(kit.Answer(200, body), healthy), Classify: byBody, Retry: retry.Config{Disabled: true}})
				kit.Get(t.Context(), stack, "http://api.test/orders").Want(t, 200, body)
				if took := kit.Get(t.Context(), stack, url).Took; took >= 10*time.Second != want[i] {
					t.Errorf("after a throttle of %q, %s waited %v", body, url, took)
				}
			})
		}
	}
}
