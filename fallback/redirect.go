package fallback

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"

	"github.com/steady/steady/internal/rewrite"
	"github.com/steady/steady/transport"
)

// follow sends a request that an http.Client made from a redirect. It belongs to the target that gave
// the redirect, and goes to no other: a write that was answered with a 303 has run.
func (t *roundTripper) follow(req *http.Request) (*http.Response, error) {
	earlier := cmp.Or(t.visitOf(req.Response), replayedVisit(req.Response))
	if earlier == nil {
		return t.Next.RoundTrip(req)
	}
	v := &visit{Context: req.Context(), layer: t.Layer, target: earlier.target, home: earlier.home}
	out, err := v.route().PrepareRedirect(v, req)
	if err != nil {
		err = fmt.Errorf("steady: fallback cannot follow a redirect from %q: %w", v.target.answer.Target, err)
		return transport.Outcome{MayHaveRun: true}.Record(nil, err)
	}
	resp, err := t.Next.RoundTrip(out)
	if err == nil {
		v.sign(out, resp)
	}
	v.target.answer.publish(req.Context(), resp)
	return resp, err
}

// replayedVisit stands for the visit behind a redirect that came from a store. Only its target's name
// is known, so that target is taken to be at another origin.
func replayedVisit(resp *http.Response) *visit {
	answer := AnswerOf(resp.Header)
	if answer.Target == "" || resp.Request == nil {
		return nil
	}
	return &visit{target: &target{rule: rewrite.Rule{Base: new(url.URL)}, answer: answer}, home: resp.Request.URL}
}
