package llm

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
)

type choiceKey struct{}

// choice is one call's models, given as a list or by the name of a tier.
type choice struct {
	models []string
	tier   string
	byTier bool
}

// WithModels replaces [Config.Models] for the calls made with the context. With no models, a call
// goes only to the one that its request names.
func WithModels(ctx context.Context, models ...string) context.Context {
	return context.WithValue(ctx, choiceKey{}, choice{models: slices.Clone(models)})
}

// WithTier is [WithModels] with one of [Config.Tiers]. If there is no such tier, calls fail unsent.
func WithTier(ctx context.Context, tier string) context.Context {
	return context.WithValue(ctx, choiceKey{}, choice{tier: tier, byTier: true})
}

// Reply returns a last resort that answers with text as a model would: in the format of the API that
// was called, as a stream if one was asked for, with no tokens used. It serves as
// [Config.LastResort] or as [fallback.Config.LastResort], either of which marks the answer as
// degraded. To a request that does not ask for text, it gives no answer.
func Reply(text string) func(*http.Request) (*http.Response, error) {
	return func(req *http.Request) (*http.Response, error) {
		_, call, err := reader{defaultMaxBody}.reread(req)
		if !generates(call) {
			return nil, err
		}
		contentType, body := call.Reply(text, time.Now())
		return fallback.Respond(http.StatusOK, contentType, []byte(body)), nil
	}
}

// generates reports whether another model's answer would do. Another model's embeddings would not.
func generates(call *llmwire.Call) bool { return call != nil && call.API != llmwire.Embeddings }

// chooser turns a call's list of models into the targets of a fallback layer.
type chooser struct {
	reader
	names         *names
	models        []string
	tiers         map[string][]string
	timeout       time.Duration
	hasLastResort bool
	fallback      *fallback.Layer
}

func newChooser(cfg Config, r reader, n *names) *chooser {
	tiers := make(map[string][]string, len(cfg.Tiers))
	for name, models := range cfg.Tiers {
		tiers[name] = slices.Clone(models)
	}
	return &chooser{
		reader: r, names: n, models: slices.Clone(cfg.Models), tiers: tiers, timeout: cfg.ModelTimeout, hasLastResort: cfg.LastResort != nil,
		fallback: fallback.New(fallback.Config{LastResort: cfg.LastResort, MaxBody: r.maxBody}),
	}
}

func (c *chooser) Wrap(next http.RoundTripper) http.RoundTripper {
	inner := layer.Over(next)
	return &chooserTransport{inner, c, c.fallback.Wrap(inner.Next)}
}

type chooserTransport struct {
	layer.Inner
	*chooser
	throughTargets http.RoundTripper
}

func (t *chooserTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Response != nil {
		return t.throughTargets.RoundTrip(req) // a redirect stays with the model that it was given to
	}
	req, call, err := t.reread(req)
	if err != nil {
		return nil, err
	}
	if !generates(call) {
		return t.Next.RoundTrip(req)
	}
	models, err := t.modelsFor(req.Context())
	if err != nil {
		return layer.Fail(req, err)
	}
	if len(models) == 0 || !call.CanChangeModel() {
		if !t.hasLastResort && t.timeout == 0 {
			return t.Next.RoundTrip(req)
		}
		models = []string{call.Model}
	}
	return t.throughTargets.RoundTrip(req.WithContext(fallback.WithTargets(req.Context(), t.targets(call, models)...)))
}

func (c *chooser) modelsFor(ctx context.Context) ([]string, error) {
	chosen, ok := ctx.Value(choiceKey{}).(choice)
	switch {
	case !ok:
		return c.models, nil
	case !chosen.byTier:
		return chosen.models, check.Config("llm", checkModels("WithModels", chosen.models))
	case c.tiers[chosen.tier] == nil:
		return nil, fmt.Errorf("llm.WithTier: Config.Tiers has no %q", chosen.tier)
	}
	return c.tiers[chosen.tier], nil
}

func (c *chooser) targets(call *llmwire.Call, models []string) []fallback.Target {
	targets := make([]fallback.Target, len(models))
	for i, model := range models {
		t := &targets[i]
		t.Name, t.Timeout = c.names.of(model), c.timeout
		switch {
		case model == call.Model:
		case call.ModelIsInURL():
			t.Rewrite = func(_ context.Context, u *url.URL, _ http.Header) error {
				*u = *call.WithModel(model).URL
				return nil
			}
		default:
			t.RewriteBody = func(context.Context, []byte) ([]byte, error) { return call.WithModel(model).Body, nil }
		}
	}
	return targets
}
