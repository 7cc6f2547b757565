package idem

import (
	"container/heap"
	"slices"
	"time"
)

// markerSize is a marker's 72 bytes, and its average share of the index and of spare capacity.
const markerSize = 105

// marker is a record of unknown outcome, as the memory store keeps it.
type marker struct {
	// key is a hash of the store's key. Should two collide, the payloads differ, and the call is refused.
	key     uint64
	holder  [16]byte
	payload digest
	expires time.Duration
	serial  uint32 // orders markers that expire together
	status  uint16
}

func newMarker(key uint64, r *record, expires time.Duration) marker {
	return marker{key: key, holder: r.holder, payload: r.payload, expires: expires, status: uint16(r.status)}
}

func (m marker) encode() []byte {
	return (&record{state: unknown, holder: m.holder, payload: m.payload, status: int(m.status)}).encode()
}

// markers is a heap, with the soonest to expire first. It holds no pointers, so it costs the garbage
// collector nothing.
type markers struct {
	heap  []marker
	index map[uint64]uint32 // by key
	added uint32
}

func (h *markers) bytes() int64 { return int64(len(h.heap)) * markerSize }

func (h *markers) find(key uint64) (m marker, ok bool) {
	if i, ok := h.index[key]; ok {
		return h.heap[i], true
	}
	return marker{}, false
}

func (h *markers) add(m marker) {
	h.added++
	m.serial = h.added
	heap.Push(h, m)
}

func (h *markers) takeSoonest() marker { return heap.Pop(h).(marker) }

func (h *markers) remove(key uint64) bool {
	i, ok := h.index[key]
	if ok {
		heap.Remove(h, int(i))
	}
	return ok
}

// expire also gives back memory once a third of it is spare, which neither a slice nor a map does by itself.
func (h *markers) expire(now time.Duration) {
	for len(h.heap) > 0 && h.heap[0].expires <= now {
		h.takeSoonest()
	}
	if spare := cap(h.heap) - len(h.heap); spare > 1024 && spare > len(h.heap)/2 {
		h.heap, h.index = slices.Clone(h.heap), make(map[uint64]uint32, len(h.heap))
		for i, m := range h.heap {
			h.index[m.key] = uint32(i)
		}
	}
}

// nthExpiry is when n markers will have expired. There must be that many.
func (h *markers) nthExpiry(n int) time.Duration {
	soonest := make([]marker, n)
	for i := range soonest {
		soonest[i] = h.takeSoonest()
	}
	for _, m := range soonest {
		heap.Push(h, m)
	}
	return soonest[n-1].expires
}

func (h *markers) Len() int { return len(h.heap) }

func (h *markers) Less(i, j int) bool {
	a, b := &h.heap[i], &h.heap[j]
	return a.expires < b.expires || a.expires == b.expires && int32(a.serial-b.serial) < 0
}

func (h *markers) Swap(i, j int) {
	h.heap[i], h.heap[j] = h.heap[j], h.heap[i]
	h.index[h.heap[i].key], h.index[h.heap[j].key] = uint32(i), uint32(j)
}

func (h *markers) Push(x any) {
	m := x.(marker)
	if h.index == nil {
		h.index = map[uint64]uint32{}
	}
	h.index[m.key] = uint32(len(h.heap))
	h.heap = append(h.heap, m)
}

func (h *markers) Pop() any {
	m := h.heap[len(h.heap)-1]
	h.heap = h.heap[:len(h.heap)-1]
	delete(h.index, m.key)
	return m
}
