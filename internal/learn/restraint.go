package learn

const (
	// respite is how long a limit that proved needless stays away. A trial can err, so it is short at first. It
	// grows fourfold with each finding that follows within recent, up to half of memory.
	respite, recent seconds = 2, 30
	// freeCalls is enough for a burst to pass even if chance refuses three calls in four.
	freeCalls = 5 * burst
)

// restraint tests whether holding back does any good at all. If not, the limit goes. There are two tests:
//
//   - Answers that may be faults must stop at half of the rate that was admitted among them.
//   - If passes and refusals keep alternating however slow the pace, a few calls go unpaced. A limit does not
//     then admit many more than the pace would have sent.
type restraint struct {
	slower, free      trial
	rate              float64 // the pace as the free trial began
	crowding          float64 // a moving average of how much sooner than seldom a refusal follows the last
	alternations, due int     // so far, and before the next free trial
}

// beginSlower returns the rate and the calls of the trial: so many that a fault would spoil eight. With none
// admitted the rate is zero. That is an outage, which is the breaker's business.
func (r *restraint) beginSlower(sent int64, run *run) (rate, calls float64) {
	from, to := run.from, run.to
	admitted := to.admittedSince(from)
	if min(admitted, run.passed) < burst || to.at-from.at < enough*jitter {
		return 0, 0
	}
	calls = 8 / max(1-admitted/float64(to.sent-from.sent), sparse)
	if rate = admitted / (to.at - from.at) / 2; calls/rate > recent/2 {
		return 0, 0 // so slow a client would lose more by the trial than a limit costs it
	}
	r.slower = trial{from: sent, to: sent + int64(calls)}
	return rate, calls
}

// refuse records a refusal in the slower trial, and reports whether the limit is needless.
func (r *restraint) refuse() bool {
	r.slower.count++
	return r.slower.count > 2
}

// alternate records a refusal that came gap calls after the one before, and may begin a free trial: sooner if
// a burst has shown chance, and ever later if the limit keeps standing them.
func (r *restraint) alternate(gap, sent int64, now seconds, pace float64, chance bool) {
	const often, seldom = 1 / sparse, 3 / sparse
	r.crowding += (max(0, seldom-float64(gap)) - r.crowding) / burst
	if gap <= 1 {
		return
	}
	r.alternations++
	if seldom-r.crowding < often && (chance || r.alternations >= roundsToOverturn) && r.alternations > r.due && sent >= r.free.to {
		r.free, r.rate, r.due = trial{from: sent, to: sent + freeCalls, at: now}, pace, enough*r.alternations
	}
}

// pass records a call that was admitted, and reports whether the limit is needless.
func (r *restraint) pass(k *Ticket) bool {
	if !r.free.has(k.sent) {
		return false
	}
	r.free.count++
	return float64(r.free.count) >= burst+r.rate*(k.at-r.free.at)/sunk
}
