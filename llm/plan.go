package llm

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/transport"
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

// plan is the models that one call is to try.
type plan struct {
	models []string
	// asked is the model that the caller named, and first is the one that was put in its place.
	asked, first string
}

type planKey struct{}

// generates reports whether another model's answer would do. Another model's embeddings would not.
func generates(call *llmwire.Call) bool { return call != nil && call.API != llmwire.Embeddings }

// planner is above the user's own layers, so that they see which calls may be sent again, and the
// first model of the list. Calls that differ only in their tier are then not duplicates.
type planner struct {
	reader
	models []string
	tiers  map[string][]string
}

func newPlanner(cfg Config, r reader) *planner {
	p := &planner{reader: r, models: slices.Clone(cfg.Models), tiers: make(map[string][]string, len(cfg.Tiers))}
	for name, models := range cfg.Tiers {
		p.tiers[name] = slices.Clone(models)
	}
	return p
}

func (p *planner) Wrap(next http.RoundTripper) http.RoundTripper {
	return &plannerTransport{layer.Over(next), p}
}

type plannerTransport struct {
	layer.Inner
	*planner
}

func (t *plannerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	e := llmwire.EndpointOf(req)
	req, call, err := t.read(req, e, nil)
	if err != nil {
		return nil, err
	}
	if e.IsRepeatable() || call != nil && !call.HasEffects {
		req = req.WithContext(transport.WithRepeatable(req.Context(), transport.RepeatAnywhere))
	}
	if call != nil && call.Stream {
		req = req.WithContext(withCallDeadline(req.Context()))
	}
	if !generates(call) || req.Response != nil { // a redirect has its model already
		return t.Next.RoundTrip(req)
	}
	models, err := t.modelsFor(req.Context())
	if err != nil {
		return layer.Fail(req, err)
	}
	var p plan
	if len(models) > 0 && isForModels(req, call, models) {
		first := call.WithModel(models[0])
		p = plan{models, call.Model, first.Model}
		if first != call {
			req = withBody(req, first.Body)
			req.URL = first.URL
			req = remember(req, first)
		}
	}
	return t.Next.RoundTrip(req.WithContext(context.WithValue(req.Context(), planKey{}, p)))
}

// isForModels reports whether the list can take the place of the model that req names. A secondary
// endpoint has models of its own, so the list is taken to be meant for it only if it has that one.
func isForModels(req *http.Request, call *llmwire.Call, models []string) bool {
	return call.CanChangeModel() && !llmwire.IsSigned(req) && (!call.IsSecondary() || slices.Contains(models, call.Model))
}

func (p *planner) modelsFor(ctx context.Context) ([]string, error) {
	chosen, ok := ctx.Value(choiceKey{}).(choice)
	switch {
	case !ok:
		return p.models, nil
	case !chosen.byTier:
		return chosen.models, check.Config("llm", checkModels("WithModels", chosen.models))
	case p.tiers[chosen.tier] == nil:
		return nil, fmt.Errorf("llm.WithTier: Config.Tiers has no %q", chosen.tier)
	}
	return p.tiers[chosen.tier], nil
}
