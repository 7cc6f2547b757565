package learn

import (
	"fmt"
	"strings"
	"testing"

	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/quota"
)

func endpointOf(line string) endpoint.ID {
	method, path, _ := strings.Cut(line, " ")
	return endpoint.Of(method, path)
}

func TestEndpointOf(t *testing.T) {
	for _, c := range []struct {
		a, b          string
		route, family bool
	}{
		{"GET /v1/users/17/orders/4", "GET /v1/users/9/orders/cs_a1B2", true, true},
		{"GET /users/a@example.test", "GET /users/" + strings.Repeat("x", 33), true, true},
		{"GET /users/1", "POST /users/1", false, true},
		{"GET /users/1", "GET /users", false, true},
		{"GET /api/v3/repos/go/tools", "GET /repos/rust/cargo", false, true},
		{"GET /api/v3/repos", "GET /api/v3/search", false, false},
	} {
		a, b := endpointOf(c.a), endpointOf(c.b)
		if route, family := a.Route == b.Route, a.Family == b.Family; route != c.route || family != c.family {
			t.Errorf("%s and %s: same route %t, same family %t", c.a, c.b, route, family)
		}
	}
}

func TestScopesSplitOnlyOnEvidence(t *testing.T) {
	type news struct {
		line    string
		answer  Answer
		times   int
		differs bool
	}
	stating := func(limit float64, resource string) Answer {
		return Answer{Passed: true, Readings: []quota.Reading{{Limit: limit, Resource: resource}}}
	}
	passed, refused := Answer{Passed: true}, Answer{Refused: true}
	a := func(answer Answer, times int) news { return news{"GET /a", answer, times, false} }
	b := func(answer Answer, times int) news { return news{"GET /b/c", answer, times, false} }
	sibling := func(name string) news { return news{"GET /b/" + name, stating(5, "core"), 1, false} }
	rounds := func(n int, round ...news) (all []news) {
		for range n {
			all = append(all, round...)
		}
		return all
	}
	for name, c := range map[string]struct {
		history  []news
		groupOfB string
	}{
		"never seen":                    {[]news{a(refused, 1)}, ""},
		"the same limit":                {[]news{a(stating(100, ""), 1), b(stating(100, ""), 50)}, ""},
		"a named resource":              {[]news{b(stating(100, "search"), 1)}, "/search"},
		"another limit":                 {[]news{a(stating(100, ""), 1), b(stating(30, ""), 1)}, "/limit-30"},
		"a limit that changed":          {[]news{b(stating(100, ""), 1), b(stating(30, ""), 1)}, ""},
		"another count":                 {[]news{a(stating(100, ""), 1), {"GET /b/c", stating(100, ""), 1, true}}, "/endpoint-1"},
		"one success among refusals":    {[]news{a(refused, 1), b(passed, 1)}, ""},
		"never refused":                 {[]news{a(refused, 1), b(passed, firstProof)}, "/unlimited"},
		"until it is":                   {[]news{a(refused, 1), b(passed, firstProof), b(refused, 1)}, ""},
		"both are refused":              {rounds(50, a(refused, 1), b(refused, 1), a(passed, 20), b(passed, 20)), ""},
		"refused once, and never since": {append([]news{b(refused, 1)}, rounds(12, a(refused, 1), a(passed, 20), b(passed, 20))...), "/endpoint-1"},
		"two of its family":             {[]news{sibling("x"), sibling("y")}, ""},
		"three of its family":           {[]news{sibling("x"), sibling("y"), sibling("z")}, "/core"},
	} {
		var s Scopes
		for _, n := range c.history {
			for range n.times {
				if s.Place(endpointOf(n.line), &n.answer, func() bool { return n.differs }) == (Group{}) && n.answer.Refused {
					s.Burst()
				}
			}
		}
		if got := s.GroupOf(endpointOf("GET /b/c")).String(); got != c.groupOfB {
			t.Errorf("%s: the group is %q, want %q", name, got, c.groupOfB)
		}
	}
}

func TestScopesAreBounded(t *testing.T) {
	var s Scopes
	for i := range uint64(10 * maxRoutes) {
		s.Place(endpoint.ID{Route: i, Family: i}, &Answer{Readings: []quota.Reading{{Resource: fmt.Sprint(i)}}}, nil)
	}
	if len(s.routes) > maxRoutes || len(s.families) > maxRoutes {
		t.Errorf("it keeps %d routes and %d families", len(s.routes), len(s.families))
	}
}
