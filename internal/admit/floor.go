package admit

import "time"

// If each call waited only for its own cost, a large one would often run out of time where a small one would not,
// and what it had gathered would go to the small ones behind it. So once a waiter has expired, the rest of its flow
// wait for as much room as it needed: the floor. They are charged only their own cost. The wait for a large call's
// units then comes after it, and falls on the next call whatever its size. The floor goes when the flow empties.

// raiseFloor hears that the waiter ran out of time at need i. The floor is at most what could have gathered while
// it waited, so a call that never had a chance does not stall the others.
func (w *waiter) raiseFloor(i int, now time.Time) {
	n, f := &w.call.needs[i], w.flow
	r, ok := n.Constraint.(Refiller)
	if !ok {
		return
	}
	if f.floors == nil {
		f.floors = make([]float64, len(f.costs))
	}
	f.floors[i] = max(f.floors[i], min(n.Cost, r.Refill()*now.Sub(w.arrived).Seconds()))
}

// roomFor is the room that the waiter must find at need i.
func (w *waiter) roomFor(i int) float64 {
	cost := w.call.needs[i].Cost
	if w.class == nil || w.flow.floors == nil {
		return cost
	}
	return max(cost, w.flow.floors[i])
}
