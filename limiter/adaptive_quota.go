package limiter

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/endpoint"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/transport"
)

const (
	// maxQuotas bounds the stated quotas of one account. Endpoints with any more are paced by their refusals.
	maxQuotas = 64
	// A quota is taken to cover a new route once it covers this many others of its family, or this many families.
	routesOfFamily, familiesOfHost = 2, 3
	// silentAnswers is how many successes that state no quota take a route out of its quota.
	silentAnswers = 8
)

// quotaLane is one quota that headers state.
type quotaLane struct {
	lane
	learn.Quota
	quotaName
	limit    float64 // of its first count, as last stated
	reader   uint64  // the route that stated it
	inFlight int
	admitted bool // it has let a call pass
	dropped  bool // to make room
	coverage learn.Coverage
}

// quotaName is what the server calls a quota. It is zero for one that has no name.
type quotaName struct {
	resource string
	perOwner bool
	owner    uint64
}

func (q *quotaLane) idle(now time.Time) bool {
	return q.lane.idle(now) && q.inFlight == 0 && q.Quota.Wait(now) == 0
}

// isSecondLimit reports whether an answer is a refusal by a limit that successes do not state. Its count cannot be
// followed, so only its pause is of use. If this quota's own limit has changed, the next success will say so.
func (q *quotaLane) isSecondLimit(a *answer) bool {
	return q != nil && q.admitted && a.Pause > 0 && a.Readings[0].Resource == "" && a.Readings[0].Limit != q.limit
}

// statedQuotas sorts the endpoints of an account by the quota that their answers state.
type statedQuotas struct {
	lanes    []*quotaLane
	routes   map[uint64]membership
	families map[uint64]membership
	common   membership // of the families
}

// membership is the quota of a route, or the one that has lately been stated by count members of a wider group.
type membership struct {
	lane  *quotaLane // nil if a route states none
	count int
}

func (m membership) joinedBy(q *quotaLane) membership {
	switch {
	case m.lane == q:
		return membership{q, min(m.count+1, familiesOfHost+1)}
	case m.count > 1:
		return membership{m.lane, m.count - 1}
	}
	return membership{q, 1}
}

// of returns the quota that a call to e draws on, as far as is known, or nil.
func (s *statedQuotas) of(e endpoint.ID) *quotaLane {
	route, known := s.routes[e.Route]
	q := route.lane
	if family := s.families[e.Family]; !known && family.count >= routesOfFamily {
		q = family.lane
	} else if !known && s.common.count >= familiesOfHost {
		q = s.common.lane
	}
	if q != nil && (q.dropped || q.perOwner && q.owner != e.Owner) {
		return s.named(quotaName{q.resource, q.perOwner, e.Owner})
	}
	return q
}

func (s *statedQuotas) named(name quotaName) *quotaLane {
	return s.find(func(q *quotaLane) bool { return q.quotaName == name && name.resource != "" })
}

func (s *statedQuotas) find(match func(*quotaLane) bool) *quotaLane {
	if i := slices.IndexFunc(s.lanes, match); i >= 0 {
		return s.lanes[i]
	}
	return nil
}

// place returns the quota that an answer with readings is about, and moves its route there.
func (c *account) place(call *quotaClaim, e endpoint.ID, a *learn.Answer) *quotaLane {
	s, first := &c.quotas, &a.Readings[0]
	was, name, suffix := s.of(e), quotaName{}, ""
	var q *quotaLane
	switch {
	case first.Resource != "":
		if name, suffix = (quotaName{resource: first.Resource, perOwner: first.PerOwner}), first.Resource; name.perOwner {
			name.owner = e.Owner
		}
		q = s.named(name)
	case was == nil || was.quotaName != name || was.limit != first.Limit:
		q = s.find(func(q *quotaLane) bool { return q.quotaName == name && q.limit == first.Limit })
		if q == nil && was != nil && was.quotaName == name && was.reader == e.Route {
			q = was // its limit has changed
		} else if q == nil && len(s.lanes) > 0 {
			suffix = "limit-" + strconv.FormatFloat(first.Limit, 'f', -1, 64)
		}
	case was.reader == e.Route || was != call.charged || !was.Contradicts(&call.marks, a):
		q = was
	}
	if q == nil {
		if q = c.addQuota(name, suffix, a.At); q == nil {
			return nil
		}
	}
	q.limit, q.reader = first.Limit, e.Route
	if old := s.routes[e.Route]; old != (membership{lane: q}) {
		if s.routes = learn.Put(s.routes, e.Route, membership{lane: q}); old.lane == nil {
			family := s.families[e.Family].joinedBy(q)
			if s.families = learn.Put(s.families, e.Family, family); family == (membership{q, 1}) {
				s.common = s.common.joinedBy(q)
			}
		}
	}
	return q
}

func (c *account) addQuota(name quotaName, suffix string, now time.Time) *quotaLane {
	s := &c.quotas
	if len(s.lanes) >= maxQuotas {
		s.lanes = slices.DeleteFunc(s.lanes, func(q *quotaLane) bool { q.dropped = q.idle(now); return q.dropped })
	}
	if len(s.lanes) >= maxQuotas {
		return nil
	}
	if suffix != "" {
		suffix = "/" + suffix
	}
	name.resource = strings.Clone(name.resource)
	s.lanes = append(s.lanes, &quotaLane{lane: c.newLane(suffix), quotaName: name})
	return s.lanes[len(s.lanes)-1]
}

// leave records a success of e that stated no quota.
func (s *statedQuotas) leave(e endpoint.ID) {
	switch route, known := s.routes[e.Route]; {
	case len(s.lanes) == 0 || known && route.lane == nil:
	case known && route.count < silentAnswers:
		s.routes[e.Route] = membership{route.lane, route.count + 1}
	default:
		s.routes = learn.Put(s.routes, e.Route, membership{})
	}
}

// quotaClaim is the constraint of a stated quota on one attempt.
type quotaClaim struct {
	needed, charged *quotaLane
	marks           learn.Marks
	sent            bool
	letBy           bool // as a call that the quota may not cover
}

func (c *quotaClaim) Wait(now time.Time, _ float64, _ bool) (time.Duration, error) {
	return max(c.needed.pause.Left(now), c.needed.Quota.Wait(now)), nil
}

func (c *quotaClaim) Charge(now time.Time, _ float64, queued bool) {
	c.charged, c.sent = c.needed, true
	c.charged.inFlight++
	c.charged.Spend(now, queued, &c.marks)
}

func (c *quotaClaim) Refund(time.Time, float64) {
	if c.charged != nil {
		c.charged.Quota.Refund(&c.marks)
	}
	c.end()
}

func (c *quotaClaim) Forecast(now time.Time, ahead, _ float64) admit.Forecast {
	f := c.needed.lane.Forecast(now, 0, 0)
	certain, likely := c.needed.Quota.Forecast(now, ahead)
	if c.needed.inFlight == 0 {
		f.Certain = max(f.Certain, certain)
	}
	f.Likely = max(f.Likely, likely)
	return f
}

func (c *quotaClaim) end() {
	if q := c.charged; q != nil {
		q.inFlight--
		q.Wake()
		c.charged, c.marks = nil, learn.Marks{}
	}
}

// statedQuota returns the quota that the call must wait for, or nil.
func (c *attemptClaim) statedQuota() *quotaLane {
	q := c.account.Value.quotas.of(c.endpoint)
	if q == nil || c.quota.letBy {
		return nil
	}
	if q.coverage.HasDoubts() && q.coverage.LetsBy(c.traits()) {
		c.quota.letBy = true
		return nil
	}
	return q
}

// endQuota ends a claim that no answer has settled: its call failed, or was never sent.
func (c *attemptClaim) endQuota() {
	switch claim := &c.quota; {
	case claim.charged != nil:
		claim.charged.Failed(&claim.marks, c.call.Req.Context().Err() != nil)
	case claim.needed != nil && !claim.sent && !claim.letBy && c.call.Resp == nil && c.call.Req.Context().Err() == nil:
		claim.needed.coverage.TurnedAway(c.traits())
	}
	c.quota.end()
}

// hearQuota gives an answer to the stated quota that it is about. It returns that quota if it explains a refusal.
func (c *attemptClaim) hearQuota(events []transport.Event, a *answer) (_ []transport.Event, explains *quotaLane) {
	acct, q := c.account.Value, c.quota.charged
	defer c.quota.end()
	switch {
	case len(a.Readings) > 0 && !q.isSecondLimit(a):
		if q = acct.place(&c.quota, c.endpoint, &a.Answer); q != c.quota.charged {
			c.quota.end()
		}
		if q != nil {
			a.Caller = learn.CallerOf(c.endpoint, c.traits())
			q.coverage.Stated(c.traits(), c.quota.letBy && a.Outcome == learn.Refused)
		}
	case a.Outcome == learn.Passed:
		if presumed := acct.quotas.of(c.endpoint); presumed != nil {
			presumed.coverage.Silent(c.traits())
		}
		if q != nil {
			acct.quotas.leave(c.endpoint)
		}
	case q != nil:
		if len(a.Readings) == 0 {
			q.Failed(&c.quota.marks, false)
		}
		return events, nil
	}
	if q == nil {
		return events, nil
	}
	q.admitted, q.RequestsOnly = q.admitted || a.Outcome == learn.Passed, c.adaptive.cfg.RequestsOnly
	if q.Observe(&c.quota.marks, &a.Answer) {
		events, explains = q.hold(events, a.At, a.Pause), q
	}
	q.Wake()
	return q.announce(events, a.At, q.View), explains
}
