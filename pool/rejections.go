package pool

import "time"

// rejection is a member's refusal of its own credential or credit. The fault may yet be the call's, as when it
// is for an endpoint that no key may use. What the other members say to that call decides.
type rejection struct {
	member     *member
	why        reason
	generation int  // the member's, just after it
	setAside   bool // it is why the member is set aside
}

// noteRejection sets the member aside at once, unless calls have lately been at fault. It needs the lock.
func (v *visit) noteRejection(now time.Time) {
	m, all := v.member, &v.pool.peers
	r := rejection{member: m, why: v.result.verdict.reason(), generation: v.generation}
	switch {
	case v.generation != m.generation || all.allReject:
	case m.isAsideFor(v.call.scope):
		v.setAside(m, now, r.why, longestRest)
	case !now.Before(all.doubtUntil):
		r.setAside = v.setAside(m, now, r.why, longestRest)
		r.generation = m.generation
	}
	v.call.rejections = append(v.call.rejections, r)
}

// weighRejections follows a call's last attempt. If a member has accepted the call, those that rejected it are at
// fault. If none has and several rejected it, the call is, and those that it set aside come back. It needs the lock.
func (v *visit) weighRejections(now time.Time) {
	all := v.call.rejections
	accepted := v.result.verdict == served || v.result.verdict == rejected
	if !accepted && len(all) < 2 {
		return
	}
	for _, r := range all {
		switch m := r.member; {
		case r.generation != m.generation:
		case accepted && !m.isAsideFor(v.call.scope):
			v.setAside(m, now, r.why, longestRest)
		case !accepted && r.setAside && r.why == all[len(all)-1].why:
			v.restore(m, time.Time{})
		}
	}
	if !accepted {
		v.pool.peers.doubtUntil = now.Add(longestRest)
	}
}

// movesOnFromRejection spares members the calls that all of them would reject. While they have lately served
// other calls, it still asks a second, since this call may be a good one at a bad key. It needs the lock.
func (c *call) movesOnFromRejection(m *member, now time.Time) bool {
	all := &c.pool.peers
	if all.allReject && m.isActive() && (len(c.rejections) > 1 || now.Sub(all.lastAnswer) > longestRest) {
		return false
	}
	if c.skip(m, nil); c.hasMember(now, suspect) {
		return true
	}
	all.allReject = true
	return false
}
