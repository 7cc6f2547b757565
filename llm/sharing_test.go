package llm_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

// caller is a stream of calls of one size, and what came of those that ended in the measured time.
type caller struct {
	ctx     context.Context
	size    int
	meanGap time.Duration

	tokens, failed int
	took           []time.Duration
}

func (c *caller) p95() time.Duration { return slices.Sorted(slices.Values(c.took))[len(c.took)*95/100] }

const (
	sharedQuota = 200_000
	sharedFor   = 6 * time.Minute
)

// share runs the callers against one quota of tokens, which is either configured or learned.
func share(t *testing.T, configured bool, callers ...*caller) {
	if testing.Short() {
		t.Skip("slow")
	}
	synctest.Test(t, func(*testing.T) {
		const settling = 2 * time.Minute
		sc := scenario{limit: llm.Quota{Tokens: sharedQuota}, told: configured, replicas: 1}
		stack := sc.stacks(&tokenServer{scenario: sc, input: minuteBucket(sharedQuota)})[0]
		var calls sync.WaitGroup
		var mu sync.Mutex
		began := time.Now()
		for i, c := range callers {
			body := fmt.Sprintf(`{"model":"m","metadata":{"size":%d,"input":%[1]d}}`, c.size)
			call := func() {
				ctx, cancel := context.WithTimeout(c.ctx, time.Minute)
				defer cancel()
				got := post(ctx, stack, chatURL, body)
				mu.Lock()
				defer mu.Unlock()
				switch at := time.Since(began); {
				case at < settling || at >= settling+sharedFor:
				case got.Status == http.StatusOK:
					c.tokens, c.took = c.tokens+c.size, append(c.took, got.Took)
				default:
					c.failed++
				}
			}
			calls.Go(func() {
				for random := rand.New(rand.NewPCG(uint64(i), 2)); time.Since(began) < settling+sharedFor; {
					time.Sleep(time.Duration(random.ExpFloat64() * float64(c.meanGap)))
					calls.Go(call)
				}
			})
		}
		calls.Wait()
	})
}

func TestPriorityIsStrictForTokens(t *testing.T) {
	newChat := func() *caller {
		return &caller{ctx: limiter.WithPriority(context.Background(), 127), size: 500, meanGap: time.Second}
	}
	for _, configured := range []bool{true, false} {
		idle, chat := newChat(), newChat()
		batch := &caller{ctx: limiter.WithPriority(context.Background(), -128), size: 30_000, meanGap: 3 * time.Second}
		share(t, configured, idle)
		share(t, configured, chat, batch)
		used := float64(chat.tokens+batch.tokens) / sharedQuota / sharedFor.Minutes()
		t.Logf("configured %v: chat's p95 is %v alone and %v beside the batch; %.0f%% of the quota is used", configured, idle.p95(), chat.p95(), 100*used)
		if chat.p95() > idle.p95()*11/10 || chat.failed > 0 || used < 0.9 {
			t.Errorf("configured %v: %d chats failed, or the figures above are out of bounds", configured, chat.failed)
		}
	}
}

// Each of the two busy tenants asks for more than the whole quota. Shares by the call would be 1 to 20.
func TestTenantsShareTokensByCost(t *testing.T) {
	tenant := func(size int, meanGap time.Duration) *caller {
		return &caller{ctx: transport.WithTenant(context.Background(), strconv.Itoa(size)), size: size, meanGap: meanGap}
	}
	for _, configured := range []bool{true, false} {
		small, large, quiet := tenant(1000, 250*time.Millisecond), tenant(20_000, 2*time.Second), tenant(2000, 10*time.Second)
		share(t, configured, small, large, quiet)
		ratio := float64(large.tokens) / float64(small.tokens)
		t.Logf("configured %v: large calls got %.2f of the small ones' tokens; the quiet tenant's p95 is %v", configured, ratio, quiet.p95())
		if ratio < 0.8 || ratio > 1.25 || quiet.failed > 0 {
			t.Errorf("configured %v: the ratio is %.2f, and %d of the quiet tenant's calls failed", configured, ratio, quiet.failed)
		}
	}
}

func TestAWaitingCallHoldsNeitherTokensNorASlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := limited(llm.Quota{Tokens: 6000})
		cfg.Stack.Concurrency = &limiter.ConcurrencyConfig{MaxInFlight: 1}
		stack, _ := scripted(cfg, testkit.After(time.Second, used(5000, 0)))
		var calls sync.WaitGroup
		defer calls.Wait()
		for _, size := range []int{5000, 800, 4000} { // sent, waiting for the slot, and waiting for tokens too
			calls.Go(func() { post(t.Context(), stack, chatURL, sized(size)) })
			synctest.Wait()
		}
		if left := stateOf(t, stack, "tokens").Remaining; left != 1000 {
			t.Errorf("%v tokens are left beside one call of 5,000", left)
		}
		time.Sleep(3 * time.Second)
		if got := post(t.Context(), stack, chatURL, `{"model":"b"}`); got.Took != time.Second || stateOf(t, stack, "concurrency").InFlight != 0 {
			t.Errorf("another model's call got %+v", got)
		}
	})
}

// pointsServer has a bucket of points, which it states in headers of its own.
func pointsServer(limit int, perToken float64, refused *int) testkit.Step {
	var mu sync.Mutex
	points := minuteBucket(limit)
	return func(req *http.Request) (*http.Response, error) {
		tokens := (req.ContentLength - int64(len(sized(0)))) / 4
		mu.Lock()
		wait := points.Take(time.Now(), perToken*float64(tokens))
		step := testkit.After(time.Second, used(int(tokens), 0, "Points-Left", fmt.Sprint(int(points.Level(time.Now())))))
		if wait > 0 {
			*refused++
			step = testkit.Answer(http.StatusTooManyRequests, "", "Points-Left", fmt.Sprint(int(points.Level(time.Now()))))
		}
		mu.Unlock()
		_, _ = io.Copy(io.Discard, req.Body)
		return step(req)
	}
}

func TestAWeightedDialectIsFollowed(t *testing.T) {
	for _, perToken := range []float64{1, 0.05, 30} {
		synctest.Test(t, func(t *testing.T) {
			const tokensAMinute, workers, callsEach = 20_000, 4, 40
			limit, refused := int(tokensAMinute*perToken), 0
			dialect := func(h http.Header) (limiter.Quota, bool) {
				left, err := strconv.ParseFloat(h.Get("Points-Left"), 64)
				return limiter.Quota{Limit: float64(limit), Period: time.Minute, Remaining: left, Bucket: true, Weighted: true}, err == nil
			}
			stack, _ := scripted(llm.Config{Stack: steady.Config{Adaptive: limiter.AdaptiveConfig{Dialects: []limiter.Dialect{dialect}}}},
				pointsServer(limit, perToken, &refused))
			var calls sync.WaitGroup
			began := time.Now()
			for range workers {
				calls.Go(func() {
					for i := range callsEach {
						if got := post(t.Context(), stack, chatURL, sized(200+1600*(i%2))); got.Status != http.StatusOK {
							t.Errorf("%v points a token: got %d, %v", perToken, got.Status, got.Err)
						}
					}
				})
			}
			calls.Wait()
			least := (workers*callsEach*1000/tokensAMinute - 1) * time.Minute
			if took := time.Since(began); refused > 3 || took > least*11/10 {
				t.Errorf("%v points a token: %d refusals, and %v against the least possible %v", perToken, refused, took, least)
			}
		})
	}
}

// Cerebras states a day's tokens beside a minute's.
func TestADailyQuotaOfTokensIsLearned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack, script := scripted(llm.Config{}, used(100, 0, "X-Ratelimit-Limit-Tokens-Day", "1000000",
			"X-Ratelimit-Remaining-Tokens-Day", "50", "X-Ratelimit-Reset-Tokens-Day", "3600"))
		post(t.Context(), stack, chatURL, sized(100))
		wantRefusal(t, post(transport.WithMaxWait(t.Context(), time.Minute), stack, chatURL, sized(100)), "tokens", limiter.ErrLimited)
		if script.Sent() != 1 {
			t.Errorf("%d calls were sent", script.Sent())
		}
	})
}
