// Package learn estimates a server's quota from its answers. It knows nothing of queues, locks or
// header syntax, and reads no clock.
//
// A [Model] lets a call go when three kinds of estimate all agree: the server's stated pause, a gauge
// for each quota that the headers state, and a pacer for refusals that they do not explain.
package learn

import (
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/quota"
)

const (
	// probeAfter is the longest that headers can keep a Model from sending anything.
	probeAfter seconds = 90
	// LongestPause is the longest that a stated pause can.
	LongestPause = 5 * time.Minute
	// memory is how long a Model that sends nothing keeps what it has learned.
	memory seconds = 600

	maxGauges = quota.MaxReadings
)

// Model is what is known of one quota, or of several that hold for the same calls. The zero value
// knows nothing, and holds nobody back. It is not safe for concurrent use.
type Model struct {
	origin   time.Time
	sends    int64 // calls that Take let go
	inFlight int
	lastSend seconds
	lastNews seconds // of any send or answer
	lastHold seconds // the last pause, which may be news of another quota and so puts off no probe
	burst    burst
	probe    int64 // the last send made against a gauge's word

	pausedUntil, statedUntil seconds

	gauges  []*gauge
	pacer   pacer
	alibi   alibi
	service service
}

// Ticket ties an answer to the moment at which its call was sent. The zero Ticket stands for a call
// that this Model did not see leave.
type Ticket struct {
	seq      int64
	sent     seconds
	refilled [maxGauges]float64
}

// advance returns now on the Model's clock, having brought the estimates up to it.
func (m *Model) advance(at time.Time) seconds {
	if m.origin.IsZero() {
		m.origin = at.Add(-time.Second) // so that no moment is zero
	}
	now := at.Sub(m.origin).Seconds()
	if m.inFlight == 0 && now > max(m.lastNews, m.lastHold)+memory {
		m.gauges, m.pacer, m.service, m.statedUntil = nil, pacer{}, service{}, 0
	}
	for _, g := range m.gauges {
		g.advance(now, m.sends)
	}
	return now
}

// Wait is the time until a call may go. queued says that the call has waited.
func (m *Model) Wait(at time.Time, queued bool) time.Duration {
	now := m.advance(at)
	if now < m.pausedUntil {
		return duration(m.pausedUntil - now)
	}
	if wait := min(m.gaugeWait(now, 0), m.lastNews+probeAfter-now); wait > 0 {
		return duration(wait)
	}
	return duration(m.pacer.wait(now, queued))
}

// Take books a send and returns 0, or returns how long to wait.
func (m *Model) Take(at time.Time, queued bool) time.Duration {
	if wait := m.Wait(at, queued); wait > 0 {
		return wait
	}
	now := m.advance(at)
	stated := m.gaugeWait(now, 0)
	m.sends++
	m.inFlight++
	if stated > 0 {
		m.probe = m.sends
	}
	m.burst.add(now, m.service.slow())
	m.lastSend, m.lastNews = now, now
	m.pacer.spend(now)
	for _, g := range m.gauges {
		g.spend(now, queued)
	}
	return 0
}

// Stamp fills in the ticket of the call that Take has just let go at the given time. Each ticket must
// come back to Observe or Abandon.
func (m *Model) Stamp(t *Ticket, at time.Time) {
	t.seq, t.sent = m.sends, at.Sub(m.origin).Seconds()
	for i, g := range m.gauges {
		t.refilled[i] = g.tank.refilled
	}
}

// Abandon ends a call that has no answer for this Model.
func (m *Model) Abandon() { m.inFlight-- }

func (m *Model) gaugeWait(now seconds, ahead float64) (wait seconds) {
	for _, g := range m.gauges {
		wait = max(wait, g.wait(now, ahead))
	}
	return wait
}

// Answer is what one response tells.
type Answer struct {
	At       time.Time
	Readings []quota.Reading
	// Passed is a call that the server took on, and Refused one that it turned away for its rate.
	// An answer may be neither.
	Passed, Refused bool
	// Pause is the wait that the server asked for.
	Pause time.Duration
}

// Explained reports whether the readings account for a refusal.
func (a *Answer) Explained() bool {
	for i := range a.Readings {
		if r := &a.Readings[i]; isUsable(r) && isSpent(r) {
			return true
		}
	}
	return false
}

// showsEmpty reports whether some quota has nothing at all left.
func (a *Answer) showsEmpty() bool {
	return slices.ContainsFunc(a.Readings, func(r quota.Reading) bool { return isUsable(&r) && r.Remaining < 1 })
}

// isUsable reports whether r gives any hint of how fast the quota comes back.
func isUsable(r *quota.Reading) bool { return r.Limit > 0 || r.Reset > 0 || !r.At.IsZero() }

// isSpent reports whether r can be the reason for a refusal. A call that costs many units is refused
// well before they are all gone.
func isSpent(r *quota.Reading) bool {
	return r.Remaining < 1 || r.Unit != quota.Requests && r.Remaining < r.Limit/4
}

// Observe learns from the answer to the call with ticket t. It reports whether that was the first of
// a burst of refusals that the headers do not explain. The pause is left to [Model.Pause].
func (m *Model) Observe(t *Ticket, a *Answer, requestsOnly bool) (newBurst bool) {
	now := m.advance(a.At)
	m.lastNews = now
	took := 0.0
	if t.seq > 0 {
		m.inFlight--
		took = now - t.sent
		if a.Passed {
			m.service.add(took)
		}
	}
	var heard slots
	for i := range a.Readings {
		if r := &a.Readings[i]; isUsable(r) && (!requestsOnly || r.Unit == quota.Requests) {
			if slot := m.read(t, a, r, &heard, now); slot >= 0 {
				heard[slot] = true
			}
		}
	}
	for slot, g := range m.gauges {
		if a.Passed && !heard[slot] && t.seq > g.born {
			g.trust.missed(t.sent, t.seq == m.probe)
		}
		if g.trust.muted {
			m.pacer.ease(mark{sends: m.sends, at: now})
		}
	}
	if !a.Refused || a.Explained() && (a.showsEmpty() || m.alibi.holds(t.seq, m.sends, now, m.gaugeWait(now, 0) > 0)) {
		return false
	}
	r := refusal{seq: t.seq, empty: mark{sends: m.sends, at: m.lastSend}, now: now, took: took, pause: min(a.Pause, LongestPause).Seconds()}
	if r.pause > 0 || t.seq == 0 {
		r.empty.at = now + r.pause
	}
	return m.pacer.refuse(r)
}

// read gives r to its gauge, and returns that gauge's slot, or -1 if there is no room for it.
func (m *Model) read(t *Ticket, a *Answer, r *quota.Reading, heard *slots, now seconds) int {
	slot := m.slotOf(r.Name, heard)
	if slot < 0 {
		if slot = m.freeSlot(); slot < 0 {
			return -1
		}
		m.gauges[slot] = &gauge{name: strings.Clone(r.Name), weighted: r.Unit != quota.Requests, born: m.sends}
		s := m.sample(t, r, slot, now)
		m.gauges[slot].begin(&s, m.gauges[slot].judge.judge(&s, r.Shape, r.Limit))
	}
	g, s := m.gauges[slot], m.sample(t, r, slot, now)
	s.refused = a.Refused
	g.latency = m.service.mean
	holding := g.spare(now) < 0
	g.observe(&s)
	g.trust.heard(now)
	switch {
	case a.Passed:
		g.trust.passed(pass{
			now: now, remaining: r.Remaining, shape: g.shape, holding: holding, probe: t.seq > 0 && t.seq == m.probe,
		})
	case a.Refused && isSpent(r):
		if s.seq > g.informed && t.seq != m.probe && !g.trust.muted {
			g.crowdedUntil = now + crowdMemory // we had counted on room, so someone else took it
		}
		g.trust.refused(now)
	}
	return slot
}

// slots marks the gauges that one answer has spoken of.
type slots [maxGauges]bool

// slotOf passes over the gauges already heard, so that quotas of one name are told apart by their order.
func (m *Model) slotOf(name string, heard *slots) int {
	for slot, g := range m.gauges {
		if g.name == name && !heard[slot] {
			return slot
		}
	}
	return -1
}

func (m *Model) freeSlot() int {
	if len(m.gauges) < maxGauges {
		m.gauges = append(m.gauges, nil)
		return len(m.gauges) - 1
	}
	for slot, g := range m.gauges {
		if g.trust.unheard >= unheardRun {
			return slot
		}
	}
	return -1
}

func (m *Model) sample(t *Ticket, r *quota.Reading, slot int, now seconds) sample {
	g := m.gauges[slot]
	if t.seq <= g.born {
		return sample{Reading: *r, sent: now - m.service.mean, arrived: now, later: float64(m.sends - g.born), refilled: g.tank.refilled}
	}
	return sample{
		Reading: *r, seq: t.seq, sent: t.sent, arrived: now,
		later: float64(m.sends - t.seq), near: m.burst.others(), refilled: t.refilled[slot],
	}
}

// Differs reports whether the answer shows a count that cannot be this Model's.
func (m *Model) Differs(t *Ticket, a *Answer) bool {
	now := m.advance(a.At)
	var heard slots
	for i := range a.Readings {
		if slot := m.slotOf(a.Readings[i].Name, &heard); slot >= 0 {
			heard[slot] = true
			if s := m.sample(t, &a.Readings[i], slot, now); m.gauges[slot].differs(&s) {
				return true
			}
		}
	}
	return false
}

// IsStray reports whether the answer is a refusal of the kind that this server gives at any rate. Its
// pause need hold back no other call.
func (m *Model) IsStray(a *Answer) bool {
	return a.Refused && !a.Explained() && m.pacer.strays.expected(a.Pause.Seconds(), m.advance(a.At))
}

// Pause holds every call back for d, or LongestPause. It reports whether that is news: no pause was
// in force, or this one is longer by a second.
func (m *Model) Pause(at time.Time, d time.Duration, refused bool) bool {
	now := m.advance(at)
	until := now + min(d, LongestPause).Seconds()
	news := now >= m.pausedUntil || until > m.pausedUntil+1
	m.pausedUntil, m.statedUntil, m.lastHold = max(m.pausedUntil, until), max(m.statedUntil, now+d.Seconds()), now
	if !refused {
		m.pacer.ease(mark{sends: m.sends, at: until})
	}
	return news
}
