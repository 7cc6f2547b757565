package llm

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/transport"
)

const (
	defaultMaxBody   = 32 << 20
	defaultMaxModels = 256
	defaultMaxKeys   = 16384
)

// AnyModel is the key, in [Config.Quotas], of the quota that each model without an entry gets.
const AnyModel = "*"

// Config describes a stack for model APIs. The zero value retries generation, learns each model's
// quotas and counts tokens.
type Config struct {
	// Stack configures the layers that every stack has: base, timeouts, retries, observers and the
	// rest. All of it is kept. This package's layers go beneath its PerCall and ExtraLimiters, and above
	// its PerAttempt.
	Stack steady.Config

	// Models are tried in order, in place of the model that a request names. None means that model
	// alone. Embeddings and signed requests always keep theirs. [WithModels] and [WithTier] choose for one call.
	Models []string
	// Tiers are lists of models by name, for [WithTier].
	Tiers map[string][]string
	// ModelTimeout is how long each model has to begin its answer, queues and retries included. A
	// stream begins with its first event. Zero means half of what is left of the call's deadline, or no
	// limit if there is none.
	ModelTimeout time.Duration
	// LastResort makes an answer when every model has failed. See [Reply].
	LastResort func(*http.Request) (*http.Response, error)

	// Quotas are limits on tokens, by model or for [AnyModel]. Each host and credential has its own.
	// Limits that a provider states in its headers are learned, and hold as well.
	Quotas map[string]Quota
	// Estimate counts the tokens of a request's prompt before it is sent. It must not change body.
	// Nil, or a negative result, means a token for every four bytes of text and 1,000 for each image
	// or file.
	Estimate func(model string, body []byte) int
	// MaxWait is the longest that a call waits for one limit on tokens. Zero means 2 minutes.
	MaxWait time.Duration
	// MaxQueue is how many calls may wait for one limit on tokens. Zero means 100,000.
	MaxQueue int

	// Prices are by model. The name in the answer, which is often dated, is looked up first, and then
	// the name in the request. There are no built-in prices: see [ParsePrices] and [Stack.SetPrices].
	Prices map[string]Price
	// MaxSpend refuses calls once this much has been spent since New or [Stack.ResetReport]. While it
	// is set, a call to a model with no price is refused too. Zero means no cap.
	MaxSpend Money
	// Budgets caps what each tenant spends in a day or a month.
	Budgets BudgetConfig
	// OnUsage is told of each attempt that may have cost something, as it ends and before its caller
	// sees the end. It is called from many goroutines at once. The context has the call's values, and
	// is not cancelled with it.
	OnUsage func(context.Context, Usage)
	// StreamUsage asks for the usage of each streamed chat completion, which OpenAI otherwise leaves
	// out. It is off by default because it adds a last chunk, with no choices, to the stream.
	StreamUsage bool
	// FirstEventWait is how long an answer's headers are held back in case it fails before its first
	// output. Zero means 10 seconds for a silent stream, or all of the model's time where ModelTimeout
	// or a fallback limits that, and 30 seconds more once it has begun. [transport.NoWait] turns the check off.
	FirstEventWait time.Duration

	// MaxBody is the longest request body that is read. A longer one is sent as it is, and counted as
	// unmetered. Zero means 32 MiB.
	MaxBody int64
	// MaxModels is how many names, beside those in this Config, get a breaker, quotas and rows of their
	// own. Half are kept for names that a provider has answered to. The rest share [Other]. Zero means 256.
	MaxModels int
	// MaxKeys bounds the rows of the report, and the sets of token quotas. Zero means 16,384.
	MaxKeys int
}

// Quota is one model's limits, in tokens a minute. A minute's worth can be used at once. Zero is no limit.
type Quota struct {
	// Tokens limits input and output together, as OpenAI does.
	Tokens int
	// Input and Output limit each alone, as Anthropic does. Gemini's limit is on Input.
	Input, Output int
}

// Validate names every bad field, those of Stack included.
func (c Config) Validate() error {
	results := []error{
		c.Stack.Validate(),
		checkModels("Models", c.Models),
		check.NotNegative("ModelTimeout", c.ModelTimeout),
		check.Field("LastResort", "set", c.LastResort == nil || !slices.ContainsFunc(c.Stack.PerCall, isFallback),
			"would answer before the other targets of the fallback layer in Stack.PerCall; give it to that layer"),
		check.MaxWait(c.MaxWait),
		check.NotNegative("MaxQueue", c.MaxQueue),
		check.NotNegative("MaxSpend", c.MaxSpend),
		check.Field("MaxSpend", c.MaxSpend, c.MaxSpend <= 0 || len(c.Prices) > 0, "needs Prices"),
		check.Field("Budgets.For", "set", c.Budgets.For == nil || len(c.Prices) > 0, "needs Prices"),
		check.Field("Budgets.Store", "set", c.Budgets.Store == nil || c.Budgets.For != nil, "needs Budgets.For"),
		check.Field("Budgets.Lease", c.Budgets.Lease, c.Budgets.Lease == 0 || c.Budgets.Lease >= time.Second, "must be at least a second"),
		check.NotNegative("Budgets.MaxAccounts", c.Budgets.MaxAccounts),
		check.Field("FirstEventWait", c.FirstEventWait, c.FirstEventWait >= transport.NoWait, "must not be negative, except for transport.NoWait"),
		check.NotNegative("MaxBody", c.MaxBody),
		check.NotNegative("MaxModels", c.MaxModels),
		check.NotNegative("MaxKeys", c.MaxKeys),
	}
	for _, tier := range slices.Sorted(maps.Keys(c.Tiers)) {
		field := fmt.Sprintf("Tiers[%q]", tier)
		results = append(results, checkModels(field, c.Tiers[tier]), check.Field(field, "empty", len(c.Tiers[tier]) > 0, "must name a model"))
	}
	for _, model := range slices.Sorted(maps.Keys(c.Quotas)) {
		results = append(results, c.Quotas[model].check(fmt.Sprintf("Quotas[%q].", model))...)
	}
	return check.Config("llm.Config", slices.Concat(results, checkPrices(c.Prices))...)
}

func isFallback(m transport.Middleware) bool {
	_, ok := m.(*fallback.Layer)
	return ok
}

func checkModels(field string, models []string) error {
	return check.Field(field, fmt.Sprintf("%q", models), !slices.Contains(models, ""), "must have no empty name")
}

func (q Quota) check(prefix string) []error {
	return []error{
		check.NotNegative(prefix+"Tokens", q.Tokens), check.NotNegative(prefix+"Input", q.Input), check.NotNegative(prefix+"Output", q.Output),
	}
}

func (p Price) check(prefix string) (results []error) {
	for range maxTiers {
		results = append(results,
			check.NotNegative(prefix+"Input", p.Input), check.NotNegative(prefix+"Output", p.Output),
			check.NotNegative(prefix+"Cached", p.Cached), check.NotNegative(prefix+"CacheWrite", p.CacheWrite),
			check.NotNegative(prefix+"CacheWriteHour", p.CacheWriteHour), check.NotNegative(prefix+"CacheWrite12Hours", p.CacheWrite12Hours),
			check.NotNegative(prefix+"Reasoning", p.Reasoning),
			check.Field(prefix+"LongAbove", p.LongAbove, p.LongAbove >= 0 && (p.Long == nil) == (p.LongAbove == 0), "must be positive if Long is set, and otherwise zero"),
		)
		if p.Long == nil {
			return results
		}
		p, prefix = *p.Long, prefix+"Long."
	}
	return append(results, check.Field(strings.TrimSuffix(prefix, "."), "set", false, fmt.Sprintf("a model may have at most %d prices", maxTiers)))
}

func checkPrices(prices map[string]Price) (results []error) {
	for _, model := range slices.Sorted(maps.Keys(prices)) {
		results = append(results, prices[model].check(fmt.Sprintf("Prices[%q].", model))...)
	}
	return results
}

// models lists every name that c gives, some more than once.
func (c Config) models() []string {
	names := slices.Concat(c.Models, slices.Collect(maps.Keys(c.Quotas)), slices.Collect(maps.Keys(c.Prices)))
	for _, tier := range c.Tiers {
		names = append(names, tier...)
	}
	return names
}
