package llm

import (
	"context"
	"net/http"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/internal/tokenlimit"
	"github.com/steady/steady/transport"
)

// job is a call as one model gets it. All the attempts at that model share it.
type job struct {
	call  *llmwire.Call // nil if the request could not be read, and so goes unmetered
	name  string        // the model, as keys and labels give it
	input int64         // the estimate

	tenant string
	budget Budget
	prices map[string]Price // as they were when the call began
	// uncapped is set for a request that may well not be to a model, and so is never refused for its cost.
	uncapped bool

	tokens tokenlimit.Call
}

type jobKey struct{}

// jobOf returns nil if req is known to run no model.
func jobOf(req *http.Request) *job {
	j, _ := req.Context().Value(jobKey{}).(*job)
	return j
}

// describer sits beneath every layer that may change the model, and tells those below which it is.
type describer struct {
	reader
	names       *names
	ledger      *ledger
	estimate    func(model string, body []byte) int
	streamUsage bool
}

func (d *describer) Wrap(next http.RoundTripper) http.RoundTripper {
	return &describerTransport{layer.Over(next), d}
}

type describerTransport struct {
	layer.Inner
	*describer
}

func (t *describerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	e := llmwire.EndpointOf(req)
	if e.API == llmwire.Other || e.API == llmwire.Stateless {
		if jobOf(req) != nil { // the context came from an earlier call's response
			req = req.WithContext(context.WithValue(req.Context(), jobKey{}, nil))
		}
		return t.Next.RoundTrip(req)
	}
	req, call, err := t.reread(req)
	if err != nil {
		return nil, err
	}
	j := t.describe(call)
	ctx := req.Context()
	if call != nil {
		ctx = transport.WithScope(ctx, j.name)
	}
	j.uncapped = e.API == llmwire.Unknown || call == nil && e.IsSecondary() && !e.ModelIsInURL()
	j.tenant, j.prices = transport.Tenant(ctx), *t.ledger.prices.Load()
	if t.ledger.budgets != nil && !j.uncapped {
		j.budget = t.ledger.budgets.For(j.tenant)
	}
	req = req.WithContext(context.WithValue(ctx, jobKey{}, j))
	if refusal := t.ledger.refusal(j); refusal != nil {
		return layer.Refuse(req, refusal)
	}
	if t.streamUsage && call != nil && !llmwire.IsSigned(req) {
		if body := call.BodyAskingForUsage(); body != nil {
			req = withBody(req, body)
		}
	}
	return t.Next.RoundTrip(req)
}

func (d *describer) describe(call *llmwire.Call) *job {
	if call == nil {
		return new(job)
	}
	j := &job{call: call, name: d.names.of(call.Model), input: call.Input}
	if d.estimate != nil {
		if tokens := d.estimate(call.Model, call.Body); tokens >= 0 {
			j.input = min(int64(tokens), llmwire.MaxCount)
		}
	}
	j.tokens = tokenlimit.Call{Request: call, Model: j.name, Input: j.input}
	return j
}
