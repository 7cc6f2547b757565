package llm

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/llmwire"
	"github.com/steady/steady/transport"
)

// job is a call as one model gets it. All the attempts at that model share it.
type job struct {
	call  *llmwire.Call // nil if the request could not be read, and so goes unmetered
	name  string        // the model, as keys and labels give it
	input int64         // the estimate
	// tooFew is what the provider had left when it last refused the call for tokens.
	tooFew atomic.Int64
}

type jobKey struct{}

// jobOf returns nil if req is not a call to a model.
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
	if !llmwire.EndpointOf(req).API.IsMetered() {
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
	req = req.WithContext(context.WithValue(transport.WithScope(req.Context(), j.name), jobKey{}, j))
	if refusal := t.ledger.refusal(j); refusal != nil {
		return layer.Refuse(req, refusal)
	}
	if t.streamUsage && call != nil {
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
	return j
}
