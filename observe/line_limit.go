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
	periodLength = 30 * time.Second
	maxAlike     = 3
	// maxOfKind is counted for each kind of event, so that many retries cannot hide a breaker's opening.
	maxOfKind = 20
)

// lineLimiter limits how many lines are logged in a period. A period begins with the first line after the last
// one ended. Only lines that were allowed are remembered, so the limits bound its memory too.
type lineLimiter struct {
	mu      sync.Mutex
	current atomic.Pointer[period] // nil between periods, so that a healthy call takes no lock
}

type period struct {
	began  time.Time
	alike  map[lineKey]int
	ofKind map[transport.EventKind]int
	held   map[transport.EventKind]int
	level  slog.Level // the highest of the lines held back
}

// lineKey is the same for lines that count as alike. It leaves out the tenant and the key, since one outage
// affects many of those.
type lineKey struct {
	kind                       transport.EventKind
	layer, host, scope, reason string
}

// allow reports whether the line for e may be logged, and counts it either way.
func (l *lineLimiter) allow(e *transport.Event, level slog.Level) bool {
	s := lineKey{e.Kind, e.Layer, keyed.Shorten(e.Host), keyed.Shorten(e.Scope), e.Reason}
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.current.Load()
	if p == nil {
		p = &period{began: time.Now(), alike: map[lineKey]int{}, ofKind: map[transport.EventKind]int{}, held: map[transport.EventKind]int{}}
		l.current.Store(p)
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

// endPeriod ends a period whose time is up, and returns it if it held lines back. It is called for each event,
// and not by a timer, so that nothing runs or logs once the calls have ended.
func (l *lineLimiter) endPeriod() *period {
	p := l.current.Load()
	if p == nil || time.Since(p.began) < periodLength {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.current.CompareAndSwap(p, nil) || len(p.held) == 0 {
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
