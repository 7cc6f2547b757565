package fallback

import (
	"fmt"
	"net/http"

	"github.com/steady/steady/transport"
)

// follow sends a request that an http.Client made from a redirect. It belongs to the target that gave
// the redirect, and goes to no other: a write that was answered with a 303 has run.
//
// The client builds it from the caller's first request. So it has the caller's headers, of which
// net/http holds back only a few, and nothing of the target's.
func (t *roundTripper) follow(req *http.Request) (*http.Response, error) {
	earlier := t.visitOf(req.Response)
	if earlier == nil {
		return t.Next.RoundTrip(req)
	}
	v := &visit{Context: req.Context(), layer: t.Layer, target: earlier.target, home: earlier.home}
	out, err := v.prepareHop(req)
	if err != nil {
		return transport.Outcome{MayHaveRun: true}.Record(nil, fmt.Errorf("steady: fallback cannot follow a redirect from %q: %w", v.target.answer.Target, err))
	}
	resp, err := t.Next.RoundTrip(out)
	if err == nil {
		v.sign(out, resp)
	}
	v.target.answer.publish(req.Context(), resp)
	return resp, err
}

func (v *visit) prepareHop(req *http.Request) (*http.Request, error) {
	if !sameOrigin(req.URL, v.origin()) {
		out := req.WithContext(v)
		if v.isForeign() && !sameOrigin(req.URL, v.home) {
			leaveHome(out, nil)
		}
		return out, nil
	}
	out, err := v.dress(req.WithContext(transport.WithScope(v, v.target.Scope)))
	if err != nil {
		return nil, err
	}
	out.URL = req.URL // the server chose it, so it is not rewritten
	return out, nil
}
