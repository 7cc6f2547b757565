package pool_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func TestACallBelongsToTheFirstPoolThatCoversIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(3)
		stack := steady.New(steady.Config{Base: s, Pools: []*pool.Pool{
			pool.New(pool.Config{BaseURL: itemURL, Members: s.members()[:1]}), pool.New(pool.Config{BaseURL: baseURL, Members: s.members()[1:2]}),
		}})
		for url, want := range map[string]int{itemURL + "/7": 0, itemURL + "-old": 1, "https://api.test/v2": 2, "https://other.test/v1/items": 2} {
			kit.Do(stack, kit.Request(t.Context(), http.MethodGet, url, nil, "Authorization", keyHeader(2).Get("Authorization")))
			if got := soleKey(t, s.counts()); got != want {
				t.Errorf("%s had key %d; want %d", url, got, want)
			}
		}
	})
}

func TestPoolsAsTheTargetsOfAFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backupURL = "https://backup.test/v1"
		s := newService(4)
		stack := steady.New(steady.Config{
			Base: s,
			PerCall: []transport.Middleware{fallback.New(fallback.Config{
				BaseURL: baseURL, Targets: []fallback.Target{{}, {BaseURL: backupURL}},
			})},
			Pools: []*pool.Pool{
				pool.New(pool.Config{BaseURL: baseURL, Members: s.members()[:2]}), pool.New(pool.Config{BaseURL: backupURL, Members: s.members()[2:]}),
			},
		})
		s.set(0, faults["revoked"].step)
		if failed, counts := getEach(t.Context(), stack, 50), s.counts(); failed > 0 || counts[1] != 50 {
			t.Errorf("with one key down, %d calls failed, and requests went to %v", failed, counts)
		}
		for _, fault := range []string{"out of credit", "dead", "revoked"} {
			s.set(1, faults[fault].step)
			if failed, counts := getEach(t.Context(), stack, 50), s.counts(); failed > 0 || counts[2] == 0 || counts[3] == 0 {
				t.Errorf("with the other %s, %d calls failed, and requests went to %v", fault, failed, counts)
			}
		}
	})
}

func chat(t *testing.T, rt http.RoundTripper, promptBytes int) kit.Result {
	body := fmt.Sprintf(`{"model":"large","max_tokens":10,"stream":true,"messages":[{"role":"user","content":%q}]}`, strings.Repeat("a", promptBytes))
	return kit.Do(rt, kit.Request(t.Context(), http.MethodPost, baseURL+"/chat/completions", strings.NewReader(body), "Content-Type", "application/json"))
}

func TestUnderLLM(t *testing.T) {
	setUp := func(t *testing.T, cfg llm.Config) (*llm.Stack, []*steadytest.Provider) {
		s, providers := newService(3), []*steadytest.Provider{}
		for key := range 3 {
			providers = append(providers, steadytest.NewProvider(steadytest.Config{Latency: latency}))
			s.set(key, steadytest.InMemory(t, providers[key]).RoundTrip)
		}
		cfg.StreamUsage = true
		cfg.Stack = steady.Config{Base: s, Pools: []*pool.Pool{pool.New(pool.Config{BaseURL: baseURL, Members: s.members()})}}
		return llm.New(cfg), providers
	}
	virtual(t, "each key has its own quota of tokens", func(t *testing.T) {
		stack, _ := setUp(t, llm.Config{Quotas: map[string]llm.Quota{llm.AnyModel: {Tokens: 11_000}}})
		var calls sync.WaitGroup
		began := time.Now()
		for range 30 {
			calls.Go(func() { chat(t, stack, 4000) })
		}
		if calls.Wait(); time.Since(began) != latency {
			t.Errorf("three minutes' worth of one key took %v", time.Since(began))
		}
		if r := chat(t, stack, 28_000); r.Status != 200 || r.Took < 10*time.Second {
			t.Errorf("with every quota used, a call got %d after %v: %v", r.Status, r.Took, r.Err)
		}
	})
	for name, fault := range map[string]steadytest.Fault{"spent": steadytest.SpentCredit, "overloaded in a 200": steadytest.OverloadedStream, "500": steadytest.ServerError} {
		virtual(t, "keys come before models: "+name, func(t *testing.T) {
			stack, providers := setUp(t, llm.Config{Models: []string{"large", "small"}})
			for _, model := range []string{"large", "large", "small"} {
				providers[0].SetOutage("large", fault)
				providers = providers[1:]
				for range 10 {
					if r := chat(t, stack, 10); !strings.Contains(r.Body, model+",") {
						t.Fatalf("want an answer from %s; got %+v", model, r)
					}
				}
			}
		})
	}
	virtual(t, "a key that cuts its streams is left", func(t *testing.T) {
		stack, providers := setUp(t, llm.Config{})
		providers[0].SetOutage("large", steadytest.CutShort)
		cut := 0
		for range 100 {
			if !strings.Contains(chat(t, stack, 10).Body, "[DONE]") {
				cut++
			}
		}
		if cut > 7 {
			t.Errorf("%d of 100 streams were cut", cut)
		}
	})
}
