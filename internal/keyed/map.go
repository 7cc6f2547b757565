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
	init func(Key, *V)
	idle func(*V) bool

	newest atomic.Pointer[Entry[V]] // found without the lock, since most Maps hold one host

	mu      sync.RWMutex
	entries map[Key]*Entry[V]
	ring    []*Entry[V] // the order of eviction
	hand    int
}

// Entry is a value that cannot be evicted until it is released.
type Entry[V any] struct {
	holders atomic.Int32 // negative once it has been chosen for eviction
	Key     Key
	Value   V
}

// hold fails if the entry has been chosen for eviction.
func (e *Entry[V]) hold() bool {
	if e.holders.Add(1) > 0 {
		return true
	}
	e.Release()
	return false
}

// Release ends the hold that Acquire began.
func (e *Entry[V]) Release() { e.holders.Add(-1) }

// New returns a Map of at most limit values, or of DefaultMax if limit is zero. idle reports whether
// a fresh value would serve as well as this one. Both functions run under the Map's lock.
func New[V any](limit int, create func(Key) V, idle func(V) bool) *Map[V] {
	return NewInPlace(limit, func(key Key, v *V) { *v = create(key) }, func(v *V) bool { return idle(*v) })
}

// NewInPlace is New for a struct that lives inside its Entry, which saves a cache miss on each call.
func NewInPlace[V any](limit int, init func(Key, *V), idle func(*V) bool) *Map[V] {
	return &Map[V]{max: cmp.Or(limit, DefaultMax), init: init, idle: idle, entries: map[Key]*Entry[V]{}}
}

// Acquire returns the entry for key, making it if need be. It returns nil if the Map is full and it
// found nothing to evict; what then happens to the call is the layer's decision.
func (m *Map[V]) Acquire(key Key) *Entry[V] {
	if e := m.Find(key); e != nil {
		return e
	}
	return m.insert(key)
}

// AcquireHost is Acquire for a Map whose names are hosts in lower case. host may be in any case.
func (m *Map[V]) AcquireHost(host, scope string) *Entry[V] {
	if e := m.newest.Load(); e != nil && e.Key.Name == host && e.Key.Scope == scope && e.hold() {
		return e
	}
	return m.Acquire(Key{Name: strings.ToLower(host), Scope: scope})
}

// Find is Acquire for an entry that exists. It returns nil if there is none.
func (m *Map[V]) Find(key Key) *Entry[V] {
	if e := m.newest.Load(); e != nil && e.Key == key && e.hold() {
		return e
	}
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
	key.Name, key.Scope = Shorten(key.Name), Shorten(key.Scope)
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
		m.init(e.Key, &e.Value)
		m.entries[e.Key], m.ring[slot] = e, e
		m.newest.Store(e)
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
		if m.evict(m.ring[slot]) {
			return slot, true
		}
		// Busy keys tend to have arrived together, so the next in the ring is a poor second guess.
		if len(m.ring) > evictionScan {
			m.hand = rand.IntN(len(m.ring))
		}
	}
	return 0, false
}

func (m *Map[V]) evict(e *Entry[V]) bool {
	const condemned = -1 << 30
	if !e.holders.CompareAndSwap(0, condemned) {
		return false
	}
	if !m.idle(&e.Value) {
		e.holders.Add(-condemned)
		return false
	}
	delete(m.entries, e.Key)
	return true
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
