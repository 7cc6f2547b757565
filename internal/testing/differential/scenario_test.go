package differential

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"
)

// scenario is one host, the groups of callers that use it, and what goes wrong.
type scenario struct {
	seed     uint64
	length   time.Duration // calls start for this long
	replicas int
	keys     bool // the server honours idempotency keys, and the client is told so
	groups   []group
	troubles []trouble

	trueWaits bool // a stated wait ends with its trouble, and does not outlast it
}

// overstates reports whether the server asks for a wait that outlasts its trouble. Only a client that ignores the
// wait can gain from that.
func (s *scenario) overstates() bool {
	return !s.trueWaits && slices.ContainsFunc(s.troubles, func(t trouble) bool { return t.fault.wait > 0 && t.quota == 0 && t.to < s.length })
}

// group is a stream of like calls. Each group after the first is a copy of an earlier one that differs
// in one respect, so that nothing else tells them apart.
type group struct {
	differs            string
	method, path       string // in the path, {id} and {name} stand for a new value in each call
	tenant, credential string
	size               int

	rate     float64 // calls a second, at random times
	burst    int     // further calls that start together, half way through
	deadline time.Duration
	work     time.Duration // until the headers
	stream   time.Duration // from the headers to the end of the body
}

// trouble is a fault or a limit that binds one group, or the whole host, for a time.
type trouble struct {
	group    int // or everyone
	from, to time.Duration

	fault fault
	share float64 // of the requests that meet the fault

	quota   float64 // calls a second; if it is set there is no fault
	window  time.Duration
	dialect dialect
}

const everyone = -1

func (t *trouble) binds(group int) bool { return t.group == everyone || t.group == group }

// isHealthy reports whether a group has no trouble of its own, and no quota to share with the others.
// It may still meet the faults of the whole host.
func (s *scenario) isHealthy(group int) bool {
	return !slices.ContainsFunc(s.troubles, func(t trouble) bool { return t.group == group || t.group == everyone && t.quota > 0 })
}

type dice struct{ *rand.Rand }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// between is uniform in the logarithm, so that each scale is as likely as the next.
func (d dice) between(low, high float64) float64 { return low * math.Pow(high/low, d.Float64()) }

func (d dice) seconds(low, high float64) time.Duration {
	return time.Duration(d.between(low, high) * float64(time.Second)).Round(time.Millisecond)
}

// draw returns the scenario of a seed, in which no group sends more than fastest calls a second.
func draw(seed uint64, fastest float64) *scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	s := &scenario{seed: seed, length: d.seconds(40, 120), replicas: pick(d, 1, 1, 1, 2, 5), keys: d.IntN(2) == 0}
	g := group{
		method: pick(d, http.MethodGet, http.MethodGet, http.MethodPost), credential: "key-0", size: 200,
		path: pick(d, "/v1/items", "/v1/items/{id}", "/repos/{name}/issues", "/api/chat.send", "/v2/accounts/7/orders/{id}"),
	}
	for i := range 1 + d.IntN(5) {
		if i > 0 {
			g = pick(d, s.groups...).variant(d, i)
		}
		s.groups = append(s.groups, g.withLoad(d, fastest))
	}
	for range 1 + d.IntN(3) {
		s.troubles = append(s.troubles, s.drawTrouble(d))
	}
	return s
}

func (g group) variant(d dice, n int) group {
	word := []string{"", "reports", "search", "metrics", "leases"}[n]
	respects := []string{"family", "route", "id", "tenant", "credential"}
	if g.method == http.MethodPost {
		respects = append(respects, "size")
	}
	switch g.differs = pick(d, respects...); g.differs {
	case "family":
		g.method, g.path = pick(d, http.MethodGet, http.MethodPost), "/"+word+pick(d, "", "/{id}", "/{name}")
	case "route":
		g.path += "/" + word
	case "id":
		if !strings.Contains(g.path, "{") {
			g.path += "/{id}"
		}
		g.path = strings.Replace(strings.Replace(g.path, "{name}", "{id}", 1), "{id}", fmt.Sprint(9_000_000+n), 1)
	case "tenant":
		g.tenant = fmt.Sprint("tenant-", n)
	case "credential":
		g.credential = fmt.Sprint("key-", n)
	case "size":
		g.size = 200 << (2 * n)
	}
	return g
}

func (g group) withLoad(d dice, fastest float64) group {
	g.rate, g.burst = d.between(0.5, fastest), pick(d, 0, 0, 0, int(d.between(1, 4)*fastest))
	g.work, g.stream = d.seconds(0.01, 3), pick(d, 0, 0, 0, d.seconds(1, 30))
	hasDeadline := pick(d, false, true, true, true)
	if g.deadline = 2*g.work + g.stream + d.seconds(0.5, 30); !hasDeadline {
		g.deadline = 0
	}
	return g
}

func (s *scenario) drawTrouble(d dice) trouble {
	t := trouble{group: d.IntN(len(s.groups)), to: math.MaxInt64, share: 1, fault: pick(d, faults...)}
	if len(s.groups) == 1 || d.IntN(3) == 0 {
		t.group = everyone
	}
	switch d.IntN(5) {
	case 0, 1: // an outage, from a restart to half the run
		t.from = d.seconds(2, s.length.Seconds()/2)
		t.to = t.from + d.seconds(0.2, s.length.Seconds()/2)
	case 2: // a brown-out
		t.share, t.fault = 0.05+0.85*d.Float64(), pick(d, faults[:chanceFaults]...)
	case 3: // a quota, from a third of what is offered to twice that
		for i, g := range s.groups {
			if t.binds(i) {
				t.quota += g.rate
			}
		}
		t.quota *= d.between(0.3, 2)
		t.window, t.dialect = d.seconds(1, 30), pick(d, dialects...)
	default: // a fault that lasts
		if t.group == everyone {
			t.from = s.length / 2
		}
	}
	return t
}

func (s *scenario) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d: %v, %d replicas, keys %t", s.seed, s.length, s.replicas, s.keys)
	for i, g := range s.groups {
		fmt.Fprintf(&text, "\ngroup %d: %s %s, other %q, %.1f/s and %d at once, work %v, stream %v, deadline %v",
			i, g.method, g.path, g.differs, g.rate, g.burst, g.work, g.stream, g.deadline)
	}
	for _, t := range s.troubles {
		if t.quota > 0 {
			fmt.Fprintf(&text, "\non group %d: %.1f/s in windows of %v, with %s", t.group, t.quota, t.window, t.dialect.name)
		} else {
			fmt.Fprintf(&text, "\non group %d: %s to %.0f%%, from %v to %v", t.group, t.fault.name, 100*t.share, t.from, min(t.to, s.length))
		}
	}
	return text.String()
}
