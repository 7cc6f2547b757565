package llm

import (
	"context"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
)

// Reply returns a last resort that answers with text as a model would: in the format of the API that
// was called, as a stream if one was asked for, with no tokens used. It serves as
// [Config.LastResort] or as [fallback.Config.LastResort], either of which marks the answer as
// degraded. The text is the same whatever form the request asks for, a JSON schema included. To
// embeddings and other endpoints it gives no answer.
func Reply(text string) func(*http.Request) (*http.Response, error) {
	return func(req *http.Request) (*http.Response, error) {
		_, call, err := reader{defaultMaxBody}.reread(req)
		if !generates(call) || call.IsSecondary() {
			return nil, err
		}
		contentType, body := call.Reply(text, time.Now())
		return fallback.Respond(http.StatusOK, contentType, []byte(body)), nil
	}
}

// modelFallback turns a call's plan into the targets of a fallback layer.
type modelFallback struct {
	reader
	names         *names
	timeout       time.Duration
	hasLastResort bool
	fallback      *fallback.Layer
}

func newModelFallback(cfg Config, r reader, n *names) *modelFallback {
	return &modelFallback{
		reader: r, names: n, timeout: cfg.ModelTimeout, hasLastResort: cfg.LastResort != nil,
		fallback: fallback.New(fallback.Config{LastResort: cfg.LastResort, MaxBody: math.MaxInt64}), // the reader has set the bound
	}
}

func (m *modelFallback) Wrap(next http.RoundTripper) http.RoundTripper {
	inner := layer.Over(next)
	return &modelTransport{inner, m, m.fallback.Wrap(inner.Next)}
}

type modelTransport struct {
	layer.Inner
	*modelFallback
	throughTargets http.RoundTripper
}

func (t *modelTransport) RoundTrip(req *http.Request) (*http.Response, error) {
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
	p, _ := req.Context().Value(planKey{}).(plan)
	// If one of the user's layers has put in a model, for another provider perhaps, or has signed the
	// request, its model stands.
	if len(p.models) == 0 || p.first != call.Model || llmwire.IsSigned(req) {
		if !t.hasLastResort && t.timeout == 0 || call.IsSecondary() {
			return t.Next.RoundTrip(req)
		}
		p = plan{models: []string{call.Model}, asked: call.Model}
	}
	return t.throughTargets.RoundTrip(req.WithContext(fallback.WithTargets(req.Context(), t.targets(call, p)...)))
}

func (m *modelFallback) targets(call *llmwire.Call, p plan) []fallback.Target {
	targets := make([]fallback.Target, len(p.models))
	for i, model := range p.models {
		t := &targets[i]
		t.Name, t.Timeout = m.names.of(model), m.timeout
		switch {
		case model == p.asked && p.asked == call.Model: // a redirect is made from what the caller asked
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
