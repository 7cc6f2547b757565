package settings

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/steady/steady/reads"
	"github.com/steady/steady/transport"
)

// maxPatterns bounds the routes and reads of a file, since a ServeMux may compare each with all the others.
const maxPatterns = 2000

// patterns checks patterns one by one, so that a bad one has its line.
type patterns struct{ mux http.ServeMux }

func (p *patterns) add(ps *problems, at path, pattern string) (ok bool) {
	if (transport.RouterConfig{Routes: map[string]http.RoundTripper{pattern: http.DefaultTransport}}).Validate() != nil {
		ps.add(at, `must be a pattern such as "api.example.com/" or "POST api.example.com/v1/orders", with a lower-case host and no scheme or port`)
		return false
	}
	if slip := slipIn(pattern); slip != "" {
		ps.add(at, slip)
		return false
	}
	defer func() {
		if recover() != nil { // ServeMux has no other way to report a conflict
			ps.add(at, "matches requests that another pattern does, and neither is the more specific")
		}
	}()
	p.mux.Handle(pattern, http.NotFoundHandler())
	return true
}

// slipIn names a habit from other routers that a ServeMux takes literally, or returns "". Such a pattern would
// match nothing, and its calls would go without their stack's limits and keys.
func slipIn(pattern string) string {
	methodAndHost, segments, _ := strings.Cut(pattern, "/")
	isWildcard := func(segment string) bool { return segment == "*" || segment == "**" || strings.HasPrefix(segment, ":") }
	method := methodAndHost[:strings.LastIndexAny(methodAndHost, " \t")+1]
	switch {
	case method != strings.ToUpper(method) || strings.Contains(method, "*"):
		return "must have its method in upper case, or have none to match every method"
	case strings.Contains(methodAndHost, "*"):
		return "cannot have a wildcard in its host: list each host, or have none to match every host"
	case slices.ContainsFunc(strings.Split(segments, "/"), isWildcard):
		return "must use {name} to match any one segment, or end in / to match all that follows"
	case strings.Contains(segments, "?"):
		return "cannot match a query"
	}
	return ""
}

func countPatterns(stacks map[name]stackSection) (n int) {
	for _, s := range stacks {
		n += len(s.Routes) + len(s.Reads)
	}
	return n
}

func checkRoutes(ps *problems, stacks map[name]stackSection) {
	var routes patterns
	for _, n := range slices.Sorted(maps.Keys(stacks)) {
		for i, route := range stacks[n].Routes {
			routes.add(ps, stackPath(n).key("routes").index(i), string(route))
		}
	}
}

var namedReads = map[text]reads.Rule{
	"graphql": reads.GraphQL, "elasticsearch": reads.Elasticsearch, "prometheus": reads.Prometheus, "dynamodb": reads.DynamoDB,
}

func readRule(ps *problems, at path, items []text) reads.Rule {
	var (
		rules   []reads.Rule
		checked patterns
		good    []string
	)
	for i, item := range items {
		if rule := namedReads[item]; rule != nil {
			rules = append(rules, rule)
		} else if checked.add(ps, at.index(i), string(item)) {
			good = append(good, string(item))
		}
	}
	if len(good) > 0 {
		rules = append(rules, reads.Patterns(good...))
	}
	return func(req *http.Request) bool {
		return slices.ContainsFunc(rules, func(rule reads.Rule) bool { return rule(req) })
	}
}
