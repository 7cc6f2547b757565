package steady

import (
	"net/http"

	"github.com/steady/steady/internal/layer"
)

// Wrap returns the stack's layers over next, in place of Config.Base. All the transports that one
// stack wraps share its quotas, breakers and budgets. Nil means transport.NewBase, and a transport
// that already has this stack on top is returned as it is.
//
// The method has the type of client-go's WrapTransport, which is given a transport that already has
// the cluster's TLS settings:
//
//	config.Wrap(stack.Wrap)
func (s *Stack) Wrap(next http.RoundTripper) http.RoundTripper {
	if w, ok := next.(*wrapped); ok && w.stack == s || next == http.RoundTripper(s) {
		return next
	}
	return &wrapped{Inner: layer.Over(s.over(next)), stack: s, base: next}
}

// WrapClient returns a copy of client that sends through the stack and then through the client's own
// transport, so its TLS settings, proxy, cookies, redirect policy and Timeout all hold. As in net/http,
// a nil transport is http.DefaultTransport. A nil client is http.DefaultClient.
func (s *Stack) WrapClient(client *http.Client) *http.Client {
	if client == nil {
		client = http.DefaultClient
	}
	out := *client
	if out.Transport == nil {
		out.Transport = http.DefaultTransport
	}
	out.Transport = s.Wrap(out.Transport)
	return &out
}

type wrapped struct {
	layer.Inner
	stack *Stack
	base  http.RoundTripper
}

func (w *wrapped) RoundTrip(req *http.Request) (*http.Response, error) { return w.Next.RoundTrip(req) }

// WrappedRoundTripper is how client-go finds the dialer and the TLS settings beneath a wrapper.
func (w *wrapped) WrappedRoundTripper() http.RoundTripper { return w.base }
