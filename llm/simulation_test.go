package llm_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
)

// scenario is three times too much load on a quota of tokens.
type scenario struct {
	name string
	// limit is the provider's. With Tokens it charges as OpenAI does, and otherwise as Anthropic does.
	limit llm.Quota
	// told gives the client the limit, and makes the provider silent. Otherwise there are headers.
	told     bool
	replicas int
	deadline time.Duration
	perToken time.Duration // of output
}

var scenarios = []scenario{
	{"OpenAI, configured", llm.Quota{Tokens: 200_000}, true, 1, time.Minute, quick},
	{"OpenAI, learned", llm.Quota{Tokens: 200_000}, false, 1, time.Minute, quick},
	{"OpenAI, learned, a small quota", llm.Quota{Tokens: 40_000}, false, 1, 2 * time.Minute, quick},
	{"OpenAI, learned, 15 s deadline", llm.Quota{Tokens: 200_000}, false, 1, 15 * time.Second, quick},
	{"OpenAI, learned, 8 replicas", llm.Quota{Tokens: 800_000}, false, 8, time.Minute, quick},
	{"OpenAI, learned, 8 replicas, slow answers", llm.Quota{Tokens: 400_000}, false, 8, 2 * time.Minute, slow},
	{"Anthropic, configured", llm.Quota{Input: 200_000, Output: 40_000}, true, 1, time.Minute, quick},
	{"Anthropic, learned", llm.Quota{Input: 200_000, Output: 40_000}, false, 1, time.Minute, quick},
	{"Anthropic, configured, output binds", llm.Quota{Input: 1_000_000, Output: 16_000}, true, 1, time.Minute, quick},
	{"Anthropic, learned, output binds", llm.Quota{Input: 1_000_000, Output: 16_000}, false, 1, time.Minute, quick},
	{"Anthropic, learned, 3 replicas", llm.Quota{Input: 400_000, Output: 80_000}, false, 3, time.Minute, quick},
}

const (
	minPrompt, maxPrompt = 100, 20_000
	largePrompt          = 10_000
	quick, slow          = 12 * time.Millisecond, 100 * time.Millisecond
	meanOutput           = 200
	warmUp, measured     = 3 * time.Minute, 12 * time.Minute
)

// meanPrompt is that of sizes spread evenly over the logarithm.
var meanPrompt = (maxPrompt - minPrompt) / math.Log(maxPrompt/minPrompt)

// tokenServer is a provider with buckets a minute deep. Each request says in its metadata what it will
// really use, which the client does not read.
type tokenServer struct {
	scenario
	mu                sync.Mutex
	input, output     bucket.Bucket
	requests, refused int
}

func minuteBucket(limit int) bucket.Bucket { return bucket.New(float64(limit)/60, float64(limit)) }

func (s *tokenServer) RoundTrip(req *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(req.Body)
	_ = req.Body.Close()
	input, output := gjson.GetBytes(body, "metadata.input").Num, gjson.GetBytes(body, "metadata.output").Num
	header, admitted := s.admit(input, gjson.GetBytes(body, "max_tokens").Num)
	if !admitted {
		return testkit.After(50*time.Millisecond, testkit.Answer(http.StatusTooManyRequests, "{}", header...))(req)
	}
	time.Sleep(500*time.Millisecond + time.Duration(output)*s.perToken)
	s.mu.Lock()
	s.output.Add(time.Now(), -output)
	s.mu.Unlock()
	usage := fmt.Sprintf(`{"usage":{"input_tokens":%.0f,"output_tokens":%.0f}}`, input, output)
	return testkit.After(time.Millisecond, testkit.Answer(http.StatusOK, usage, header...))(req)
}

func (s *tokenServer) admit(input, maxOutput float64) (header []string, admitted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, isOpenAI := time.Now(), s.limit.Tokens > 0
	var wait time.Duration
	if isOpenAI {
		input = max(input, maxOutput)
	} else {
		wait = s.output.Wait(now, 1)
	}
	if wait == 0 {
		wait = s.input.Take(now, input)
	}
	s.requests++
	if wait > 0 {
		s.refused++
		header = []string{"Retry-After", strconv.Itoa(int(wait/time.Second) + 1)}
	}
	state := func(pattern string, b *bucket.Bucket, grain float64) {
		header = append(header,
			strings.Replace(pattern, "*", "Limit", 1), fmt.Sprintf("%.0f", b.Burst()),
			strings.Replace(pattern, "*", "Remaining", 1), fmt.Sprintf("%.0f", math.Round(max(0, b.Level(now))/grain)*grain))
	}
	switch {
	case s.told:
	case isOpenAI:
		state("X-Ratelimit-*-Tokens", &s.input, 1)
	default:
		state("Anthropic-Ratelimit-Input-Tokens-*", &s.input, 1000)
		state("Anthropic-Ratelimit-Output-Tokens-*", &s.output, 1000)
	}
	return header, wait == 0
}

// tally is what came of the calls that began after the warm-up, but for requests and refused, which count from the start.
type tally struct {
	requests, refused    int
	input, output, quota float64
	calls, served        [2]float64 // of small prompts and of large ones
	leastReplica         float64
}

func (y tally) refusedShare() float64 { return float64(y.refused) / float64(y.requests) }

// fairness is a large prompt's chance of an answer, over another's.
func (y tally) fairness() float64 { return y.served[1] / y.calls[1] / (y.served[0] / y.calls[0]) }

// leastSample is how many large prompts their chance is measured over. A small quota answers only about 14 in a
// run, and then even a choice that is blind to size gives a fairness of 1 ± 0.25.
const leastSample = 200

func (y *tally) addCalls(other tally) {
	for class := range y.calls {
		y.calls[class] += other.calls[class]
		y.served[class] += other.served[class]
	}
}

// simulate plays one seed. The real count of a prompt is from 10% under its estimate to 25% over.
func (sc scenario) simulate(t *testing.T, seed uint64) (y tally) {
	synctest.Test(t, func(*testing.T) {
		inputLimit := sc.limit.Tokens + sc.limit.Input
		server := &tokenServer{scenario: sc, input: minuteBucket(inputLimit), output: minuteBucket(sc.limit.Output)}
		path, callsPerMinute := chatURL, float64(inputLimit)/meanPrompt
		if sc.limit.Output > 0 {
			path, callsPerMinute = messagesURL, min(callsPerMinute, float64(sc.limit.Output)/meanOutput)
		}
		stacks, byReplica := sc.stacks(server), make([]float64, sc.replicas)
		random := rand.New(rand.NewPCG(seed, 1))
		var calls sync.WaitGroup
		var mu sync.Mutex
		for began := time.Now(); time.Since(began) < warmUp+measured; {
			time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Minute) / (3 * callsPerMinute)))
			size := minPrompt * math.Pow(maxPrompt/minPrompt, random.Float64())
			input, output := math.Round(size*(0.9+0.35*random.Float64())), float64(20+random.IntN(2*(meanOutput-20)))
			replica, class := random.IntN(sc.replicas), min(1, int(size/largePrompt))
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(context.Background(), sc.deadline)
				defer cancel()
				body := fmt.Sprintf(`{"model":"m","max_tokens":400,"metadata":{"size":%.0f,"input":%.0f,"output":%.0f}}`, size, input, output)
				got := post(ctx, stacks[replica], path, body)
				mu.Lock()
				defer mu.Unlock()
				if at := time.Since(began); at < warmUp || at >= warmUp+measured {
					return
				}
				y.calls[class]++
				if got.Status == http.StatusOK {
					y.served[class]++
					y.input, y.output = y.input+input, y.output+output
					byReplica[replica] += input
				}
			})
		}
		calls.Wait()
		y.requests, y.refused, y.quota = server.requests, server.refused, y.input/float64(inputLimit)/measured.Minutes()
		if sc.limit.Output > 0 {
			y.quota = max(y.quota, y.output/float64(sc.limit.Output)/measured.Minutes())
		}
		y.leastReplica = slices.Min(byReplica) / y.input * float64(sc.replicas)
	})
	return y
}

func (sc scenario) stacks(server http.RoundTripper) (stacks []*llm.Stack) {
	cfg := llm.Config{
		Stack: steady.Config{Base: server},
		// In place of gigabytes of text to count.
		Estimate: func(_ string, body []byte) int { return int(gjson.GetBytes(body, "metadata.size").Int()) },
	}
	if sc.told {
		cfg.Quotas = map[string]llm.Quota{"m": sc.limit}
	}
	for range sc.replicas {
		stacks = append(stacks, llm.New(cfg))
	}
	return stacks
}

func TestFigureTokenQuota(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	seeds := uint64(1)
	if figure.Wanted() {
		seeds = 10
	}
	rows := [][]string{{"Provider's rule and source of the limit", "Quota used", "Requests refused", "Large prompts' chance", "Poorest replica's share"}}
	for i, sc := range scenarios {
		used, refused, fairness, least := math.Inf(1), 0.0, math.Inf(1), math.Inf(1)
		for seed := range seeds {
			var sample tally
			for run := uint64(0); sample.calls[1] < leastSample; run++ {
				y := sc.simulate(t, 10_000*run+100*uint64(i)+seed)
				used, refused, least = min(used, y.quota), max(refused, y.refusedShare()), min(least, y.leastReplica)
				sample.addCalls(y)
			}
			fairness = min(fairness, sample.fairness())
		}
		if used < 0.9 || refused > 0.02 || fairness < 0.5 || least < 0.6 {
			t.Errorf("%s: used %.3f, refused %.3f, large prompts' chance %.2f, poorest replica %.2f", sc.name, used, refused, fairness, least)
		}
		share := "-"
		if sc.replicas > 1 {
			share = fmt.Sprintf("%.2f", least)
		}
		rows = append(rows, []string{sc.name, fmt.Sprintf("%.1f%%", 100*used), fmt.Sprintf("%.1f%%", 100*refused), fmt.Sprintf("%.2f", fairness), share})
	}
	figure.Table(t, "token-quota", rows)
}

func TestALargePromptIsAsLikelyToBeAnsweredAsASmallOne(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	for _, told := range []bool{true, false} {
		sc := scenario{limit: llm.Quota{Tokens: 200_000}, told: told, replicas: 1, deadline: 15 * time.Second, perToken: quick}
		if y := sc.simulate(t, 302); y.fairness() < 0.85 || y.quota < 0.9 {
			t.Errorf("configured %v: large prompts' chance %.2f, used %.3f", told, y.fairness(), y.quota)
		}
	}
}
