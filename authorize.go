package steady

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// Authorize returns a layer that adds credentials to the requests for one origin, such as
// "https://api.example.com". It calls add with a copy of each such request, to set a header or sign it.
// Requests for any other scheme, host or port pass unchanged, as do those that a redirect has led here
// by way of another origin.
//
// If add fails, nothing is sent and the call ends with its error. Authorize panics if origin has
// anything but an http or https scheme, a host and a port, or if add is nil.
func Authorize(origin string, add func(*http.Request) error) transport.Middleware {
	u, err := url.Parse(origin)
	if err != nil || defaultPort(u) == "" || u.Hostname() == "" || strings.Contains(u.Host, "*") ||
		!strings.EqualFold(strings.TrimSuffix(origin, "/"), u.Scheme+"://"+u.Host) {
		// The text is left out, since its userinfo or query may be a secret.
		panic(errors.New("steady.Authorize: the origin must be like https://api.example.com, with no path, user or wildcard"))
	}
	if add == nil {
		panic(errors.New("steady.Authorize: add is nil"))
	}
	return authorizer{origin: u, add: add}
}

type authorizer struct {
	layer.Inner
	origin *url.URL
	add    func(*http.Request) error
}

func (a authorizer) Wrap(next http.RoundTripper) http.RoundTripper {
	a.Inner = layer.Over(attempt.Guard(layer.Over(next).Next))
	return &a
}

func (a *authorizer) RoundTrip(req *http.Request) (*http.Response, error) {
	if !a.covers(req) {
		return a.Next.RoundTrip(req)
	}
	signed := req.Clone(req.Context())
	if signed.Header == nil {
		signed.Header = http.Header{}
	}
	if err := a.add(signed); err != nil {
		return layer.Fail(signed, fmt.Errorf("steady: adding credentials: %w", err))
	}
	resp, err := a.Next.RoundTrip(signed)
	if err != nil || resp.Request == nil || resp.Request.URL == nil || *resp.Request.URL != *signed.URL {
		return resp, err // a layer beneath sent the call elsewhere, and the response should say where
	}
	// Clients and SDKs print a response's request in their errors, so it gets the one without the secret.
	outcome := transport.OutcomeOf(resp, nil)
	resp.Request = req.WithContext(resp.Request.Context())
	return outcome.Record(resp, nil)
}

// covers reports whether req, and every hop that led to it, is for the origin.
func (a *authorizer) covers(req *http.Request) bool {
	for ; req != nil && req.URL != nil; req = req.Response.Request {
		if u := req.URL; u.Scheme != a.origin.Scheme || !strings.EqualFold(u.Hostname(), a.origin.Hostname()) ||
			cmp.Or(u.Port(), defaultPort(u)) != cmp.Or(a.origin.Port(), defaultPort(u)) {
			return false
		}
		if req.Response == nil {
			return true
		}
	}
	return false
}

func defaultPort(u *url.URL) string {
	switch u.Scheme {
	case "http":
		return "80"
	case "https":
		return "443"
	}
	return ""
}
