package limiter_test

import (
	"fmt"
	"net/http"
	"path"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

func TestAdaptiveLetsOneEndpointPassAnothersSpentQuota(t *testing.T) {
	window := func(size float64, state func(http.Header, standing)) *allowance {
		return &allowance{size: size, period: time.Minute, window: true, state: state}
	}
	for name, server := range map[string]site{
		"named resources":  {"search": window(30, asGitHub("search")), "repos": window(5000, asGitHub("core"))},
		"different limits": {"search": window(30, asPlain), "repos": window(5000, asPlain)},
		"different counts": {"search": window(1000, asPlain), "repos": window(1000, asPlain)},
		"only one states":  {"search": window(30, asPlain), "repos": testkit.Play(answers(200))},
		"only one refuses": {"search": &allowance{size: 5, period: time.Second}, "repos": testkit.Play(answers(200))},
	} {
		inBubble(t, name, func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{}, server)
			var search sync.WaitGroup
			defer search.Wait()
			search.Go(func() { work(t.Context(), rt, "/search", 100*time.Second) })
			offer(200*time.Millisecond, 90*time.Second, func(int) testkit.Result { return getPath(t.Context(), rt, "/repos/1") })
			expectNoWait(t.Context(), t, rt, "/repos/2")
		})
	}
}

func TestAdaptiveSharesOneQuotaBetweenEndpoints(t *testing.T) {
	for name, state := range map[string]func(http.Header, standing){"stated": asOpenAI, "silent": nil} {
		inBubble(t, name, func(t *testing.T) {
			server := &allowance{size: 20, period: time.Second, state: state}
			_, rt := adapt(limiter.AdaptiveConfig{}, server)
			var endpoints sync.WaitGroup
			for _, path := range []string{"/orders", "/users"} {
				endpoints.Go(func() { work(t.Context(), rt, path, 2*time.Minute) })
			}
			endpoints.Wait()
			if state != nil {
				server.expect(t, 2300, 12)
			} else { // each endpoint learns its share from its own refusals, as a replica does
				server.expect(t, 2300, 200)
			}
		})
	}
}

func TestAdaptiveIsNotSplitOrGrownByIDs(t *testing.T) {
	inLetters := func(i int) string { return string([]rune{'a' + rune(i%26), 'a' + rune(i/26%26), 'a' + rune(i/676)}) }
	for name, pathOf := range map[string]func(int) string{
		"numbers": func(i int) string { return fmt.Sprintf("/users/%d/orders/%d", i, 7*i) },
		"uuids":   func(i int) string { return fmt.Sprintf("/orders/%08x-aaaa-4bbb-8ccc-dddddddddddd", i) },
		"words":   func(i int) string { return "/users/" + inLetters(i) },
	} {
		for voice, state := range map[string]func(http.Header, standing){"stated": asOpenAI, "silent": nil} {
			inBubble(t, name+" "+voice, func(t *testing.T) {
				server := &allowance{size: 20, period: time.Second, state: state}
				adaptive, rt := adapt(limiter.AdaptiveConfig{MaxWait: time.Second}, server)
				offer(25*time.Millisecond, time.Minute, func(i int) testkit.Result { return getPath(t.Context(), rt, pathOf(i)) })
				server.expect(t, 1140, 48)
				soleState(t, adaptive)
			})
		}
	}
}

func TestAdaptiveKeepsHostsCredentialsAndScopesApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, rt := adapt(limiter.AdaptiveConfig{}, testkit.Play(answers(429, "Retry-After", "30"), answers(200)))
		paused := apiRequest(t.Context(), "Authorization", "a")
		takeOff(rt, paused).expect(t, nil, answerTime)
		sameKey := takeOff(rt, apiRequest(t.Context(), "Authorization", "a"))
		for _, other := range []*http.Request{
			apiRequest(t.Context(), "Authorization", "b"),
			apiRequest(transport.WithScope(t.Context(), "model"), "Authorization", "a"),
			testkit.Request(t.Context(), http.MethodGet, "http://other.test/", nil, "Authorization", "a"),
		} {
			takeOff(rt, other).expect(t, nil, answerTime)
		}
		sameKey.expect(t, nil, 30*time.Second+answerTime)
	})
}

func TestAdaptiveSpreadsOnlyAGlobalPauseToEveryResource(t *testing.T) {
	for global, wait := range map[string]time.Duration{"true": 30 * time.Second, "false": 0} {
		inBubble(t, global, func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{}, site{
				"repos": &allowance{size: 100, period: time.Hour, window: true, state: asGitHub("core")},
				"search": testkit.Play(answers(429, "Retry-After", "30", "X-Ratelimit-Global", global,
					"X-Ratelimit-Resource", "search", "X-Ratelimit-Limit", "30", "X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", "30")),
			})
			getPath(t.Context(), rt, "/repos")
			getPath(t.Context(), rt, "/search")
			if took := getPath(t.Context(), rt, "/repos").Took; took.Round(time.Millisecond) != wait+answerTime {
				t.Errorf("the other resource took %v, want a wait of %v", took, wait)
			}
		})
	}
}

func TestAdaptiveBoundsTheResourcesThatAServerCanName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		named := 0
		adaptive, rt := adapt(limiter.AdaptiveConfig{}, &allowance{size: 5000, period: time.Hour, window: true, state: func(h http.Header, s standing) {
			named++
			asGitHub(fmt.Sprint("r", named))(h, s)
		}})
		for range 1000 {
			getPath(t.Context(), rt, "/").Want(t, 200, "")
		}
		if states := len(adaptive.Snapshot()); states > 65 {
			t.Errorf("it keeps %d quotas, want at most 65", states)
		}
	})
}

func asDiscord(h http.Header, s standing) {
	stateThree(h, "X-Ratelimit-%s", s, fmt.Sprint(s.clock.Add(s.whole).Unix()))
	h.Set("X-Ratelimit-Reset-After", fmt.Sprintf("%.3f", s.whole.Seconds()))
	h.Set("X-Ratelimit-Bucket", "abcd")
}

// Discord gives all channels one bucket's name, and each its own count.
func TestAdaptiveKeepsDiscordsChannelsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		channels := map[string]*allowance{}
		for i := range 20 {
			channels[fmt.Sprint("/api/v10/channels/", i, "/messages")] = &allowance{size: 10, period: 5 * time.Second, window: true, state: asDiscord}
		}
		_, rt := adapt(limiter.AdaptiveConfig{}, transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			return channels[path.Dir(req.URL.Path)].RoundTrip(req)
		}))
		var bots sync.WaitGroup
		for channel := range channels {
			bots.Go(func() { work(t.Context(), rt, channel, time.Minute) })
		}
		bots.Wait()
		for _, channel := range channels {
			channel.expect(t, 115, 6)
		}
	})
}

func TestAdaptiveKeepsAPauseToTheBucketThatDiscordNames(t *testing.T) {
	for scope, wait := range map[string]time.Duration{"shared": 0, "user": 0, "global": 30 * time.Second} {
		inBubble(t, scope, func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{}, site{
				"users": &allowance{size: 100, period: time.Hour, window: true, state: asDiscord},
				"emojis": testkit.Play(answers(429, append(plainSays("10", "9", "30"),
					"Retry-After", "30", "X-Ratelimit-Scope", scope, "X-Ratelimit-Global", fmt.Sprint(scope == "global"), "X-Ratelimit-Bucket", "efgh")...)),
			})
			getPath(t.Context(), rt, "/users")
			getPath(t.Context(), rt, "/emojis")
			if took := getPath(t.Context(), rt, "/users").Took; took.Round(time.Millisecond) != wait+answerTime {
				t.Errorf("the other bucket took %v, want a wait of %v", took, wait)
			}
		})
	}
}

func TestAdaptiveKnowsASignerWhateverTheSignature(t *testing.T) {
	for name, format := range map[string]string{
		"AWS":     "AWS4-HMAC-SHA256 Credential=%s/20261226/us-east-1/bedrock/aws4_request, SignedHeaders=host, Signature=%x",
		"OAuth 1": `OAuth oauth_consumer_key="app",oauth_token="%s", oauth_nonce="%[2]x", oauth_signature="%[2]x"`,
		"OAuth 2": "OAuth %[1]s",
	} {
		inBubble(t, name, func(t *testing.T) {
			_, rt := adapt(limiter.AdaptiveConfig{}, testkit.Play(answers(429, "Retry-After", "30"), answers(200)))
			signed := func(signer string, nonce int) *flight {
				return takeOff(rt, apiRequest(t.Context(), "Authorization", fmt.Sprintf(format, signer, nonce)))
			}
			signed("alice", 1).expect(t, nil, answerTime)
			again := signed("alice", 2)
			signed("bob", 3).expect(t, nil, answerTime)
			again.expect(t, nil, 30*time.Second+answerTime)
		})
	}
}
