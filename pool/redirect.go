package pool

import (
	"fmt"
	"net/http"

	"github.com/steady/steady/transport"
)

// follow sends a request that an http.Client made from a redirect. It belongs to the member that gave the
// redirect, and goes to no other: a write that was answered with a 303 has run.
func (t *roundTripper) follow(req *http.Request) (*http.Response, error) {
	earlier := t.visitOf(req.Response.Request)
	if earlier == nil {
		return t.Next.RoundTrip(req)
	}
	v := &visit{Context: req.Context(), pool: t.Pool, call: earlier.call, member: earlier.member}
	out, err := t.route(v.member, v.call.req.URL).PrepareRedirect(v, req)
	if err != nil {
		err = fmt.Errorf("steady: pool cannot follow a redirect from %q: %w", v.member.name, err)
		return transport.Outcome{MayHaveRun: true}.Record(nil, err)
	}
	resp, err := t.beneath.RoundTrip(out)
	if err == nil && t.visitOf(resp.Request) == nil {
		resp.Request = out
	}
	return resp, err
}

// receive makes sure that resp leads back to this visit, whatever the transport beneath left out.
func (v *visit) receive(resp *http.Response) {
	if v.pool.visitOf(resp.Request) != v {
		resp.Request = v.sent
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	v.pool.route(v.member, v.call.req.URL).Receive(v.sent, resp)
}
