package admit

import (
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/transport"
)

// Candidate is an attempt that has its claims at an admission point, and has not entered it. A layer that can
// send a call in several ways, as a pool can, uses candidates to find one that would not wait. Each ends
// with one call of Drop or of RoundTrip.
type Candidate struct {
	req  *http.Request
	next http.RoundTripper
	call *Call // nil unless next is a point
}

// Above puts l under the lock of next, if that is an admission point, so that l's constraints can use
// candidates there. It returns l's own point, which sends through sender.
func (l *Layer) Above(next, sender http.RoundTripper) http.RoundTripper {
	own := l.Wrap(sender).(*point)
	own.usesCandidates = true
	if beneath, ok := next.(*point); ok {
		join(l, beneath.layers[0])
		own.arrivalOrder = l.ArrivalOrder || beneath.arrivalOrder
	}
	return own
}

// NewCandidate runs outside the lock, since claims run users' code. It leaves the body of req alone. If next
// is not an admission point, the candidate needs nothing.
func NewCandidate(next http.RoundTripper, req *http.Request) (*Candidate, error) {
	c := &Candidate{req: req, next: next}
	p, ok := next.(*point)
	if !ok {
		return c, nil
	}
	call := newCall(p, req)
	defer func() {
		if c.call == nil { // after an error or a panic
			call.bodyOpen = false
			call.finish()
		}
	}()
	if err := call.claim(); err != nil {
		return nil, err
	}
	c.call = call
	return c, nil
}

// Request is the request that the candidate was made for.
func (c *Candidate) Request() *http.Request { return c.req }

// Needs returns what the attempt needs now. It needs the lock, and its next call reuses the slice.
func (c *Candidate) Needs() (needs []Need, err error) {
	if c.call == nil {
		return nil, nil
	}
	c.call.needs, err = c.call.collect(c.call.needs[:0])
	return c.call.needs, err
}

// Room is whether a candidate could go now. The zero value means that it can be charged.
type Room struct {
	// Blocker is the need with the longest Wait, or nil.
	Blocker *Need
	Wait    time.Duration
	Reason  error // as in the Blocker's Forecast
	// Certain is the part of the wait that cannot turn out shorter.
	Certain time.Duration
	// Unsure means that the attempt has to enter the point to find out, as it must for a Fetch.
	Unsure bool
}

// recheck bounds the wait for a queue's own waiters, the last of whom can leave without waking it.
const recheck = time.Second

// Room needs the lock. The caller waits in the queues of shared by itself, so they are never the Blocker. An
// error means that the point would refuse the attempt.
func (c *Candidate) Room(now time.Time, queued bool, shared []*Queue) (room Room, err error) {
	needs, err := c.Needs()
	if err != nil {
		return room, err
	}
	for i := range needs {
		n := &needs[i]
		wait, err := n.Constraint.Wait(now, n.Cost, queued)
		switch isShared := slices.Contains(shared, n.Queue); {
		case err != nil:
			return room, err
		case wait == MustFetch, isShared:
			room.Unsure = room.Unsure || wait != 0
			continue
		case wait == 0 && !n.Queue.isContended():
			continue
		case wait == 0:
			wait = recheck
		}
		f := n.Constraint.Forecast(now, 0, n.Cost)
		if f.Never {
			return room, &transport.Refusal{Layer: n.Queue.Layer.Name, Key: n.Queue.Key, Err: ErrTooLarge}
		}
		if room.Certain = max(room.Certain, f.Certain); wait > room.Wait {
			room.Blocker, room.Wait, room.Reason = n, wait, f.Reason
		}
	}
	return room, nil
}

// Charge follows a Room that returned the zero value, at the same moment.
func (c *Candidate) Charge(now time.Time, queued bool) {
	if c.call != nil {
		c.call.charge(now, queued)
	}
}

// Drop ends a candidate that will not be sent, and refunds any charge. It needs the lock.
func (c *Candidate) Drop() {
	call := c.call
	if call == nil {
		return
	}
	for i := 0; i < len(call.needs) && call.charged; i++ {
		n := &call.needs[i]
		n.Constraint.Refund(time.Now(), n.Cost)
		n.Queue.Wake()
	}
	call.Dropped = true
	for _, claim := range call.claims {
		claim.End()
	}
	c.call = nil
}

// RoundTrip sends the attempt, which has been held for waited. If it was not charged, it enters the point as
// any other attempt does. held is how much longer it was kept from the server.
func (c *Candidate) RoundTrip(waited time.Duration) (resp *http.Response, held time.Duration, err error) {
	call := c.call
	if call == nil {
		resp, err = c.next.RoundTrip(c.req)
		return resp, 0, err
	}
	defer call.finish()
	if !call.charged {
		call.needs = call.needs[:0]
		err = call.await()
	}
	call.bodyOpen, call.Waited = false, call.Waited+waited
	resp, err = call.proceed(err)
	return resp, call.Waited - waited, err
}

// First describes the next waiter of q, which must have one, to a layer that shares a constraint among several
// queues. work is its cost over the weight of all the tenants that wait beside it. It needs the lock.
func (q *Queue) First() (priority int, work float64) {
	priority, work, _ = q.waitList.parked.first().next()
	return priority, work
}

// Watch tells a layer when a queue in which it has no waiter is woken. Its methods need the lock.
type Watch struct {
	queue, notify *Queue
}

// Start has notify woken with the next wake of q. It ends any earlier watch.
func (w *Watch) Start(q, notify *Queue) {
	w.Stop()
	if q.watches == nil {
		q.watches = map[*Watch]struct{}{}
	}
	w.queue, w.notify, q.watches[w] = q, notify, struct{}{}
}

// Active reports whether the queue has yet to be woken.
func (w *Watch) Active() bool { return w.queue != nil }

// Stop ends the watch.
func (w *Watch) Stop() {
	if w.queue != nil {
		delete(w.queue.watches, w)
		w.queue = nil
	}
}

func (q *Queue) endWatches() {
	watches := q.watches
	q.watches = nil
	for w := range watches {
		w.queue = nil
		w.notify.Wake()
	}
}
