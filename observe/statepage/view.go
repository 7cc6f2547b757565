package statepage

import (
	"cmp"
	"math"
	"slices"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

// view is one page of a snapshot.
type view struct {
	Layers     []*layerTotal      `json:"layers"`  // of the whole snapshot, whatever the query
	Matched    int                `json:"matched"` // how many states the query matches, on all pages
	States     []transport.State  `json:"states"`
	Calls      []observe.Timeline `json:"calls,omitzero"` // nil unless the page has a source of them
	ListsCalls bool               `json:"-"`

	Query                query  `json:"-"`
	Previous, Next, JSON string `json:"-"` // links
}

type layerTotal struct {
	Layer     string `json:"layer"`
	Keys      int    `json:"keys"`
	NotClosed int    `json:"breakers_not_closed"`
	InFlight  int    `json:"in_flight"`
	Queued    int    `json:"queued"`
}

func newView(states []transport.State, q query) *view {
	var matched []*transport.State
	for i := range states {
		if q.matches(&states[i]) {
			matched = append(matched, &states[i])
		}
	}
	slices.SortStableFunc(matched, worstFirst)

	v := &view{Layers: totals(states), Matched: len(matched), States: []transport.State{}, Query: q, JSON: q.link("json", q.offset)}
	rest := matched[min(q.offset, len(matched)):]
	for _, s := range rest[:min(q.limit, len(rest))] {
		v.States = append(v.States, printable(*s))
	}
	if q.offset > 0 {
		v.Previous = q.link("html", max(0, q.offset-q.limit))
	}
	if len(rest) > q.limit {
		v.Next = q.link("html", q.offset+q.limit)
	}
	return v
}

func (v *view) addCalls(calls []observe.Timeline) {
	calls = slices.DeleteFunc(calls, func(t observe.Timeline) bool { return !v.Query.matchesCall(&t) })
	v.Calls, v.ListsCalls = append([]observe.Timeline{}, calls[:min(v.Query.limit, len(calls))]...), true
}

var breakerSeverity = map[string]int{"half-open": 1, "open": 2}

func worstFirst(a, b *transport.State) int {
	return cmp.Or(
		cmp.Compare(breakerSeverity[b.Breaker], breakerSeverity[a.Breaker]),
		cmp.Compare(b.Queued, a.Queued),
		cmp.Compare(b.RetryAfter, a.RetryAfter),
		cmp.Compare(b.InFlight, a.InFlight),
	)
}

// totals lists the layers in the order of the snapshot, which is that of the stack.
func totals(states []transport.State) []*layerTotal {
	layers, byName := []*layerTotal{}, map[string]*layerTotal{}
	for _, s := range states {
		t := byName[s.Layer]
		if t == nil {
			t = &layerTotal{Layer: s.Layer}
			layers, byName[s.Layer] = append(layers, t), t
		}
		t.Keys++
		t.InFlight += s.InFlight
		t.Queued += s.Queued
		t.NotClosed += min(1, breakerSeverity[s.Breaker])
	}
	return layers
}

// printable bounds the names of s, and replaces the numbers that JSON cannot hold with State's own
// ways of saying "no limit" and "unknown".
func printable(s transport.State) transport.State {
	s.Key, s.Host = keyed.Shorten(s.Key), keyed.Shorten(s.Host)
	s.Rate, s.Remaining = finiteOr(s.Rate, 0), finiteOr(s.Remaining, -1)
	return s
}

func finiteOr(x, instead float64) float64 {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return instead
	}
	return x
}
