package learn

import "math"

const (
	// sparse is the share of refusals that is left to retries.
	sparse = 0.15
	// denseBy is how many refusals beyond that share make a run dense: four in a row.
	denseBy = 3.5
	// sunk is the share of its peak to which an estimate may fall before the refusals are doubted.
	sunk = 0.75
	// burst is the fewest calls by which chance can be told from a spent allowance, which may have regained two.
	burst = 5
	// benefitOfDoubt is how many rounds a finding holds for.
	benefitOfDoubt = 3
)

// run is a CUSUM test for refusals that are too dense to leave to retries: score = Σ (refused − tolerated).
type run struct {
	from, to mark
	score    float64
}

// add reports whether the run is dense. The refusals of calls that were sent together come in any order.
func (r *run) add(m mark, tolerated float64) bool {
	r.score -= tolerated * float64(max(0, m.sent-r.to.sent, r.from.sent-m.sent))
	if r.score <= 0 && m.sent > r.to.sent {
		*r = run{from: m}
	}
	r.from.sent, r.from.at = min(r.from.sent, m.sent), min(r.from.at, m.at)
	r.to, r.score = r.to.merge(m), min(r.score+1, denseBy+1)
	return r.score > denseBy
}

// trial is the calls after from, up to and with to, which put a hypothesis to the test.
type trial struct{ from, to, refused int64 }

// chance tells a limit's refusals from those that a server gives at any rate, for which slowing down does
// nothing. Each refusal is believed until they drag the rate down. The next is then followed by a small burst,
// which a spent allowance refuses and chance does not.
type chance struct {
	rounds  int
	peak    float64 // the highest estimate since a burst was refused
	stood   float64 // the falls that a burst has borne out. After each, it takes a deeper one to be doubted
	crowded float64 // how closely the last rounds have followed one another, in rounds for each call
	share   float64 // of the calls in bursts that were put down to chance
	doubts  int     // how many more bursts must be refused before a single refusal is believed again

	trial
	deadline seconds // by which the burst must have left
	whole    bool    // it has
	restart  bool    // a long burst has just passed, so the estimate may be far too low
	ignored  bool    // a refusal of this cycle was put down to chance
}

// tolerated is the share of refusals that does not make a run dense. It lies well above that of chance.
func (c *chance) tolerated() float64 { return max(sparse, math.Sqrt(c.share)) }

// doubted reports whether a single refusal proves nothing. The first few are believed, as they may state a pause.
func (c *chance) doubted(estimate float64) bool {
	return c.doubts > 0 || c.to > 0 || c.rounds >= benefitOfDoubt && estimate < math.Pow(sunk, 1+c.stood)*c.peak
}

// bursting reports whether the call after sent may go out of turn.
func (c *chance) bursting(sent int64, now seconds) bool { return sent < c.to && now <= c.deadline }

// try reports whether the doubted refusal of call seq shows a limit after all. If not, it may begin a burst.
func (c *chance) try(seq, sent int64, now seconds, dense bool, p *pacer) (limit bool) {
	switch calls := c.to - c.from; {
	case seq <= c.from:
		return false
	case calls > 0 && !c.whole && dense: // too few calls are waiting to make a burst
		return true
	case seq <= c.to:
		c.refused++
		return calls-c.refused <= max(2, calls/5)
	case c.whole:
		c.doubts, c.stood = benefitOfDoubt, 0
		c.restart = calls >= 2*burst
		c.share += (float64(c.refused)/float64(calls) - c.share) / 2
	}
	// Where chance may be refusing more than a sparse share, a burst must be longer to stand out.
	calls := int64(burst * min(max(1, 3*max(c.share, c.crowded)/sparse-2), 4))
	if c.trial, c.whole = (trial{}), false; c.doubts > 0 && !dense && p.climbed < p.cycle {
		c.ignored = true // a limit's refusal is not due yet
	} else {
		c.trial, c.deadline = trial{from: sent, to: sent + calls}, now+2/p.rate()
	}
	return false
}

// believe records a round of refusals.
func (c *chance) believe(p *pacer) {
	crowded := c.crowded + (1/(p.round.calls+1)-c.crowded)/benefitOfDoubt
	switch c.rounds++; {
	case c.to == 0:
	case c.doubts == 0 && c.peak < never:
		*c = chance{rounds: c.rounds, stood: c.stood + 1}
	case c.ignored && p.round.progress == 1: // ignoring it did no harm
		*c = chance{rounds: c.rounds, doubts: benefitOfDoubt, share: c.share}
	case c.doubts > 1:
		*c = chance{rounds: c.rounds, doubts: c.doubts - 1, share: c.share}
	default:
		*c = chance{rounds: c.rounds}
	}
	c.peak, c.crowded = max(c.peak, p.estimate), crowded
}
