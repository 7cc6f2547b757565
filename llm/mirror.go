package llm

import (
	"math"
	"time"

	"github.com/steady/steady/internal/bucket"
)

const (
	// staleAfter is how long a learned limit holds with no new reading, so that a wrong one heals.
	staleAfter = 2 * time.Minute
	// longestPause bounds a wait that only a new reading could shorten.
	longestPause = 30 * time.Second

	// These are parts of the limit.
	noise      = 0.02  // less drain than this is put down to rounding
	topReserve = 0.6   // the most that is left for others
	eFold      = 0.125 // a level higher by this much allows e times the pace
)

// mirror keeps a bucket in step with a provider's, from the readings in its headers.
//
// Alone on a quota, that is enough: the level is the newest reading, plus the refill, less what was
// sent since. But replicas that each spent the level that all can see would overdraw it many times
// over. So once the level falls faster than this process explains, it also paces itself:
//
//	pace = refill × exp((reading − reserve) / (eFold × limit))
//
// Replicas see the same readings, so they choose the same pace, and the level settles where their
// paces add up to the refill. The curve makes the feedback equally strong however many they are.
type mirror struct {
	name    string // of the quota, in its headers
	staleAt time.Time

	sent  float64 // all that was ever sent
	batch mark    // before the newest calls that left together
	// The newest reading, and the send that it answered.
	remaining float64
	basis     mark

	unexplained fading
	paced       bool
	pace        bucket.Bucket // a call goes when this is out of debt, whatever its size
}

// mark is a send's place among all sends.
type mark struct {
	at   time.Time
	sent float64 // up to and with this one
}

func (m *mirror) isFresh(now time.Time) bool { return now.Before(m.staleAt) }

func (m *mirror) pause(now time.Time) time.Duration {
	if !m.paced {
		return 0
	}
	return m.pace.Wait(now, 0)
}

func (m *mirror) admit(now time.Time, cost float64) {
	if m.paced {
		m.setPaceLevel(now, m.pace.Level(now)-cost)
	}
}

func (m *mirror) setPaceLevel(now time.Time, level float64) {
	m.pace.SetLevel(now, max(level, -m.pace.Rate()*longestPause.Seconds()))
}

// read takes in what the answer to a send said, and returns the provider's bucket as it should be
// now. It reports false if the answer to a later send has already been read.
func (m *mirror) read(now time.Time, send mark, limit, remaining float64, throttled bool) (bucket.Bucket, bool) {
	fresh := m.isFresh(now)
	if fresh && send.sent < m.basis.sent {
		return bucket.Bucket{}, false
	}
	levelAt := func(later mark) float64 {
		return min(limit, m.remaining+perMinute(limit)*later.at.Sub(m.basis.at).Seconds()-(later.sent-m.basis.sent))
	}
	unexplained := m.unexplained.at(now)
	switch {
	case throttled:
		unexplained = max(unexplained, topReserve*limit)
	case fresh:
		unexplained += max(0, levelAt(send)) - remaining
	}
	m.unexplained = fading{min(max(0, unexplained), limit), now, time.Minute}
	m.remaining, m.basis, m.staleAt = remaining, send, now.Add(staleAfter)
	m.setPace(now, limit)

	b := bucket.New(perMinute(limit), limit)
	b.SetLevel(now, max(-limit, levelAt(mark{now, m.sent})))
	return b, true
}

func (m *mirror) setPace(now time.Time, limit float64) {
	above := m.remaining - min(4*m.unexplained.amount, topReserve*limit)
	level := 0.0
	if m.paced {
		level = m.pace.Level(now)
	}
	m.paced = m.unexplained.amount > noise*limit
	m.pace = bucket.New(perMinute(limit)*math.Exp(above/(eFold*limit)), max(1, above*eFold))
	m.setPaceLevel(now, level)
}
