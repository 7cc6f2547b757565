package llm

import (
	"cmp"
	"context"
	"log"
	"runtime/debug"

	"github.com/steady/steady/internal/llmwire"
)

// Usage is what one attempt used, for [Config.OnUsage]. The costs of all attempts add up to the
// report's, apart from rounding.
type Usage struct {
	// Tenant is from [transport.WithTenant].
	Tenant string
	// Model is the name that was sent, and AnsweredAs the one in the answer, which is often dated.
	Model, AnsweredAs string
	// Host and Path are the request's.
	Host, Path string
	// RequestID is the provider's, from its headers, or else the id of its answer. It may be empty.
	RequestID string

	// The tokens, counted as in a [Row], and their price.
	Input, Cached, CacheWrite, Output, Reasoning int64
	Cost                                         Money

	// Failed is set if the attempt got no answer, an error, or a body that broke off.
	Failed bool
	// Unknown is set if the provider may bill another amount than Cost. The next three say why. If none
	// of them is set, the usage never arrived in full.
	Unknown bool
	// Estimated is set for a stream that ended without its usage. Its tokens and Cost are estimates,
	// from its prompt and from the text that arrived.
	Estimated bool
	// Unpriced is set if the model has no price.
	Unpriced bool
	// Unmetered is set if the endpoint, the request or the answer was not understood.
	Unmetered bool
}

// ending is how one attempt ended.
type ending struct {
	llmwire.Result
	// free is set if there is proof that no model ran.
	free bool
	// status is that of an answer that was not a success, and so is seldom billed. Otherwise it is 0.
	status int
	// streamed is set for a stream that the provider began to generate, of which outputSeen tokens arrived.
	streamed   bool
	outputSeen int64
}

// bill is the price of one attempt.
type bill struct {
	entry
	tokens      llmwire.Usage // as reported, or estimated
	isEstimated bool
	// capped is what counts against the cap and the budgets. It is the cost, or a guess where nothing is known.
	capped exact
}

func billOf(j *job, end ending) (b bill) {
	u := end.Usage
	b.tokens, b.Row = u, Row{Requests: 1, Input: u.Input, Cached: u.Cached, CacheWrite: u.CacheWrite, Output: u.Output, Reasoning: u.Reasoning}
	if end.Failed {
		b.Errors = 1
	}
	if end.free {
		return b
	}
	if j.call == nil {
		b.Unknown, b.Unmetered = 1, 1
		return b
	}
	price, priced := j.prices[end.Model]
	if !priced || end.Model == "" {
		price, priced = j.prices[j.call.Model]
	}
	switch {
	case end.Unreadable:
		b.Unknown, b.Unmetered = 1, 1
	case !end.Complete, end.OtherCharges:
		b.Unknown = 1
	case !priced:
		b.Unknown, b.Unpriced = 1, 1
	}
	switch {
	case end.Complete || end.status != 0:
	case end.streamed && !end.Unreadable:
		u.Input, u.Output = cmp.Or(u.Input, j.input), max(u.Output, min(end.outputSeen, cmp.Or(j.call.MaxOutput, llmwire.MaxCount)))
		b.tokens, b.estimated, b.isEstimated = u, price.of(u), true
	default:
		u.Input, u.Output = cmp.Or(u.Input, j.input), max(u.Output, j.call.LikelyOutput())
	}
	b.cost, b.capped = price.of(b.tokens), price.of(u)
	return b
}

// usage leaves the fields that name the request for its caller to fill in.
func (b *bill) usage(j *job, end ending) Usage {
	u := Usage{
		Tenant: j.tenant, AnsweredAs: end.Model, Cost: b.cost.money(),
		Input: b.tokens.Input, Cached: b.tokens.Cached, CacheWrite: b.tokens.CacheWrite, Output: b.tokens.Output, Reasoning: b.tokens.Reasoning,
		Failed: end.Failed, Unknown: b.Unknown > 0, Estimated: b.isEstimated, Unmetered: b.Unmetered > 0,
	}
	if j.call != nil {
		_, asked := j.prices[j.call.Model]
		_, answered := j.prices[end.Model]
		u.Model, u.Unpriced = j.call.Model, !asked && (!answered || end.Model == "")
	}
	return u
}

// notify calls OnUsage. An attempt may end on a goroutine that is not its caller's, where a panic would
// end the process, so one is logged, as net/http's server does.
func (l *ledger) notify(ctx context.Context, u Usage) {
	defer func() {
		if cause := recover(); cause != nil {
			log.Printf("llm: Config.OnUsage panicked: %v\n%s", cause, debug.Stack())
		}
	}()
	l.onUsage(context.WithoutCancel(ctx), u)
}
