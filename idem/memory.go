package idem

import (
	"bytes"
	"cmp"
	"container/heap"
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steady/steady/internal/check"
)

const (
	defaultMaxBytes = 64 << 20
	// entryOverhead is an entry's share of the map, the heap and the lists, with its own struct.
	entryOverhead = 200
)

var errStoreFull = errors.New("the memory store is full of calls that are running or in doubt")

// NewMemoryStore returns a [Store] for one process that holds about maxBytes, or 64 MiB if that is
// zero. It panics if maxBytes is negative.
//
// To make room it replaces the oldest answers with small markers, so that their duplicates get
// [ErrOutcomeUnknown]. Once markers fill half of it, it forgets the oldest of those. It never forgets
// a call that is running or in doubt: when full of them it refuses new calls.
func NewMemoryStore(maxBytes int64) Store {
	check.Must(check.Config("idem.NewMemoryStore", check.NotNegative("maxBytes", maxBytes)))
	return &memoryStore{limit: cmp.Or(maxBytes, defaultMaxBytes), entries: map[string]*entry{}}
}

type memoryStore struct {
	limit int64

	mu      sync.Mutex
	entries map[string]*entry
	expiry  expiryHeap
	// Every entry is on one shelf.
	pinned, answers, markers shelf
}

type shelf struct {
	oldestFirst list.List
	bytes       int64
}

func (s *shelf) oldest() *entry { return s.oldestFirst.Front().Value.(*entry) }

type entry struct {
	key     string
	value   []byte
	expires time.Time
	index   int // in the heap
	shelf   *shelf
	place   *list.Element
}

func (e *entry) size() int64 { return int64(len(e.key) + cap(e.value) + entryOverhead) }

func (m *memoryStore) Load(_ context.Context, key string) ([]byte, time.Duration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.expire(now)
	if e := m.entries[key]; e != nil {
		return e.value, e.expires.Sub(now), nil
	}
	return nil, 0, nil
}

func (m *memoryStore) Swap(_ context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.expire(now)
	var held []byte
	before := m.entries[key]
	if before != nil {
		held = before.value
	}
	if !bytes.Equal(held, old) && !bytes.Equal(held, next) {
		return false, nil
	}
	if before != nil {
		m.remove(before)
	}
	if len(next) == 0 || m.put(&entry{key: key, value: next, expires: now.Add(ttl)}) {
		return true, nil
	}
	if before != nil {
		m.add(before, before.shelf)
	}
	return false, errStoreFull
}

func (m *memoryStore) put(e *entry) bool {
	home := &m.pinned
	if len(e.value) > 1 && state(e.value[1]) == answered {
		home = &m.answers
		if m.pinned.bytes+min(m.markers.bytes, m.limit/2)+e.size() > m.limit {
			e.value, home = markerOf(e.value), &m.markers
		}
	}
	if m.pinned.bytes+e.size() > m.limit {
		return false
	}
	for m.pinned.bytes+m.answers.bytes+m.markers.bytes+e.size() > m.limit {
		m.evict()
	}
	m.add(e, home)
	return true
}

func (m *memoryStore) evict() {
	if m.answers.bytes == 0 || m.markers.bytes > m.limit/2 {
		m.remove(m.markers.oldest())
		return
	}
	e := m.answers.oldest()
	m.remove(e)
	e.value = markerOf(e.value)
	m.add(e, &m.markers)
}

func markerOf(answer []byte) []byte {
	r, err := decodeRecord(answer)
	if err != nil {
		return answer
	}
	return r.withoutAnswer().encode()
}

func (m *memoryStore) expire(now time.Time) {
	for len(m.expiry) > 0 && !m.expiry[0].expires.After(now) {
		m.remove(m.expiry[0])
	}
}

func (m *memoryStore) add(e *entry, home *shelf) {
	m.entries[e.key] = e
	heap.Push(&m.expiry, e)
	e.shelf, e.place = home, home.oldestFirst.PushBack(e)
	home.bytes += e.size()
}

func (m *memoryStore) remove(e *entry) {
	delete(m.entries, e.key)
	heap.Remove(&m.expiry, e.index)
	e.shelf.oldestFirst.Remove(e.place)
	e.shelf.bytes -= e.size()
}

type expiryHeap []*entry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires.Before(h[j].expires) }

func (h expiryHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *expiryHeap) Push(x any) {
	e := x.(*entry)
	e.index = len(*h)
	*h = append(*h, e)
}

func (h *expiryHeap) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
