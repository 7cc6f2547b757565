package observe

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

const (
	floodPeriod = 30 * time.Second
	maxAlike    = 3
	// maxOfKind is for each kind, so that a storm of retries cannot crowd out a breaker's opening.
	maxOfKind = 20
)

// floodGuard limits the lines of a period, which begins with the first line after a quiet spell. It
// remembers only lines that it admitted, so the limits bound its memory too.
type floodGuard struct {
	mu      sync.Mutex
	current atomic.Pointer[period] // nil while all is quiet, so that a healthy call takes no lock
}

type period struct {
	began  time.Time
	alike  map[subject]int
	ofKind map[transport.EventKind]int
	held   map[transport.EventKind]int
	level  slog.Level // the highest of the lines held back
}

// subject is what makes lines alike. It leaves out the tenant and the key, of which one outage has many.
type subject struct {
	kind                       transport.EventKind
	layer, host, scope, reason string
}

// admit reports whether the line for e may be logged, and counts it either way.
func (g *floodGuard) admit(e *transport.Event, level slog.Level) bool {
	s := subject{e.Kind, e.Layer, keyed.Shorten(e.Host), keyed.Shorten(e.Scope), e.Reason}
	g.mu.Lock()
	defer g.mu.Unlock()
	p := g.current.Load()
	if p == nil {
		p = &period{began: time.Now(), alike: map[subject]int{}, ofKind: map[transport.EventKind]int{}, held: map[transport.EventKind]int{}}
		g.current.Store(p)
	}
	if p.alike[s] == maxAlike || p.ofKind[e.Kind] == maxOfKind {
		p.held[e.Kind]++
		p.level = max(p.level, level)
		return false
	}
	s.host = strings.Clone(s.host) // a host is a slice of its URL
	p.alike[s]++
	p.ofKind[e.Kind]++
	return true
}

// overdue ends a period whose time is up, and returns it if it held lines back. Events drive this,
// not a timer, so that nothing runs or logs once the calls have ended.
func (g *floodGuard) overdue() *period {
	p := g.current.Load()
	if p == nil || time.Since(p.began) < floodPeriod {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.current.CompareAndSwap(p, nil) || len(p.held) == 0 {
		return nil
	}
	return p
}

func (p *period) fields() []slog.Attr {
	total, byKind := 0, []slog.Attr{}
	for _, kind := range slices.Sorted(maps.Keys(p.held)) {
		total += p.held[kind]
		byKind = append(byKind, slog.Int("held_"+string(kind), p.held[kind]))
	}
	return append([]slog.Attr{slog.Int("held", total), slog.Time("since", p.began)}, byKind...)
}
