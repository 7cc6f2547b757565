package learn

import (
	"strconv"
	"strings"

	"github.com/steady/steady/internal/endpoint"
)

const (
	maxRoutes = 256
	// familySize is how many routes must share a quota for the rest of their family to be sent there.
	familySize = 3
	// A route that has never been refused is let off after this many successes.
	firstProof = 2
	// One that has been refused must go without this many of the refusals that were its due.
	laterProof = 5
)

// Group names the quota that an endpoint draws on.
type Group struct {
	kind   groupKind
	name   string
	number float64

	perOwner bool
	owner    uint64
}

// of returns the part of g that counts the calls to e.
func (g Group) of(e endpoint.ID) Group {
	if g.perOwner {
		g.owner = e.Owner
	}
	return g
}

type groupKind uint8

const (
	shared   groupKind = iota // where every endpoint starts
	named                     // the server named the resource
	byLimit                   // its headers state another limit than the shared one
	apart                     // it has shown a count, or refusals, of its own
	untested                  // it has yet to meet any limit
)

// String is a suffix for a key. It is empty for the shared group, and never holds a path.
func (g Group) String() string {
	number := strconv.FormatFloat(g.number, 'f', -1, 64)
	return [...]string{shared: "", named: "/" + g.name, byLimit: "/limit-" + number, apart: "/endpoint-" + number, untested: "/unlimited"}[g.kind]
}

// ShownApart reports whether the group's endpoints have gone on passing while others were refused.
func (g Group) ShownApart() bool { return g.kind == apart || g.kind == untested }

// Scopes sorts the endpoints of one host and credential into groups. All are taken to share one quota
// until there is evidence against that. The zero value is ready to use.
type Scopes struct {
	routes   map[uint64]*route
	families map[uint64]*family
	parted   float64 // routes that have been set apart

	// What the shared group has seen.
	limit          float64
	reader         uint64 // the route that brought its last reading
	passed, bursts float64
}

type route struct {
	group   Group
	refused bool
	// Since its last refusal: its own successes, and the shared group's counts at that time.
	passed, passedThen, burstsThen float64
}

type family struct {
	group  Group
	routes int // in a row that joined it
}

// GroupOf returns the group in which a call to e should queue.
func (s *Scopes) GroupOf(e endpoint.ID) Group { return s.groupOfRoute(e).of(e) }

func (s *Scopes) groupOfRoute(e endpoint.ID) Group {
	if r := s.routes[e.Route]; r != nil {
		return r.group
	}
	if f := s.families[e.Family]; f != nil && f.routes >= familySize {
		return f.group
	}
	return Group{}
}

// Place returns the group that an answer from e is about, and moves e there. differs is asked, if it
// matters, whether the answer's count cannot be the shared group's.
func (s *Scopes) Place(e endpoint.ID, a *Answer, differs func() bool) Group {
	was := s.groupOfRoute(e)
	r := s.routes[e.Route]
	if r == nil {
		r = &route{group: was, passedThen: s.passed, burstsThen: s.bursts}
	}
	group := s.judge(e, r, a, differs)
	if group.kind == shared {
		s.count(e, r, a)
	}
	if group != was {
		group.name = strings.Clone(group.name)
		r.group = group
		s.join(e, group)
	}
	if s.routes[e.Route] == nil && (group != was || group.kind == shared) {
		s.routes = put(s.routes, e.Route, r)
	}
	return r.group.of(e)
}

func (s *Scopes) judge(e endpoint.ID, r *route, a *Answer, differs func() bool) Group {
	kind := r.group.kind
	if len(a.Readings) > 0 {
		first := &a.Readings[0]
		switch {
		case first.Resource != "":
			return Group{kind: named, name: first.Resource, perOwner: first.PerOwner}
		case kind == apart:
			return r.group
		case s.reader == 0 || s.reader == e.Route:
			return Group{}
		case first.Limit != s.limit:
			return Group{kind: byLimit, number: first.Limit}
		case differs():
			return s.part()
		}
		return Group{}
	}
	switch {
	case kind == untested && a.Refused:
		return Group{}
	case kind != shared || !a.Passed:
		return r.group
	case !r.refused && r.passed+1 >= firstProof && (s.bursts > 0 || s.reader != 0 && s.reader != e.Route && r.passed >= enough):
		return Group{kind: untested}
	case r.refused && r.passed*(s.bursts-r.burstsThen) > laterProof*(s.passed-r.passedThen):
		return s.part()
	}
	return r.group
}

func (s *Scopes) part() Group {
	s.parted++
	return Group{kind: apart, number: s.parted}
}

func (s *Scopes) count(e endpoint.ID, r *route, a *Answer) {
	if len(a.Readings) > 0 {
		s.reader, s.limit, r.passed = e.Route, a.Readings[0].Limit, 0
	}
	if a.Passed {
		s.passed++
		r.passed++
	}
	if a.Refused {
		r.refused, r.passed, r.passedThen, r.burstsThen = true, 0, s.passed, s.bursts
	}
}

// Burst records a burst of unexplained refusals in the shared group.
func (s *Scopes) Burst() { s.bursts++ }

// join counts e towards its family's group, if that is one which the headers show.
func (s *Scopes) join(e endpoint.ID, group Group) {
	if group.kind != named && group.kind != byLimit {
		return
	}
	switch f := s.families[e.Family]; {
	case f == nil || f.group != group && f.routes < familySize:
		s.families = put(s.families, e.Family, &family{group, 1})
	case f.group == group:
		f.routes++
	}
}

// put adds to m, having dropped an entry at random if it is full. A busy one is soon learned again.
func put[V any](m map[uint64]V, key uint64, value V) map[uint64]V {
	if m == nil {
		m = map[uint64]V{}
	}
	for old := range m {
		if len(m) < maxRoutes {
			break
		}
		delete(m, old)
	}
	m[key] = value
	return m
}
