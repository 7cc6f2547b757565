package idem

import (
	"bytes"
	"cmp"
	"container/heap"
	"container/list"
	"context"
	"errors"
	"hash/maphash"
	"math"
	"sync"
	"time"

	"github.com/steady/steady/internal/check"
)

const (
	defaultMaxBytes = 64 << 20
	// entryOverhead is an entry's share of the map, the heap and the lists, with its own struct.
	entryOverhead = 200
)

var errStoreFull = errors.New("the memory store is full of calls that are running or whose outcome is unknown")

// fullError is errStoreFull, with the time until there is room. That is zero if it depends on running calls.
type fullError struct{ wait time.Duration }

func (fullError) Error() string { return errStoreFull.Error() }
func (fullError) Unwrap() error { return errStoreFull }

// NewMemoryStore returns a [Store] for one process that holds about maxBytes, or 64 MiB if that is
// zero. It panics if maxBytes is negative.
//
// To make room it replaces the oldest answers with small markers, so that their duplicates get
// [ErrOutcomeUnknown]. Once markers fill half of it, it forgets the oldest of those. It never forgets
// a call that is running or whose outcome is unknown: when full of them it refuses new calls. A marker,
// or the record of an unknown outcome, takes about 100 bytes.
func NewMemoryStore(maxBytes int64) Store {
	check.Must(check.Config("idem.NewMemoryStore", check.NotNegative("maxBytes", maxBytes)))
	return &memoryStore{limit: cmp.Or(maxBytes, defaultMaxBytes), created: time.Now(), seed: maphash.MakeSeed(), entries: map[string]*entry{}}
}

type memoryStore struct {
	limit   int64
	created time.Time // times are counted from here
	seed    maphash.Seed

	mu      sync.Mutex
	entries map[string]*entry
	expiry  expiryHeap
	// Every entry is in one group. Those that are pinned are running calls, and values that are no records.
	pinned, answers group
	// Unknown outcomes are never evicted. The other markers are what is left of evicted answers.
	unknowns, evicted markers
}

type group struct {
	oldestFirst list.List
	bytes       int64
}

type entry struct {
	key     string
	value   []byte
	expires time.Duration
	index   int // in the heap
	group   *group
	place   *list.Element
}

func (e *entry) size() int64 { return int64(len(e.key) + cap(e.value) + entryOverhead) }

func (m *memoryStore) Load(_ context.Context, key string) ([]byte, time.Duration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.expire()
	value, expires := m.find(key)
	return value, max(0, expires-now), nil
}

func (m *memoryStore) Swap(_ context.Context, key string, old, next []byte, ttl time.Duration) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.expire()
	held, expires := m.find(key)
	if !bytes.Equal(held, old) && !bytes.Equal(held, next) {
		return false, nil
	}
	wasEvicted := m.delete(key)
	lacking := m.put(key, next, now+min(ttl, math.MaxInt64/2))
	if lacking == 0 {
		return true, nil
	}
	if wasEvicted {
		m.evicted.add(newMarker(m.hash(key), unknownIn(held), expires))
	} else {
		m.put(key, held, expires)
	}
	return false, fullError{m.waitForRoom(lacking, now)}
}

func (m *memoryStore) hash(key string) uint64 { return maphash.String(m.seed, key) }

func (m *memoryStore) find(key string) (value []byte, expires time.Duration) {
	if e := m.entries[key]; e != nil {
		return e.value, e.expires
	}
	for _, kind := range [...]*markers{&m.unknowns, &m.evicted} {
		if found, ok := kind.find(m.hash(key)); ok {
			return found.encode(), found.expires
		}
	}
	return nil, 0
}

// delete reports whether the key had the marker of an evicted answer.
func (m *memoryStore) delete(key string) (wasEvicted bool) {
	if e := m.entries[key]; e != nil {
		m.remove(e)
		return false
	}
	m.unknowns.remove(m.hash(key))
	return m.evicted.remove(m.hash(key))
}

// put stores value, which may be empty, or else returns how many bytes are lacking.
func (m *memoryStore) put(key string, value []byte, expires time.Duration) (lacking int64) {
	if len(value) == 0 {
		return 0
	}
	if r := unknownIn(value); r != nil {
		return m.putMarker(&m.unknowns, newMarker(m.hash(key), r, expires))
	}
	e, home := &entry{key: key, value: value, expires: expires}, &m.pinned
	if len(value) > 1 && state(value[1]) == answered {
		home = &m.answers
		if m.unevictable()+min(m.evicted.bytes(), m.limit/2)+e.size() > m.limit {
			if r, err := decodeRecord(value); err == nil {
				return m.putMarker(&m.evicted, newMarker(m.hash(key), r, expires))
			}
		}
	}
	if lacking = m.makeRoom(e.size()); lacking == 0 {
		m.add(e, home)
	}
	return lacking
}

// unknownIn returns the record in value if it is an unknown outcome that a marker can hold whole, or else nil.
func unknownIn(value []byte) *record {
	if len(value) < 2 || state(value[1]) != unknown {
		return nil
	}
	if r, err := decodeRecord(value); err == nil && bytes.Equal(r.withoutAnswer().encode(), value) {
		return r
	}
	return nil
}

func (m *memoryStore) putMarker(home *markers, next marker) (lacking int64) {
	if lacking = m.makeRoom(markerSize); lacking == 0 {
		home.add(next)
	}
	return lacking
}

func (m *memoryStore) unevictable() int64 { return m.pinned.bytes + m.unknowns.bytes() }

// makeRoom evicts nothing unless that would be enough.
func (m *memoryStore) makeRoom(size int64) (lacking int64) {
	if lacking = m.unevictable() + size - m.limit; lacking > 0 {
		return lacking
	}
	for m.unevictable()+m.answers.bytes+m.evicted.bytes()+size > m.limit {
		m.evict()
	}
	return 0
}

func (m *memoryStore) evict() {
	if m.answers.bytes == 0 || m.evicted.bytes() > m.limit/2 {
		m.evicted.takeSoonest()
		return
	}
	e := m.answers.oldestFirst.Front().Value.(*entry)
	m.remove(e)
	if r, err := decodeRecord(e.value); err == nil {
		m.evicted.add(newMarker(m.hash(e.key), r, e.expires))
	}
}

// waitForRoom is how long until enough unknown outcomes have expired. It is zero if the end of the running calls
// would make the room, or if nothing would.
func (m *memoryStore) waitForRoom(lacking int64, now time.Duration) time.Duration {
	if lacking -= m.pinned.bytes; lacking <= 0 || lacking > m.unknowns.bytes() {
		return 0
	}
	return m.unknowns.nthExpiry(int((lacking+markerSize-1)/markerSize)) - now
}

// expire drops what has expired, and returns the time.
func (m *memoryStore) expire() (now time.Duration) {
	now = time.Since(m.created)
	for len(m.expiry) > 0 && m.expiry[0].expires <= now {
		m.remove(m.expiry[0])
	}
	m.unknowns.expire(now)
	m.evicted.expire(now)
	return now
}

func (m *memoryStore) add(e *entry, home *group) {
	m.entries[e.key] = e
	heap.Push(&m.expiry, e)
	e.group, e.place = home, home.oldestFirst.PushBack(e)
	home.bytes += e.size()
}

func (m *memoryStore) remove(e *entry) {
	delete(m.entries, e.key)
	heap.Remove(&m.expiry, e.index)
	e.group.oldestFirst.Remove(e.place)
	e.group.bytes -= e.size()
}

type expiryHeap []*entry

func (h expiryHeap) Len() int           { return len(h) }
func (h expiryHeap) Less(i, j int) bool { return h[i].expires < h[j].expires }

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
