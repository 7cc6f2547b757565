package transport_test

import (
	"net/http"
	"strings"
	"testing"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

func named(name string) http.RoundTripper { return kit.Play(kit.Answer(200, name)) }

func TestRouterPicksTheMostSpecificRoute(t *testing.T) {
	router := transport.NewRouter(transport.RouterConfig{
		Routes: map[string]http.RoundTripper{
			"POST pay.test/v1/":                    named("payments"),
			"POST pay.test/v1/charges/{id}/refund": named("refunds"),
			"GET /search":                          named("search"),
		},
		Default: named("default"),
	})
	for request, want := range map[string]string{
		"POST https://pay.test/v1/charges":             "payments",
		"POST https://PAY.test:8443/v1/charges?a=b":    "payments",
		"POST https://pay.test/v1":                     "payments",
		"POST https://pay.test//v1/x/../charges":       "payments",
		"POST https://pay.test/v1/charges/ch_1/refund": "refunds",
		"GET https://pay.test/v1/charges":              "default",
		"POST https://other.test/v1/charges":           "default",
		"GET https://any.test/search":                  "search",
		" https://any.test/search":                     "search",
		"POST https://any.test/search":                 "default",
		"GET https://any.test":                         "default",
	} {
		method, target, _ := strings.Cut(request, " ")
		req := kit.Request(t.Context(), method, target, nil)
		req.Method = method
		if got := kit.Do(router, req).Body; got != want || req.Pattern != "" {
			t.Errorf("%s went to %s, want %s", request, got, want)
		}
	}
}

func TestRouterConfigNamesEveryBadRoute(t *testing.T) {
	bad := []string{"no-slash", "https://pay.test/", "pay.test:443/", "PAY.test/", "/{a}/x"}
	routes := map[string]http.RoundTripper{"/nil": nil, "/x/{b}": named("conflicts with /{a}/x")}
	for _, pattern := range bad {
		routes[pattern] = named("")
	}
	err := transport.RouterConfig{Routes: routes}.Validate()
	for _, pattern := range append(bad, "/nil") {
		if err == nil || !strings.Contains(err.Error(), `Routes["`+pattern+`"]`) {
			t.Errorf("%q is missing from: %v", pattern, err)
		}
	}
}
