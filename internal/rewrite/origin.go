package rewrite

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

func sameOrigin(a, b *url.URL) bool {
	return a == b || strings.EqualFold(a.Scheme, b.Scheme) && strings.EqualFold(a.Hostname(), b.Hostname()) && port(a) == port(b)
}

func port(u *url.URL) string {
	switch given := u.Port(); {
	case given != "":
		return given
	case strings.EqualFold(u.Scheme, "https"):
		return "443"
	}
	return "80"
}

// PathWithin returns the escaped path of u that follows base, and whether u lies within base at all.
func PathWithin(base, u *url.URL) (string, bool) {
	if base == nil {
		return u.EscapedPath(), true
	}
	rest, found := strings.CutPrefix(u.EscapedPath(), strings.TrimSuffix(base.EscapedPath(), "/"))
	return rest, found && (rest == "" || rest[0] == '/') && sameOrigin(base, u)
}

// rebase returns base with an escaped path and a query added. The parameters of base win.
func rebase(base *url.URL, path, query string) *url.URL {
	u := &url.URL{Scheme: base.Scheme, Host: base.Host, RawPath: strings.TrimSuffix(base.EscapedPath(), "/") + path, RawQuery: query}
	u.Path, _ = url.PathUnescape(u.RawPath) // both parts came from EscapedPath
	if base.RawQuery != "" {
		u.RawQuery = strings.TrimPrefix(withoutParams(query, base.Query().Has)+"&"+base.RawQuery, "&")
	}
	return u
}

// harmless matches the headers that describe a request and say nothing of who sends it. Any header
// can hold a secret, so the rest stay at home. Sec-WebSocket-Protocol is one: some APIs put a key in it.
var harmless = regexp.MustCompile(`(?i)^(` +
	`accept(-charset|-encoding|-language)?|content-(type|length|encoding|language|disposition|range|md5|digest)|` +
	`if-(match|none-match|modified-since|unmodified-since|range)|range|cache-control|prefer|user-agent|expect|te|` +
	`connection|upgrade|sec-websocket-(key|version|extensions)|traceparent|(x-)?idempotency-key|` +
	`anthropic-(version|beta)|openai-beta|stripe-version|x-github-api-version)$`)

// leaveHome takes from out, a shallow copy, the headers that belong to the caller's origin.
func leaveHome(out *http.Request, keep []string) {
	header := make(http.Header, len(out.Header))
	for name, values := range out.Header {
		if harmless.MatchString(name) || hasName(keep, name) {
			header[name] = slices.Clone(values)
		}
	}
	out.Header, out.Host, out.Trailer = header, "", nil
}

// setHeader replaces a header under any spelling of its name. No values remove it.
func setHeader(h http.Header, name string, values []string) {
	for other := range h {
		if strings.EqualFold(other, name) {
			delete(h, other)
		}
	}
	for _, value := range values {
		h.Add(name, value)
	}
}

// secret matches the names of query parameters that hold credentials. Unlike headers, unknown ones
// have to travel: they are the request.
var secret = regexp.MustCompile(`(?i)^(key|token|auth|authorization|sig|jwt|session|pass|pwd|appid)$|` +
	`((api|app|access|auth|client|consumer|license|private|secret|session|subscription|user)[-_.]?key([-_.]?id)?|` +
	`(access|api|auth|bearer|id|private|refresh|security|session)[-_.]?token|` +
	`secret|password|passwd|signature|credentials?|session[-_.]?id)$`)

func withoutSecrets(query string, keep []string) string {
	return withoutParams(query, func(name string) bool { return secret.MatchString(name) && !hasName(keep, name) })
}

// withoutParams removes parameters from a raw query, and leaves the bytes of the rest as they are.
func withoutParams(query string, unwanted func(name string) bool) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(param string) bool {
		for part := range strings.SplitSeq(param, ";") { // some servers split here too
			name, _, _ := strings.Cut(part, "=")
			if plain, err := url.QueryUnescape(name); err != nil || unwanted(plain) {
				return true
			}
		}
		return false
	}), "&")
}

func hasName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
}
