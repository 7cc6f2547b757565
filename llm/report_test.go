package llm_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// dollarAToken makes a cost easy to read.
var dollarAToken = map[string]llm.Price{"a": {Input: 1e6 * llm.Dollar, Output: 1e6 * llm.Dollar}}

func TestMoneyString(t *testing.T) {
	for m, want := range map[llm.Money]string{
		0: "$0.00", llm.Dollars(12.5): "$12.50", llm.Dollars(0.000075): "$0.000075", llm.Dollars(-0.29): "-$0.29",
		math.MinInt64: "-$9223372036.854775808", llm.Dollars(math.NaN()): "-$0.000000001",
	} {
		if m.String() != want {
			t.Errorf("%d is %s, want %s", m, m, want)
		}
	}
}

func TestEachKindOfTokenHasItsPrice(t *testing.T) {
	const answer = `{"model":"%s","usage":{"input_tokens":1,"cache_read_input_tokens":2,"cache_creation_input_tokens":7,` +
		`"cache_creation":{"ephemeral_1h_input_tokens":4},"output_tokens":11,"output_tokens_details":{"thinking_tokens":6}}}`
	prices := map[string]llm.Price{
		"a":      {Input: 1e6, Output: 1e8},
		"a-2026": {Input: 1e6, Cached: 1e7, CacheWrite: 1e8, CacheWriteHour: 1e9, Output: 1e10, Reasoning: 1e11},
		"free":   {},
	}
	for answering, cost := range map[string]llm.Money{"a-2026": 654321, "a-2025": 1110, "": 1110, "free": 0} {
		stack, _ := scripted(llm.Config{Prices: prices}, testkit.Answer(http.StatusOK, fmt.Sprintf(answer, answering)))
		post(t.Context(), stack, messagesURL, hello)
		wantTotal(t, stack, llm.Row{Requests: 1, Input: 10, Cached: 2, CacheWrite: 7, Output: 11, Reasoning: 6, Cost: cost})
	}
}

func TestCostsDoNotDriftOrOverflow(t *testing.T) {
	stack, _ := scripted(llm.Config{Prices: map[string]llm.Price{"a": {Input: llm.Dollars(0.0375)}}}, used(1, 0))
	var calls sync.WaitGroup
	for i := range 8 {
		calls.Go(func() {
			for range 125 {
				post(transport.WithTenant(t.Context(), fmt.Sprint(i)), stack, chatURL, hello)
			}
		})
	}
	calls.Wait()
	wantTotal(t, stack, llm.Row{Requests: 1000, Input: 1000, Cost: llm.Dollars(0.0000375)})

	stack, _ = scripted(llm.Config{Prices: map[string]llm.Price{"a": {Input: math.MaxInt64}}}, used(2e9, 0))
	post(t.Context(), stack, chatURL, hello)
	wantTotal(t, stack, llm.Row{Requests: 1, Input: 2e9, Cost: math.MaxInt64})
}

func TestWhatIsUnknownAndWhatIsFree(t *testing.T) {
	for name, tc := range map[string]struct {
		step testkit.Step
		want llm.Row
	}{
		"never connected": {testkit.Unsent(errors.New("refused")), llm.Row{Requests: 1, Errors: 1}},
		"429":             {testkit.Answer(http.StatusTooManyRequests, ""), llm.Row{Requests: 1, Errors: 1}},
		"529":             {testkit.Answer(529, ""), llm.Row{Requests: 1, Errors: 1}},
		"500":             {testkit.Answer(http.StatusInternalServerError, ""), llm.Row{Requests: 1, Errors: 1, Unknown: 1}},
		"a lost reply":    {testkit.Lost(io.EOF), llm.Row{Requests: 1, Errors: 1, Unknown: 1}},
		"no usage":        {testkit.Answer(http.StatusOK, "{}"), llm.Row{Requests: 1, Unknown: 1}},
		"zeros for usage": {used(0, 0), llm.Row{Requests: 1, Unknown: 1}},
		"a second model": {
			testkit.Answer(http.StatusOK, `{"usage":{"input_tokens":1,"iterations":[{"type":"message"},{"type":"advisor_message","input_tokens":900}]}}`),
			llm.Row{Requests: 1, Input: 1, Cost: llm.Dollar, Unknown: 1},
		},
		"an error in 200": {testkit.Answer(http.StatusOK, `{"error":{"code":502}}`), llm.Row{Requests: 1, Errors: 1, Unknown: 1}},
		"refused beneath": {testkit.Lost(&transport.Refusal{Err: io.EOF}), llm.Row{}},
	} {
		t.Run(name, func(t *testing.T) {
			stack, _ := scripted(llm.Config{Stack: noRetries, Prices: dollarAToken}, tc.step)
			post(t.Context(), stack, chatURL, hello)
			wantTotal(t, stack, tc.want)
		})
	}
	stack, _ := scripted(llm.Config{Prices: dollarAToken}, used(3, 4))
	post(t.Context(), stack, chatURL, `{"model":"b"}`)
	wantTotal(t, stack, llm.Row{Requests: 1, Input: 3, Output: 4, Unknown: 1, Unpriced: 1})
}

func TestABodyThatIsClosedBeforeEOFIsMeteredOnce(t *testing.T) {
	stack, _ := scripted(llm.Config{Prices: dollarAToken}, used(3, 4))
	resp, err := stack.RoundTrip(request(t.Context(), chatURL, hello))
	if err != nil {
		t.Fatal(err)
	}
	if err := json.NewDecoder(resp.Body).Decode(new(struct{})); err != nil {
		t.Fatal(err)
	}
	_ = resp.Body.Close()
	_ = resp.Body.Close()
	wantTotal(t, stack, llm.Row{Requests: 1, Input: 3, Output: 4, Cost: 7 * llm.Dollar})
}

func TestAHedgeThatLostIsUnknownButNoError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := llm.Config{Stack: steady.Config{Hedge: &retry.HedgeConfig{Delay: time.Second}}, Prices: dollarAToken}
		stack, _ := scripted(cfg, testkit.After(time.Minute, used(9, 9)), used(3, 4))
		post(t.Context(), stack, chatURL, hello).Want(t, http.StatusOK, usage(3, 4))
		synctest.Wait()
		wantTotal(t, stack, llm.Row{Requests: 2, Input: 3, Output: 4, Cost: 7 * llm.Dollar, Unknown: 1})
	})
}

func TestTenantsPastMaxKeysShareARow(t *testing.T) {
	stack, _ := scripted(llm.Config{MaxKeys: 2}, used(1, 0))
	for _, tenant := range []string{"x\ty", "z", "p", "q", "z"} {
		post(transport.WithTenant(t.Context(), tenant), stack, chatURL, hello)
	}
	const want = `model  tenant   requests  errors  input  cached  output  reasoning  unknown  cost
a      (other)  2         0       2      0       0       0          2        $0.00+?
a      "x\ty"   1         0       1      0       0       0          1        $0.00+?
a      z        2         0       2      0       0       0          2        $0.00+?
total  -        5         0       5      0       0       0          5        $0.00+?
`
	if got := stack.Report().String(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestTheCapRefusesUntilTheReportIsReset(t *testing.T) {
	events := new(testkit.Events)
	ctx := transport.WithObservers(t.Context(), events)
	stack, script := scripted(llm.Config{Prices: dollarAToken, MaxSpend: 14 * llm.Dollar}, used(3, 4))
	wantRefusal(t, post(ctx, stack, chatURL, `{"model":"b"}`), "spend", llm.ErrNoPrice)
	for range 2 {
		post(ctx, stack, chatURL, hello).Want(t, http.StatusOK, usage(3, 4))
	}
	wantRefusal(t, post(ctx, stack, chatURL, hello), "spend", llm.ErrMaxSpend)
	wantRefusal(t, post(ctx, stack, chatURL, "not JSON"), "spend", llm.ErrMaxSpend)
	if script.Sent() != 2 || len(events.Of(transport.EventRefusal)) != 3 {
		t.Errorf("sent %d, with refusals %+v", script.Sent(), events.Of(transport.EventRefusal))
	}
	testkit.Get(ctx, stack, host+"/v1/models").Want(t, http.StatusOK, usage(3, 4))

	if spent := stack.ResetReport().Total.Cost; spent != 14*llm.Dollar {
		t.Errorf("spent %v", spent)
	}
	post(ctx, stack, chatURL, hello).Want(t, http.StatusOK, usage(3, 4))
	if left := stateOf(t, stack, "spend").Remaining; left != 7 {
		t.Errorf("%v dollars are left", left)
	}
}

func TestTheCapCountsAGuessWhereUsageNeverCame(t *testing.T) {
	body := `{"model":"a","max_tokens":10,"input":"` + strings.Repeat("word", 20) + `"}`
	stack, _ := scripted(llm.Config{Stack: noRetries, Prices: dollarAToken, MaxSpend: 100 * llm.Dollar},
		testkit.Lost(io.EOF), testkit.Answer(http.StatusOK, "{}"), testkit.Answer(http.StatusInternalServerError, ""))
	for _, want := range []float64{70, 40, 40} {
		post(t.Context(), stack, chatURL, body)
		if left := stateOf(t, stack, "spend").Remaining; left != want {
			t.Errorf("%v dollars are left, want %v", left, want)
		}
	}
	wantTotal(t, stack, llm.Row{Requests: 3, Errors: 2, Unknown: 3})
}

func TestACallThatQueuedWhileTheCapWasReachedIsNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := llm.Config{Prices: dollarAToken, MaxSpend: llm.Dollar, Quotas: map[string]llm.Quota{"a": {Tokens: 600}}}
		stack, _ := scripted(cfg, testkit.After(time.Second, used(600, 0)))
		go post(context.Background(), stack, chatURL, sized(600))
		synctest.Wait()
		wantRefusal(t, post(t.Context(), stack, chatURL, sized(100)), "spend", llm.ErrMaxSpend)
	})
}
