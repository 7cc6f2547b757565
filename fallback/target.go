package fallback

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/transport"
)

// target is a Target that has been parsed, and shares nothing with its config.
type target struct {
	Target
	base   *url.URL // nil leaves the URL as it is
	answer Answer
}

func compile(given []Target) []target {
	if len(given) == 0 {
		given = []Target{{}}
	}
	targets := make([]target, len(given))
	for i, t := range given {
		t.Header, t.Keep = canonical(t.Header), slices.Clone(t.Keep)
		base, _ := parseBase(t.BaseURL)
		name := cmp.Or(t.Name, t.Scope)
		if name == "" && base != nil {
			name = base.Host
		}
		if name == "" {
			name = "target-" + strconv.Itoa(i+1)
		}
		targets[i] = target{Target: t, base: base, answer: Answer{Target: keyed.Shorten(name), Degraded: i > 0}}
	}
	return targets
}

func canonical(given http.Header) http.Header {
	h := make(http.Header, len(given))
	for name, values := range given {
		h[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
	return h
}

// visit is one call at one target. It is the context of what is sent there, so that when a redirect
// comes back as a new request, its Response leads to the target that gave it.
type visit struct {
	context.Context
	layer   *Layer
	target  *target
	home    *url.URL // as the caller gave it
	hasNext bool     // the call can go on to another target, or to the last resort
}

type visitKey struct{ *Layer }

func (v *visit) Value(key any) any {
	switch key {
	case visitKey{v.layer}:
		return v
	case choiceKey{}:
		return nil // the list was for this layer, not for another beneath it
	case layer.FallbackKey{}:
		if v.hasNext {
			return true
		}
	}
	return v.Context.Value(key)
}

// origin is a URL at the target's origin.
func (v *visit) origin() *url.URL { return cmp.Or(v.target.base, v.home) }

func (v *visit) isForeign() bool { return !sameOrigin(v.origin(), v.home) }

func (v *visit) hasOwnCredential() bool {
	if v.isForeign() {
		return true
	}
	for range transport.Credentials(&http.Request{Header: v.target.Header, URL: cmp.Or(v.target.base, new(url.URL))}) {
		return true
	}
	return false
}

// prepare returns req as the target is to get it. After an error the body is closed.
func (v *visit) prepare(ctx context.Context, req *http.Request) (*http.Request, error) {
	out := req.WithContext(transport.WithScope(ctx, v.target.Scope))
	if base := v.target.base; base != nil {
		query := req.URL.RawQuery
		if v.isForeign() {
			query = withoutSecrets(query, v.target.Keep)
		}
		path, _ := pathWithin(v.layer.base, req.URL)
		out.URL = rebase(base, path, query)
	}
	return v.dress(out)
}

var errLeftOrigin = errors.New("its Rewrite changed the origin, which only BaseURL may do")

// dress gives out, which is this layer's own shallow copy, the target's headers and body.
func (v *visit) dress(out *http.Request) (*http.Request, error) {
	t := v.target
	switch {
	case v.isForeign():
		leaveHome(out, t.Keep)
	case len(t.Header) == 0 && t.Rewrite == nil && t.RewriteBody == nil:
		return out, nil
	case out.Header == nil:
		out.Header = http.Header{}
	default:
		out.Header = out.Header.Clone()
	}
	for name, values := range t.Header {
		setHeader(out.Header, name, values)
	}
	if t.Rewrite != nil {
		u := *out.URL
		err := t.Rewrite(out.Context(), &u, out.Header)
		if err == nil && !sameOrigin(&u, out.URL) {
			err = errLeftOrigin
		}
		if err != nil {
			return unsent(out, err)
		}
		out.URL = &u
	}
	if t.RewriteBody == nil || out.Body == nil || out.Body == http.NoBody {
		return out, nil
	}
	return v.rewriteBody(out)
}

func (v *visit) rewriteBody(req *http.Request) (*http.Request, error) {
	req, body, whole, err := reqbody.Buffer(req, v.layer.maxBody)
	switch {
	case err != nil:
		return nil, err
	case !whole:
		return unsent(req, ErrBodyTooLarge)
	case len(body) == 0:
		return req, nil
	}
	if body, err = v.target.RewriteBody(req.Context(), body); err != nil {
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

// receive readies a target's answer for a client that thinks it came from the URL that it asked for.
func (v *visit) receive(sent *http.Request, resp *http.Response) {
	v.sign(sent, resp)
	if v.isForeign() {
		resp.Header.Del("Set-Cookie")
	}
	if location := resp.Header.Get("Location"); location != "" && v.target.base != nil {
		from := *sent.URL
		from.RawQuery = "" // an empty reference would inherit it, with the target's key
		if absolute, err := from.Parse(location); err == nil {
			resp.Header.Set("Location", absolute.String())
		}
	}
	if sent.URL.RawQuery != v.home.RawQuery && resp.Request.URL != nil {
		resp.Request = v.withCallersQuery(resp.Request)
	}
}

// withCallersQuery returns req without the parameters that the target added, any of which may be its
// key. http.Client and some SDKs print the URL of a response's Request in their errors.
func (v *visit) withCallersQuery(req *http.Request) *http.Request {
	u, given := *req.URL, strings.Split(v.home.RawQuery, "&")
	added := func(param string) bool { return !slices.Contains(given, param) }
	u.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(u.RawQuery, "&"), added), "&")
	out := req.WithContext(req.Context())
	out.URL = &u
	return out
}

// sign makes sure that resp leads back to this visit, whatever the transport beneath left out.
func (v *visit) sign(sent *http.Request, resp *http.Response) {
	if v.layer.visitOf(resp) == nil {
		resp.Request = sent
	}
	complete(resp, sent)
}

func (l *Layer) visitOf(resp *http.Response) *visit {
	if resp.Request == nil {
		return nil
	}
	v, _ := resp.Request.Context().Value(visitKey{l}).(*visit)
	return v
}
