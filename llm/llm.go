// Package llm is a stack for model APIs: OpenAI's chat, Responses and embeddings, the gateways that
// copy them, Anthropic, Gemini, Bedrock and Ollama. It goes under the vendor's own SDK:
//
//	stack := llm.New(llm.Config{})
//	client := &http.Client{Transport: stack}
//
// To the default stack it adds:
//
//   - Retries of generation after a 5xx or a lost reply. The worst that can come of one is a second
//     bill. Calls that create something hasEffects keep the rule for writes.
//   - A breaker and quotas for each model, on tokens as well as on requests.
//   - An ordered list of models to fall back through, and a polite last resort.
//   - A [Report] of tokens and money for each model and tenant, and the [Usage] of each call.
//   - A cap on spending, and a [Budget] for each tenant.
//
// Streams pass through byte for byte, and are metered as they go. Nothing is translated between
// vendors' formats. Requests to other endpoints get the default stack's behaviour.
package llm

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/live"
	"github.com/steady/steady/transport"
)

// Stack is a [steady.Stack] for model APIs, and so an [http.RoundTripper]. Its snapshot includes the
// token quotas and the spending cap.
type Stack struct {
	*steady.Stack
	ledger *ledger
}

var _ http.RoundTripper = (*Stack)(nil)

// New returns a stack. It panics with the error of [Config.Validate].
func New(cfg Config) *Stack {
	check.Must(cfg.Validate())
	reader := reader{maxBody: cmp.Or(cfg.MaxBody, defaultMaxBody)}
	warnOfSlips(cfg.Prices, cfg.MaxSpend)
	names, ledger, tokens := newNames(cfg), newLedger(cfg), newTokenLimiter(cfg)
	planner, models := []transport.Middleware{newPlanner(cfg, reader)}, modelLayers(cfg, reader, names, ledger)
	if hook := live.Find[*live.Hook[Config]](cfg.Stack.PerCall); hook != nil {
		planner, models = reloadable(hook, cfg, &reloader{reader: reader, names: names, ledger: ledger, tokens: tokens})
	}

	stack := cfg.Stack
	stack.PerCall = slices.Concat(planner, stack.PerCall, models)
	stack.Adaptive.RequestsOnly = true
	stack.ExtraLimiters = slices.Concat(stack.ExtraLimiters, []transport.Middleware{tokens})
	stack.PerAttempt = slices.Concat(
		[]transport.Middleware{&meter{ledger, names, cfg.FirstEventWait}},
		stack.PerAttempt,
	)
	return &Stack{Stack: steady.New(stack), ledger: ledger}
}

// modelLayers choose each call's model, and tell the layers beneath which it is.
func modelLayers(cfg Config, reader reader, names *names, ledger *ledger) []transport.Middleware {
	return []transport.Middleware{newModelFallback(cfg, reader, names), &describer{reader, names, ledger, cfg.Estimate, cfg.StreamUsage}}
}

// Report returns the attempts that have ended since New or [Stack.ResetReport]. An attempt ends when
// its response body has been read or closed, or its context is done.
func (s *Stack) Report() Report { return s.ledger.report(false) }

// ResetReport returns the report and begins an empty one, so that each attempt is in exactly one.
// [Config.MaxSpend] starts again from nothing: call it every day for a daily cap.
func (s *Stack) ResetReport() Report { return s.ledger.report(true) }
