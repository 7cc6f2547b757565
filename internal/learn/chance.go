package learn

import "math"

const (
	// sparse is the share of refusals that is left to retries.
	sparse = 0.15
	// denseBy is how many refusals beyond that share make a run dense: four in a row.
	denseBy = 3.5
	// sunk is the share of its peak to which an estimate may fall before the refusals are tested.
	sunk = 0.75
	// burst is the fewest calls by which chance can be told from a spent allowance, which may have regained two.
	burst = 5
	// roundsToOverturn is how many rounds it takes to change a finding.
	roundsToOverturn = 3
)

// run is a CUSUM test for refusals that are too dense to leave to retries: score = Σ (refused − sparse).
type run struct {
	from, to mark
	score    float64
	passed   float64 // calls of the run that are known to have
}

// add reports whether the run is dense. The refusals of calls that were sent together come in any order.
func (r *run) add(m mark) bool {
	r.score -= sparse * float64(max(0, m.sent-r.to.sent, r.from.sent-m.sent))
	if r.score <= 0 && m.sent > r.to.sent {
		*r = run{from: m}
	}
	r.from.sent, r.from.at = min(r.from.sent, m.sent), min(r.from.at, m.at)
	r.to, r.score = r.to.merge(m), min(r.score+1, denseBy+1)
	return r.score > denseBy
}

// trial is the calls after from, up to and with to, which put a hypothesis to the test.
type trial struct {
	from, to int64
	count    int64   // of the answers that speak against it
	at       seconds // when it began
}

func (t *trial) has(seq int64) bool { return t.from < seq && seq <= t.to }

// chance tells a limit's refusals from the few that a server gives at any rate, for which slowing down does
// nothing. Each refusal is believed until they drag the rate down. The next is then followed by a small burst,
// which a spent allowance refuses and chance does not.
type chance struct {
	rounds   int
	peak     float64 // the highest estimate since a burst was refused
	stood    float64 // the falls that a burst has borne out. After each, it takes a deeper one to be tested
	testsDue int     // how many more bursts must be refused before a single refusal is believed again

	trial
	whole   bool // the burst left within two gaps
	ignored bool // a refusal of this cycle was put down to chance
}

// needsTest reports whether a single refusal proves nothing. The first few are believed, as they may state a pause.
func (c *chance) needsTest(estimate float64) bool {
	return c.testsDue > 0 || c.to > 0 || c.rounds >= roundsToOverturn && estimate < math.Pow(sunk, 1+c.stood)*c.peak
}

// bursting reports whether the call after sent may go out of turn.
func (c *chance) bursting(sent int64, now seconds, p *pacer) bool {
	return sent < c.to && now <= c.at+2/p.rate()
}

// try reports whether the unproven refusal of call seq shows a limit after all. If not, it may begin a burst.
func (c *chance) try(seq, sent int64, now seconds, dense bool, p *pacer) (limit bool) {
	switch {
	case seq <= c.from:
		return false
	case c.to > 0 && !c.whole && dense: // too few calls are waiting to make a burst
		return true
	case c.has(seq):
		c.count++
		return c.count > burst/2
	case c.whole:
		c.testsDue, c.stood = roundsToOverturn, 0
	}
	if c.trial, c.whole = (trial{}), false; c.testsDue > 0 && !dense && p.climbed < p.cycle {
		c.ignored = true // a limit's refusal is not due yet
	} else {
		c.trial = trial{from: sent, to: sent + burst, at: now}
	}
	return false
}

// believe records a round of refusals.
func (c *chance) believe(p *pacer) {
	switch c.rounds++; {
	case c.to == 0:
	case c.testsDue == 0 && c.peak < never:
		*c = chance{rounds: c.rounds, stood: c.stood + 1}
	case c.ignored && p.round.progress == 1, c.testsDue > 0 && !c.whole: // nothing speaks against chance
		*c = chance{rounds: c.rounds, testsDue: roundsToOverturn}
	default:
		*c = chance{rounds: c.rounds, testsDue: max(0, c.testsDue-1)}
	}
	c.peak = max(c.peak, p.estimate)
}
