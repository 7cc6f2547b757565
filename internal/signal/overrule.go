package signal

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/transport"
)

// anyOverruled spares the programs that never call Overrule a search of each answer's context.
var anyOverruled atomic.Bool

type rulingKey struct{}

// ruling travels in the context of a response's request. It names its response and that request,
// because a layer may replace either one, and a later call may inherit the context.
type ruling struct {
	Verdict
	resp *http.Response
	req  *http.Request
}

// Overrule makes v the result of every later Read of resp.
func Overrule(resp *http.Response, v Verdict) {
	anyOverruled.Store(true)
	outcome := transport.OutcomeOf(resp, nil)
	req := resp.Request
	if req == nil {
		req = new(http.Request)
	}
	v.Wait = min(max(0, v.Wait), MaxWait)
	r := &ruling{Verdict: v, resp: resp}
	resp.Request = req.WithContext(context.WithValue(req.Context(), rulingKey{}, r))
	_, _ = outcome.Record(resp, nil) //nolint:bodyclose // it returns resp
	r.req = resp.Request
}

func overruled(resp *http.Response) (Verdict, bool) {
	if resp.Request == nil {
		return Verdict{}, false
	}
	r, ok := resp.Request.Context().Value(rulingKey{}).(*ruling)
	if !ok || r.resp != resp && r.req != resp.Request {
		return Verdict{}, false
	}
	return r.Verdict, true
}
