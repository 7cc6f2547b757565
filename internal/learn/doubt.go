package learn

import "math"

// doubt tests a count that holds calls back and never moves, or that is no longer mentioned. Once enough calls
// have passed in a row, each further one doubles an overdraft. A true count soon moves or refuses, which ends it.
type doubt struct {
	count   float64
	moved   bool // the count has ever changed, or refused a call
	strikes int
}

// patience is how many calls must pass. A count that is alive can stand still for long at a steady pace.
func (d *doubt) patience() int {
	if d.moved {
		return 64
	}
	return 2
}

// overdraft is how many calls may go beyond the level.
func (d *doubt) overdraft() float64 {
	if over := d.strikes - d.patience(); over > 0 {
		return math.Ldexp(1, min(over, 40))
	}
	return 0
}

func (d *doubt) observe(m Mark, count float64, outcome Outcome, first, low, empty bool) {
	switch {
	case first:
		d.count = count
	case outcome == Refused || count != d.count:
		*d = doubt{count: count, moved: true}
	case outcome == Passed && (empty || !d.moved && (low || m.held) || m.probe || d.overdraft() > 0):
		d.missed(m)
	}
}

func (d *doubt) missed(m Mark) {
	if d.strikes++; m.probe {
		d.strikes = max(d.strikes, d.patience()+1)
	}
}
