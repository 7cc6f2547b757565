package admit

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

// point is an admission point: the RoundTripper of one or more layers that are next to one another.
type point struct {
	layer.Inner
	layers       []*Layer // outermost first
	arrivalOrder bool
	durations    durations
	sampledAt    time.Time

	// relays says that something beneath may make an attempt wait again. reportsSends says that the base
	// tells when an attempt reaches it.
	relays, reportsSends bool
	// usesCandidates says that each attempt goes on as a [Candidate] at another point.
	usesCandidates bool
}

// Wrap returns a transport that sends through next when the layer allows. If next is an admission point,
// the result is one point with the layers of both.
func (l *Layer) Wrap(next http.RoundTripper) http.RoundTripper {
	p := &point{layers: []*Layer{l}, durations: durations{}}
	if inner, ok := next.(*point); ok {
		join(l, inner.layers[0])
		p.Inner, p.layers, p.arrivalOrder, p.relays = inner.Inner, append(p.layers, inner.layers...), inner.arrivalOrder, inner.relays
	} else {
		p.Inner = layer.Over(next)
	}
	p.arrivalOrder, p.relays = p.arrivalOrder || l.ArrivalOrder, p.relays || l.JudgesServer
	return p
}

func (p *point) inArrivalOrder() bool { return p.arrivalOrder || p.Gate.ArrivalOrder() }

func (p *point) RoundTrip(req *http.Request) (*http.Response, error) {
	c := newCall(p, req)
	defer c.finish()
	return c.proceed(c.admit())
}

// proceed sends the attempt, or ends it with the error that kept it from being admitted.
func (c *Call) proceed(err error) (*http.Response, error) {
	if err != nil {
		if refusal := (*transport.Refusal)(nil); errors.As(err, &refusal) {
			return layer.Refuse(c.Req, refusal)
		}
		return layer.Fail(c.Req, err)
	}
	var guard respbody.Guard
	defer guard.Close()
	c.send()
	guard.Hold(c.Resp)
	c.plain = c.Resp != nil && signal.IsPlainSuccess(c.Resp)

	for i, claim := range slices.Backward(c.claims) {
		if claim.Answered() && c.Resp != nil {
			c.holding, c.claims[i] = append(c.holding, claim), nil
		}
	}
	if c.Paced && c.Resp != nil && !layer.IsPaced(c.Resp) {
		layer.MarkPaced(c.Req, c.Resp, c.least())
	}
	c.answered = true
	return guard.Pass(c.Resp, c.Err)
}
