// Package rewrite turns a caller's request into the one that a fallback's target or a pool's member gets,
// and keeps each origin's credentials from the others.
package rewrite

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/transport"
)

// Rule is the changes that take a request to one destination. fallback.Target describes the fields.
type Rule struct {
	Base        *url.URL // nil leaves the URL as it is
	Header      http.Header
	Keep        []string
	Scope       string
	Rewrite     func(ctx context.Context, u *url.URL, h http.Header) error
	RewriteBody func(ctx context.Context, body []byte) ([]byte, error)

	// SameService says that the destination serves the very API that was called. It then gets every header
	// but the caller's credentials. Those also stay behind at the caller's origin, if it has its own.
	SameService bool
	// Private names further headers that count as credentials, where SameService is set.
	Private []string
}

// HasCredential reports whether the rule's Header or Base holds a credential.
func (r *Rule) HasCredential() bool {
	if r.SameService {
		for name, values := range r.Header {
			if len(values) > 0 && isCredential(name) {
				return true
			}
		}
	}
	for range transport.Credentials(&http.Request{Header: r.Header, URL: cmp.Or(r.Base, new(url.URL))}) {
		return true
	}
	return false
}

// Canonical returns a deep copy of a header from a config, with its names in canonical form.
func Canonical(given http.Header) http.Header {
	h := make(http.Header, len(given))
	for name, values := range given {
		h[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
	return h
}

// ParseBase returns a base URL, nil for an empty one, or the rule that it breaks.
func ParseBase(text string) (base *url.URL, problem string) {
	if text == "" {
		return nil, ""
	}
	base, err := url.Parse(text)
	switch {
	case err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Hostname() == "":
		return nil, "must be an http or https URL with a host"
	case base.User != nil:
		return nil, "must have no userinfo; put the credential in a Header"
	}
	return base, ""
}

// CheckClientBase checks a config's BaseURL, which is the one that the client calls.
func CheckClientBase(text string) error {
	base, problem := ParseBase(text)
	if base != nil && base.RawQuery != "" {
		problem = "must have no query"
	}
	return check.Field("BaseURL", "not usable", problem == "", problem)
}

// Check checks a destination's BaseURL and Header, whose names begin with prefix. It prints neither, since
// they may be secret.
func Check(prefix, baseURL string, header http.Header) []error {
	_, problem := ParseBase(baseURL)
	results := []error{check.Field(prefix+"BaseURL", "not usable", problem == "", problem)}
	for name, values := range header {
		ok := name != "" && !strings.ContainsAny(name, " :\t\r\n") && !strings.ContainsAny(strings.Join(values, ""), "\r\n\x00")
		results = append(results, check.Field(fmt.Sprintf("%sHeader[%q]", prefix, name), "not usable", ok,
			"must have a plain name, and no line break in its value"))
	}
	return results
}
