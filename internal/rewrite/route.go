package rewrite

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/transport"
)

// ErrBodyTooLarge is why a RewriteBody cannot be applied.
var ErrBodyTooLarge = errors.New("the request body is over MaxBody, so it cannot be rewritten")

var errLeftOrigin = errors.New("its Rewrite changed the origin, which only BaseURL may do")

// Route is one call's way to one destination.
type Route struct {
	*Rule
	ClientBase *url.URL // the part of Home that Rule.Base replaces; nil for its origin alone
	Home       *url.URL // as the caller gave it
	MaxBody    int64
}

// origin is a URL at the destination's origin.
func (r Route) origin() *url.URL { return cmp.Or(r.Base, r.Home) }

func (r Route) isForeign() bool { return !sameOrigin(r.origin(), r.Home) }

// HasOwnCredential reports whether a credential that the destination rejects is not the caller's.
func (r Route) HasOwnCredential() bool { return r.isForeign() || r.HasCredential() }

func (r Route) dropsCredentials() bool { return r.isForeign() || r.SameService && r.HasCredential() }

// Prepare returns req as the destination is to get it. After an error the body is closed.
func (r Route) Prepare(ctx context.Context, req *http.Request) (*http.Request, error) {
	out := req.WithContext(transport.WithScope(ctx, r.Scope))
	query, drops := req.URL.RawQuery, r.dropsCredentials()
	if drops && query != "" {
		query = withoutSecrets(query, r.Keep)
	}
	if r.Base != nil {
		path, _ := PathWithin(r.ClientBase, req.URL)
		out.URL = rebase(r.Base, path, query)
	} else if drops && (query != req.URL.RawQuery || req.URL.User != nil) {
		u := *req.URL
		u.RawQuery, u.User, out.URL = query, nil, &u
	}
	return r.dress(out, drops)
}

// PrepareRedirect is Prepare for a request that an http.Client made from the destination's redirect. The client
// builds it from the caller's first request. So it has the caller's headers, of which net/http holds back only
// a few, and nothing of the destination's.
func (r Route) PrepareRedirect(ctx context.Context, req *http.Request) (*http.Request, error) {
	if !sameOrigin(req.URL, r.origin()) {
		out := req.WithContext(ctx)
		if r.dropsCredentials() && !sameOrigin(req.URL, r.Home) {
			leaveHome(out, nil)
		}
		return out, nil
	}
	out, err := r.dress(req.WithContext(transport.WithScope(ctx, r.Scope)), r.dropsCredentials())
	if err != nil {
		return nil, err
	}
	out.URL = req.URL // the server chose it, so it is not rewritten
	return out, nil
}

// dress gives out, which is this package's own shallow copy, the destination's headers and body.
func (r Route) dress(out *http.Request, dropCredentials bool) (*http.Request, error) {
	switch {
	case dropCredentials && r.SameService:
		if out.Header = r.withoutCredentials(out.Header); r.isForeign() {
			out.Host = ""
		}
	case dropCredentials:
		leaveHome(out, r.Keep)
	case len(r.Header) == 0 && r.Rewrite == nil && r.RewriteBody == nil:
		return out, nil
	case out.Header == nil:
		out.Header = http.Header{}
	default:
		out.Header = out.Header.Clone()
	}
	for name, values := range r.Header {
		setHeader(out.Header, name, values)
	}
	if r.Rewrite != nil {
		u := *out.URL
		err := r.Rewrite(out.Context(), &u, out.Header)
		if err == nil && !sameOrigin(&u, out.URL) {
			err = errLeftOrigin
		}
		if err != nil {
			return unsent(out, err)
		}
		out.URL = &u
	}
	if r.RewriteBody == nil || out.Body == nil || out.Body == http.NoBody {
		return out, nil
	}
	return r.rewriteBody(out)
}

func (r Route) rewriteBody(req *http.Request) (*http.Request, error) {
	req, body, whole, err := reqbody.Buffer(req, r.MaxBody)
	switch {
	case err != nil:
		return nil, err
	case !whole:
		return unsent(req, ErrBodyTooLarge)
	case len(body) == 0:
		return req, nil
	}
	if body, err = r.RewriteBody(req.Context(), body); err != nil {
		return nil, err
	}
	for _, ofOldBody := range [...]string{"Content-Length", "Content-Md5", "Content-Digest"} {
		req.Header.Del(ofOldBody)
	}
	return reqbody.With(req, body), nil
}

func unsent(req *http.Request, err error) (*http.Request, error) {
	_, err = layer.Fail(req, err)
	return nil, err
}

// Receive readies the answer to sent for a client that thinks it came from the URL that it asked for.
// resp must have a Header and a Request.
func (r Route) Receive(sent *http.Request, resp *http.Response) {
	if r.isForeign() {
		resp.Header.Del("Set-Cookie")
	}
	if location := resp.Header.Get("Location"); location != "" && r.Base != nil {
		from := *sent.URL
		from.RawQuery = "" // an empty reference would inherit it, with the destination's key
		if absolute, err := from.Parse(location); err == nil {
			resp.Header.Set("Location", absolute.String())
		}
	}
	if sent.URL.RawQuery != r.Home.RawQuery && resp.Request.URL != nil {
		resp.Request = r.withCallersQuery(resp.Request)
	}
}

// withCallersQuery returns req without the parameters that the destination added, any of which may be its
// key. http.Client and some SDKs print the URL of a response's Request in their errors.
func (r Route) withCallersQuery(req *http.Request) *http.Request {
	u, given := *req.URL, strings.Split(r.Home.RawQuery, "&")
	added := func(param string) bool { return !slices.Contains(given, param) }
	u.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(u.RawQuery, "&"), added), "&")
	out := req.WithContext(req.Context())
	out.URL = &u
	return out
}
