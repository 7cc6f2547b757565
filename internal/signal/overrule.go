package signal

import (
	"cmp"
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

// Overrule makes v the result of every later Read of resp. Where v is silent on the wait or the effect,
// the answer's own word stands, and so does its word that the request may have run.
func Overrule(resp *http.Response, v Verdict) {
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
	attach(resp, a.settle(v))
}

func attach(resp *http.Response, v Verdict) {
	anyOverruled.Store(true)
	outcome := transport.OutcomeOf(resp, nil)
	req := resp.Request
	if req == nil {
		req = new(http.Request)
	}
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
