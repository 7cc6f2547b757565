package pool

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// progress is what a visit knows once it has a member.
type progress struct {
	sent       *http.Request // nil until it is handed to the layers beneath
	generation int
	trust      float64
	awaited    bool
	result     result
}

// begin needs the lock.
func (v *visit) begin(now time.Time) {
	m, all := v.member, &v.pool.peers
	m.inFlight++
	v.generation, v.trust = m.generation, m.trust(now, all, len(v.pool.set.Load().members))
	if m.isAsideFor(v.call.scope) && !now.Before(m.until) {
		m.beginProbe(now)
	}
	if v.awaited = !v.unsure; v.awaited { // a wait beneath is not the member's silence
		m.sent(now, all)
	}
}

// release needs the lock.
func (v *visit) release() {
	v.member.inFlight--
	v.stopAwaiting(false)
}

func (v *visit) stopAwaiting(answered bool) {
	if v.awaited {
		v.awaited = false
		v.member.stopAwaiting(answered)
	}
}

// Answered implements admit.Claim. The member counts the attempt as in flight until its body ends.
func (v *visit) Answered() bool {
	entry := v.entry
	v.entry, v.result = nil, v.judge(entry)
	v.locked(func(now time.Time) { v.record(now, now.Sub(entry.Sent), entry.Resp) })
	v.announce()
	if v.result.verdict == served {
		v.watchBody(entry.Resp)
	}
	return true
}

func (v *visit) record(now time.Time, took time.Duration, resp *http.Response) {
	m, all, r := v.member, &v.pool.peers, v.result
	v.stopAwaiting(resp != nil)
	if r.verdict == served {
		all.measure(now, took)
		all.allReject = false
	}
	if r.verdict == noCredential || r.verdict == noCredit {
		v.noteRejection(now)
	}
	if v.generation != m.generation && (m.reason != hung || r.verdict != served) {
		return
	}
	switch r.verdict {
	case served, rejected:
		if m.isAsideFor(v.call.scope) && m.reason != cutting && (r.verdict == served || !m.reason.isCertain()) {
			v.restore(m, now)
		} else if m.isForgotten(now) {
			v.restore(m, time.Time{})
		}
		m.failures = 0
	case failed:
		v.countFailure(now, failing, &m.failures)
	default:
	}
	if r.pause > 0 {
		v.setAside(m, now, paused, r.pause)
	}
	// A quick refusal says nothing of the member's speed, but a slow failure does.
	if r.verdict == served || took.Seconds() > max(m.latency, all.latency) && !r.isLocal {
		m.measure(took, v.trust)
	}
}

func (v *visit) countFailure(now time.Time, why reason, run *int) {
	m := v.member
	if m.countFailure(run); !m.isAsideFor(v.call.scope) && isOutlier(*run, v.pool.failureRateBeside(m)) {
		v.setAside(m, now, why, 0)
	}
}

// failureRateBeside is the mean failure rate of the active members other than m.
func (p *Pool) failureRateBeside(m *member) float64 {
	var sum, count float64
	for _, other := range p.set.Load().members {
		if other.health != m.health && other.isActive() {
			sum, count = sum+other.failureRate, count+1
		}
	}
	return sum / max(1, count)
}

func (v *visit) watchBody(resp *http.Response) {
	if stream := layer.StreamOf(resp); stream != nil {
		stream.OnEnd(v.bodyEnded)
		return
	}
	respbody.OnEnd(resp, func(err error) {
		v.bodyEnded(resp.StatusCode != http.StatusSwitchingProtocols && v.Err() == nil && err != nil && !errors.Is(err, io.EOF))
	})
}

func (v *visit) bodyEnded(cut bool) {
	v.locked(func(now time.Time) {
		switch m := v.member; {
		case v.generation != m.generation:
		case cut:
			v.countFailure(now, cutting, &m.cuts)
		case m.reason == cutting:
			v.restore(m, now)
		default:
			m.countSuccess(v.trust)
		}
	})
	v.announce()
}

// setAside reports false if m is the last active member, which stays. A quota or a pause may be one model's,
// so it holds for the call's scope alone until a second scope meets it.
func (v *visit) setAside(m *member, now time.Time, why reason, rest time.Duration) bool {
	scope := ""
	if (why == spent || why == paused) && (m.isActive() || m.scope == v.call.scope || !now.Before(m.until)) {
		scope = v.call.scope
	}
	members := v.pool.set.Load().members
	if !slices.ContainsFunc(members, func(other *member) bool { return other.health != m.health && other.isActive() }) {
		// One that is out for another scope alone is a better last member than one that is out for all.
		i := slices.IndexFunc(members, func(other *member) bool { return other.health != m.health && !other.isAsideFor(v.call.scope) })
		if scope != "" || i < 0 {
			return false
		}
		v.restore(members[i], time.Time{})
	}
	isNews := m.reason != why
	if m.setAside(now, why, scope, rest); isNews {
		v.note(m, why, m.until.Sub(now))
	}
	v.pool.wakeLanes()
	return true
}

func (v *visit) restore(m *member, from time.Time) {
	m.restore(from)
	if m == v.member {
		v.generation = m.generation
	}
	v.note(m, restored, 0)
	v.pool.wakeLanes()
}

func (v *visit) note(m *member, why reason, rest time.Duration) {
	v.events = append(v.events, transport.Event{Kind: transport.EventMember, Layer: layerName, Key: m.name, Reason: string(why), Duration: rest})
	v.hasEvents.Store(true)
}

// announce emits what has been noted under the lock.
func (v *visit) announce() {
	if !v.hasEvents.Swap(false) {
		return
	}
	var events []transport.Event
	v.locked(func(time.Time) { events, v.events = v.events, nil })
	for _, e := range events {
		transport.Emit(v.call.req, e)
	}
}
