package pool

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/internal/rewrite"
	"github.com/steady/steady/transport"
)

// visit is one attempt, from its search for a member to the end of its answer. To the scheduler it is a claim,
// and the constraint "some member has room". It is also the context of what is sent, so that a response leads
// back to its member.
//
// The pool knows nothing of the limits beneath it. It readies the attempt for a member, as an
// admit.Candidate, and asks whether that would wait.
type visit struct {
	context.Context
	pool  *Pool
	call  *call
	entry *admit.Call // nil once the attempt has been answered

	// The lock guards the rest until the attempt is sent.
	member    *member
	candidate *admit.Candidate
	unsure    bool // the candidate has to ask a store for room
	committed bool

	passed     []*member // found to be full before it had a lane
	references []*admit.Candidate
	lane       *lane
	shared     []*admit.Queue
	cost       float64
	queued     bool

	progress
	events    []transport.Event // to emit outside the lock
	hasEvents atomic.Bool
}

type visitKey struct{ *Pool }

func (v *visit) Value(key any) any {
	switch key {
	case visitKey{v.pool}:
		return v
	case rewrite.RejectedKey{}:
		return v.result.verdict == noCredential
	}
	return v.Context.Value(key)
}

func (p *Pool) visitOf(req *http.Request) *visit {
	if req == nil {
		return nil
	}
	v, _ := req.Context().Value(visitKey{p}).(*visit)
	return v
}

func (p *Pool) claim(entry *admit.Call) (claim admit.Claim, _ error) {
	v := p.visitOf(entry.Req)
	v.entry = entry
	defer func() {
		if claim == nil { // after a panic, the scheduler does not end it
			v.locked(func(time.Time) { v.End() })
		}
	}()
	if !v.takeAtOnce() {
		v.prepareToWait()
	}
	return v, nil
}

func (v *visit) locked(f func(now time.Time)) {
	v.pool.layer.Lock()
	defer v.pool.layer.Unlock()
	f(time.Now())
}

// takeAtOnce is the common case: nobody waits, and one of the first members to be chosen has room.
func (v *visit) takeAtOnce() bool {
	for range choices {
		var m *member
		v.locked(func(now time.Time) {
			if len(v.pool.lanes) == 0 {
				m = v.choose(now)
			}
		})
		if m == nil {
			break
		}
		if v.consider(m, v.commit); v.committed {
			return true
		}
	}
	return false
}

// prepareToWait finds the attempt's lane. If nobody is ahead of it there, it goes on looking for a member.
func (v *visit) prepareToWait() {
	for _, m := range v.pool.set.Load().references {
		if reference, err := v.prepare(m); err == nil {
			v.references = append(v.references, reference)
		}
	}
	isFirst := false
	v.locked(func(time.Time) {
		needs, err := v.laneNeeds(nil)
		isFirst = err == nil && !slices.ContainsFunc(needs, func(n admit.Need) bool { return n.Queue.Len() > 0 })
	})
	if isFirst {
		_ = v.Fetch(0)
	}
}

// Fetch implements admit.Remote. It looks for a member with room, outside the lock since that runs users' code.
func (v *visit) Fetch(time.Duration) error {
	for range v.pool.set.Load().members {
		var m *member
		v.locked(func(now time.Time) {
			if v.candidate == nil && !v.committed {
				m = v.choose(now)
			}
		})
		if m == nil {
			break
		}
		v.consider(m, func(time.Time) {})
	}
	return nil
}

// consider makes m the attempt's candidate if it has room, and then calls found under the same lock.
func (v *visit) consider(m *member, found func(now time.Time)) {
	candidate, err := v.prepare(m)
	v.locked(func(now time.Time) {
		if err != nil {
			v.call.skip(m, err)
			return
		}
		if v.member, v.candidate = m, candidate; v.hasRoom(now) {
			found(now)
		}
	})
}

// prepare readies the attempt for m, and leaves its body unread and open.
func (v *visit) prepare(m *member) (*admit.Candidate, error) {
	req, c := v.entry.Req, v.call
	var from *http.Request
	rewritesBody := m.rule.RewriteBody != nil && req.Body != nil && req.Body != http.NoBody
	switch {
	case !rewritesBody:
		bodiless := *req
		bodiless.Body, from = nil, &bodiless
	case c.body == nil:
		return nil, skipError(m, rewrite.ErrBodyTooLarge)
	default:
		from = reqbody.With(req, c.body)
	}
	out, err := v.pool.route(m, c.req.URL).Prepare(req.Context(), from)
	if err != nil {
		return nil, skipError(m, err)
	}
	if !rewritesBody {
		out.Body = req.Body
	}
	return admit.NewCandidate(c.beneath, out)
}

func skipError(m *member, err error) error {
	return fmt.Errorf("steady: pool skipped %q: %w", m.name, err)
}

// hasRoom drops the candidate unless it can go now, and notes why.
func (v *visit) hasRoom(now time.Time) bool {
	s, m := v.pool.set.Load(), v.member
	if s.byName[m.name] != m || !v.call.mayUse(m, now) {
		v.dropCandidate()
		return false
	}
	room, err := v.candidate.Room(now, v.queued, v.shared)
	var watched *admit.Queue
	switch {
	case err != nil:
		v.call.skip(m, err)
	case room.Blocker != nil:
		watched = room.Blocker.Queue
	default:
		rival, limit := v.rival()
		if rival == nil {
			v.unsure = room.Unsure
			return true
		}
		room, watched = admit.Room{Blocker: limit, Wait: time.Second}, &rival.queue // the wait is in case the rival leaves
	}
	if v.lane == nil {
		v.passed = append(v.passed, m)
	} else if watched != nil {
		v.lane.note(m, now, v.cost, room, watched)
	}
	v.dropCandidate()
	return false
}

func (v *visit) isFull(m *member, now time.Time) bool {
	if v.lane == nil {
		return slices.Contains(v.passed, m)
	}
	return v.lane.full[m].holds(now, v.cost)
}

func (v *visit) dropCandidate() {
	if v.candidate != nil {
		v.candidate.Drop()
	}
	v.member, v.candidate = nil, nil
}

// commit binds the attempt to its candidate, and charges the member's limits unless it must enter them to ask.
func (v *visit) commit(now time.Time) {
	if !v.unsure {
		v.candidate.Charge(now, v.queued)
	}
	if v.lane != nil {
		v.lane.served(v.member)
	}
	if key := v.call.key; key != 0 {
		v.pool.pins.hold(key, v.member.name)
	}
	v.committed = true
	v.stopWaiting()
	v.begin(now)
}

func (v *visit) stopWaiting() {
	for _, reference := range v.references {
		reference.Drop()
	}
	v.references = nil
	v.leaveLane()
}

// Needs implements admit.Claim.
func (v *visit) Needs(dst []admit.Need) ([]admit.Need, error) {
	if v.committed {
		return append(dst, admit.Need{Queue: &v.pool.open, Constraint: noLimit{}}), nil
	}
	return v.laneNeeds(dst)
}

// Wait implements admit.Constraint.
func (v *visit) Wait(now time.Time, _ float64, queued bool) (time.Duration, error) {
	if v.queued = queued; v.candidate != nil && v.hasRoom(now) {
		return 0, nil
	}
	switch o := v.outlook(now); {
	case !o.hasMember:
		return 0, cmp.Or[error](v.call.refusal, &transport.Refusal{Layer: layerName, Key: v.pool.key(), RetryAfter: o.wait, Err: admit.ErrLimited})
	case o.wait == 0:
		return admit.MustFetch, nil
	default:
		return o.wait, nil
	}
}

// Charge implements admit.Constraint.
func (v *visit) Charge(now time.Time, _ float64, _ bool) { v.commit(now) }

// Refund implements admit.Constraint. It is never called, since no other point takes over the pool's claims.
func (*visit) Refund(time.Time, float64) {}

// Forecast implements admit.Constraint.
func (v *visit) Forecast(now time.Time, _, _ float64) admit.Forecast {
	o := v.outlook(now)
	return admit.Forecast{Certain: o.certain, Likely: min(o.wait, time.Second), Unknown: o.wait == 0 && v.lane.queue.Len() <= 1, Reason: o.reason}
}

// End implements admit.Claim.
func (v *visit) End() {
	v.stopWaiting()
	if v.committed {
		v.release()
	}
	if v.candidate != nil {
		v.candidate.Drop()
		v.candidate = nil
	}
}

// sender is the transport beneath the pool's admission point.
type sender struct {
	layer.Inner
	pool *Pool
}

func (s sender) RoundTrip(req *http.Request) (*http.Response, error) {
	v := s.pool.visitOf(req)
	candidate := v.candidate
	v.candidate, v.sent = nil, candidate.Request()
	resp, held, err := candidate.RoundTrip(v.entry.Waited)
	v.entry.Sent, v.entry.Waited = v.entry.Sent.Add(held), v.entry.Waited+held
	return resp, err
}
