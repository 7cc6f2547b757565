package learn

import "github.com/steady/steady/internal/quota"

const (
	// emptyRun is how many calls in a row must pass on a quota that says it is empty, to show it wrong.
	emptyRun = 3
	// stuckRun is how many must pass on a window whose count does not move.
	stuckRun = 8
	// unheardRun is how many must pass without a word of a quota, for it to be forgotten.
	unheardRun = 32
	// A refusal vouches for a quota for this long.
	vouchFor seconds = 600
)

// trust mutes a quota whose headers the server does not live up to, until a refusal bears them out.
type trust struct {
	muted        bool
	remaining    float64
	same         int  // successes in a row that showed it
	moved        bool // the count has ever changed
	unheard      int
	heardAt      seconds
	vouchedUntil seconds
}

// pass is a success that came with a count.
type pass struct {
	now       seconds
	remaining float64
	shape     quota.Shape
	holding   bool // the gauge would have made a call wait
	probe     bool // the call was sent against its word
}

func (t *trust) heard(now seconds) { t.unheard, t.heardAt = 0, now }

func (t *trust) passed(p pass) {
	if p.remaining != t.remaining {
		t.moved = t.moved || t.same > 0
		t.remaining, t.same, t.muted = p.remaining, 0, false
	}
	t.same++
	if p.remaining < 1 {
		t.muted = t.muted || p.probe || t.same >= emptyRun && p.now >= t.vouchedUntil
		return
	}
	// A bucket's count also stands still at a steady pace, or at a slow one. But it cannot have run low
	// without ever moving.
	frozen := !t.moved && t.same >= emptyRun && (p.holding || t.muted)
	t.muted = frozen || p.shape == quota.Window && t.same >= stuckRun
}

// refused records a refusal that the quota accounts for.
func (t *trust) refused(now seconds) {
	*t = trust{moved: true, heardAt: now, vouchedUntil: now + vouchFor}
}

// missed records a success without a word of the quota.
func (t *trust) missed(sent seconds, probe bool) {
	t.unheard++
	t.muted = t.muted || probe || t.unheard >= unheardRun || sent >= t.heardAt+probeAfter
}

const (
	// alibiRun is how many rounds of refusals, each within alibiGap of the last, discredit a low count.
	alibiRun         = 4
	alibiGap seconds = 10
)

// alibi doubts a count of tokens that is low, but not empty, as the reason for refusals. A day's tokens
// are low for hours, and would hide any other limit for all that time.
type alibi struct {
	rounds int
	sends  int64 // made before the last round was heard of
	at     seconds
}

// holds records the refusal of call seq, and reports whether the count can still answer for it.
// holding says that a gauge now makes calls wait, which may be remedy enough.
func (a *alibi) holds(seq, sends int64, now seconds, holding bool) bool {
	if now > a.at+pacerMemory || a.rounds < alibiRun && (holding || now > a.at+alibiGap) {
		a.rounds = 0
	}
	if seq > a.sends {
		a.rounds++
		a.sends, a.at = sends, now
	}
	return a.rounds < alibiRun
}
