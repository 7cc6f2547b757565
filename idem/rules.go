package idem

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
)

// rules is how both layers find a call's key.
type rules struct {
	header      string
	fromContent bool
	vary        []string // canonical, sorted and distinct
	maxBody     int64
}

// accountHeaders say who is calling, or for whom, beyond what transport.Credentials finds. Stored
// keys depend on this list.
var accountHeaders = []string{
	"Cookie", "Openai-Organization", "Openai-Project", "Paypal-Auth-Assertion", "Stripe-Account", "Stripe-Context",
}

func newRules(header string, fromContent bool, vary []string, maxBody int64) rules {
	vary = slices.Concat(accountHeaders, vary)
	for i, name := range vary {
		vary[i] = http.CanonicalHeaderKey(name)
	}
	slices.Sort(vary)
	return rules{
		header:      http.CanonicalHeaderKey(cmp.Or(header, "Idempotency-Key")),
		fromContent: fromContent,
		vary:        slices.Compact(vary),
		maxBody:     cmp.Or(maxBody, reqbody.DefaultLimit),
	}
}

var headerName = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

const headerRule = "must be a header name"

func checkRules(header string, vary []string, maxBody int64) []error {
	return append([]error{
		check.Field("Header", fmt.Sprintf("%q", header), header == "" || headerName.MatchString(header), headerRule),
		check.NotNegative("MaxBody", maxBody),
	}, checkNames("Vary", vary)...)
}

func checkNames(field string, names []string) (results []error) {
	for i, name := range names {
		results = append(results, check.Field(fmt.Sprintf("%s[%d]", field, i), fmt.Sprintf("%q", name), headerName.MatchString(name), headerRule))
	}
	return results
}

// source is where a call's key comes from.
type source int

const (
	unkeyed source = iota
	operation
	content
	ownHeader
	random
)

func (r *rules) sourceOf(req *http.Request) source {
	// These are repeatable as they are, and by content the third of "set A, set B, set A" would be
	// taken for a duplicate.
	idempotent := req.Method == http.MethodPut || req.Method == http.MethodDelete
	switch {
	case layer.IsRead(req), req.Method == http.MethodConnect:
		return unkeyed
	case operationOf(req) != "":
		return operation
	case r.fromContent && !idempotent:
		return content
	case r.ownKey(req) != "":
		return ownHeader
	case idempotent:
		return unkeyed
	}
	return random
}

func operationOf(req *http.Request) string {
	id, _ := req.Context().Value(operationKey{}).(string)
	return id
}

func (r *rules) isKeyHeader(name string) bool { return strings.EqualFold(name, r.header) }

func (r *rules) ownKey(req *http.Request) string {
	for name, values := range req.Header {
		if r.isKeyHeader(name) && len(values) > 0 {
			return strings.TrimSpace(values[0])
		}
	}
	return ""
}

// redirectedAway reports whether redirects have led req to an origin that its call did not begin at.
func redirectedAway(req *http.Request) bool {
	first := req
	for first != nil && first.Response != nil {
		first = first.Response.Request
	}
	return first == nil || first.URL == nil || first.URL.Scheme != req.URL.Scheme || !strings.EqualFold(first.URL.Host, req.URL.Host)
}
