package admit

import "container/heap"

// share is one competitor's place in a fairQueue.
type share struct {
	priority int
	start    float64 // the virtual time at which it was last served, or began to wait
	finish   float64 // and at which its next call will have been paid for
	arrival  uint64  // of that call, to break ties
	index    int
}

func (s *share) place() *share { return s }

type competitor interface{ place() *share }

// fairQueue is self-clocked fair queueing (Golestani, 1994). A competitor's next call is due at
//
//	finish = start + cost / weight
//
// where start is the clock when it was last served, and the clock is the finish of the latest call served.
// A call is paid for before it is sent, so nothing need be remembered of a competitor with none waiting.
type fairQueue[T competitor] struct {
	heap  shareHeap[T]
	clock float64
}

func (q *fairQueue[T]) len() int { return len(q.heap) }

func (q *fairQueue[T]) first() T { return q.heap[0] }

// add enters c, whose next call is this much work.
func (q *fairQueue[T]) add(c T, priority int, work float64, arrival uint64) {
	*c.place() = share{priority: priority, start: q.clock, finish: q.clock + work, arrival: arrival}
	heap.Push(&q.heap, c)
}

// update replaces the next call of c. What c has saved up for the last one counts towards it.
func (q *fairQueue[T]) update(c T, priority int, work float64, arrival uint64) {
	s := c.place()
	s.priority, s.finish, s.arrival = priority, s.start+work, arrival
	heap.Fix(&q.heap, s.index)
}

// served moves the clock on. An update or a remove of c must follow.
func (q *fairQueue[T]) served(c T) {
	s := c.place()
	q.clock = max(q.clock, s.finish)
	s.start = q.clock
}

func (q *fairQueue[T]) remove(c T) { heap.Remove(&q.heap, c.place().index) }

// shareHeap implements heap.Interface.
type shareHeap[T competitor] []T

func (h shareHeap[T]) Len() int { return len(h) }

func (h shareHeap[T]) Less(i, j int) bool {
	switch a, b := h[i].place(), h[j].place(); {
	case a.priority != b.priority:
		return a.priority > b.priority
	case a.finish != b.finish:
		return a.finish < b.finish
	default:
		return a.arrival < b.arrival
	}
}

func (h shareHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place().index, h[j].place().index = i, j
}

func (h *shareHeap[T]) Push(c any) {
	c.(T).place().index = len(*h)
	*h = append(*h, c.(T))
}

func (h *shareHeap[T]) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	clear((*h)[last:])
	*h = (*h)[:last]
	return c
}
