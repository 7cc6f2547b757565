// Package keyed holds state for each host, credential or tenant, in bounded memory.
package keyed

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// DefaultMax is the default of every MaxKeys field.
const DefaultMax = 131072

// evictionScan bounds the work of one insertion into a full Map.
const evictionScan = 32

// Map holds at most a fixed number of values. To make room it drops only a value that nobody holds
// and that says it is idle, so eviction never forgets something that matters.
type Map[V any] struct {
	max  int
	make func(Key) V
	idle func(V) bool

	mu      sync.RWMutex
	entries map[Key]*Entry[V]
	ring    []*Entry[V] // the order of eviction
	hand    int
}

// Entry is a value that cannot be evicted until it is released.
type Entry[V any] struct {
	Key     Key
	Value   V
	holders atomic.Int32
}

// Release ends the hold that Acquire began.
func (e *Entry[V]) Release() { e.holders.Add(-1) }

// New returns a Map of at most limit values, or of DefaultMax if limit is zero. idle reports whether
// a fresh value would serve as well as this one. Both functions run under the Map's lock.
func New[V any](limit int, create func(Key) V, idle func(V) bool) *Map[V] {
	return &Map[V]{max: cmp.Or(limit, DefaultMax), make: create, idle: idle, entries: map[Key]*Entry[V]{}}
}

// Acquire returns the entry for key, making it if need be. It returns nil if the Map is full and it
// found nothing to evict; what then happens to the call is the layer's decision.
func (m *Map[V]) Acquire(key Key) *Entry[V] {
	key.Name, key.Scope = Shorten(key.Name), Shorten(key.Scope)
	if e := m.Find(key); e != nil {
		return e
	}
	return m.insert(key)
}

// Find is Acquire for an entry that exists. It returns nil if there is none.
func (m *Map[V]) Find(key Key) *Entry[V] {
	key.Name, key.Scope = Shorten(key.Name), Shorten(key.Scope)
	m.mu.RLock()
	e := m.entries[key]
	if e != nil {
		e.holders.Add(1)
	}
	m.mu.RUnlock()
	return e
}

func (m *Map[V]) insert(key Key) *Entry[V] {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[key]
	if e == nil {
		slot, ok := m.freeSlot()
		if !ok {
			return nil
		}
		// A host is a slice of its URL, which must not be kept alive with it.
		e = &Entry[V]{Key: Key{strings.Clone(key.Name), strings.Clone(key.Scope), key.Credential}}
		e.Value = m.make(e.Key)
		m.entries[e.Key], m.ring[slot] = e, e
	}
	e.holders.Add(1)
	return e
}

func (m *Map[V]) freeSlot() (int, bool) {
	if len(m.ring) < m.max {
		m.ring = append(m.ring, nil)
		return len(m.ring) - 1, true
	}
	for range min(evictionScan, len(m.ring)) {
		slot := m.hand
		m.hand = (m.hand + 1) % len(m.ring)
		if e := m.ring[slot]; e.holders.Load() == 0 && m.idle(e.Value) {
			delete(m.entries, e.Key)
			return slot, true
		}
		// Busy keys tend to have arrived together, so the next in the ring is a poor second guess.
		if len(m.ring) > evictionScan {
			m.hand = rand.IntN(len(m.ring))
		}
	}
	return 0, false
}

// Entries lists what the Map holds, in order of key. The entries are not held, and need no Release.
func (m *Map[V]) Entries() []*Entry[V] {
	m.mu.RLock()
	entries := slices.Clone(m.ring)
	m.mu.RUnlock()
	slices.SortStableFunc(entries, func(a, b *Entry[V]) int {
		return cmp.Or(strings.Compare(a.Key.Name, b.Key.Name), strings.Compare(a.Key.Scope, b.Key.Scope))
	})
	return entries
}
