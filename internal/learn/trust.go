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
	muted         bool
	same, unheard int
	remaining     float64
	vouchedUntil  seconds
}

// passed records a success. probe says that the call was sent against the quota's word.
func (t *trust) passed(now seconds, remaining float64, shape quota.Shape, probe bool) {
	if remaining != t.remaining {
		t.remaining, t.same, t.muted = remaining, 0, false
	}
	t.same++
	t.unheard = 0
	if remaining >= 1 {
		t.muted = shape == quota.Window && t.same >= stuckRun
	} else {
		t.muted = t.muted || probe || t.same >= emptyRun && now >= t.vouchedUntil
	}
}

// refused records a refusal that the quota accounts for.
func (t *trust) refused(now seconds) { *t = trust{vouchedUntil: now + vouchFor} }

// missed records a success without a word of the quota.
func (t *trust) missed(probe bool) {
	t.unheard++
	t.muted = t.muted || probe || t.unheard >= unheardRun
}
