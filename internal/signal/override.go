package signal

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"

	"github.com/steady/steady/transport"
)

// anyOverride spares the programs that never call Override a search of each answer's context.
var anyOverride atomic.Bool

type overrideKey struct{}

// override travels in the context of a response's request. It names its response and that request,
// because a layer may replace either one, and a later call may inherit the context.
type override struct {
	Verdict
	resp *http.Response
	req  *http.Request
}

// Override makes v the result of every later Read of resp. If v has no wait or no effect, those of the
// answer are kept. An answer that says that the request may have run cannot be overridden on that point.
func Override(resp *http.Response, v Verdict) {
	own := Read(resp)
	if v.Effect == ByStatus || own.Effect == MayHaveRun {
		v.Effect = own.Effect
	}
	a := answer{status: resp.StatusCode, header: resp.Header}
	if v.Kind != Final && v.Wait <= 0 {
		stated, _ := headerWait(a.header)
		if v.Wait = cmp.Or(own.Wait, stated); v.Wait == 0 && v.Kind == Throttled {
			v.Wait = a.impliedWait()
		}
	}
	v.Wait = min(v.Wait, MaxWait)
	attach(resp, a.complete(v))
}

func attach(resp *http.Response, v Verdict) {
	anyOverride.Store(true)
	outcome := transport.OutcomeOf(resp, nil)
	req := resp.Request
	if req == nil {
		req = new(http.Request)
	}
	r := &override{Verdict: v, resp: resp}
	resp.Request = req.WithContext(context.WithValue(req.Context(), overrideKey{}, r))
	_, _ = outcome.Record(resp, nil) //nolint:bodyclose // it returns resp
	r.req = resp.Request
}

func overrideOf(resp *http.Response) (Verdict, bool) {
	if resp.Request == nil {
		return Verdict{}, false
	}
	r, ok := resp.Request.Context().Value(overrideKey{}).(*override)
	if !ok || r.resp != resp && r.req != resp.Request {
		return Verdict{}, false
	}
	return r.Verdict, true
}
