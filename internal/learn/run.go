package learn

import "math"

const (
	// stray is the least share of refusals that a run allows for.
	stray = 0.02
	// denseBy is the evidence, in bits, that makes a run dense: four refusals in a row, where they are otherwise stray.
	denseBy = 15
)

// run is a CUSUM test for refusals that are too dense to be chance. If chance refuses a share p of calls, and a
// limit would make that q, the log-likelihood ratio is
//
//	score = refusals × log₂(q / p) − passes × log₂((1−p) / (1−q))
//
// A limit that is not yet known is taken to refuse half of the rest. One that is being probed refuses fewer:
// a few times what chance does.
type run struct {
	from, to int64 // the first and last call that were refused
	score    float64
	passed   int // calls of the run that are known to have
}

// add reports whether the run is dense. The refusals of calls that were sent together come in any order.
func (r *run) add(call int64, chance float64) bool {
	p := max(chance, stray)
	q := (1 + p) / 2
	if chance > 0 {
		const probed = 8
		q = min(q, probed*p)
	}
	refusal, pass := math.Log2(q/p), math.Log2((1-p)/(1-q))
	if call > r.to {
		if r.score -= pass * float64(call-r.to-1); r.score <= 0 {
			*r = run{from: call}
		}
	} else if call > r.from {
		r.score += pass // it was taken for one
	}
	r.from, r.to, r.score = min(r.from, call), max(r.to, call), min(r.score+refusal, denseBy)
	return r.score == denseBy
}
