package learn

import "math"

// staleness tests a count that holds calls back and never moves, or that is no longer mentioned. Once enough calls
// have passed in a row, each further one doubles an overdraft. A true count soon moves or refuses, which ends it.
type staleness struct {
	count   float64
	moved   bool // the count has ever changed, or refused a call
	strikes int
}

// patience is how many calls must pass. A count that is alive can stand still for long at a steady pace.
func (s *staleness) patience() int {
	if s.moved {
		return 64
	}
	return 2
}

// overdraft is how many calls may go beyond the level.
func (s *staleness) overdraft() float64 {
	if over := s.strikes - s.patience(); over > 0 {
		return math.Ldexp(1, min(over, 40))
	}
	return 0
}

func (s *staleness) observe(m Mark, count float64, outcome Outcome, first, low, empty bool) {
	switch {
	case first:
		s.count = count
	case outcome == Refused || count != s.count:
		*s = staleness{count: count, moved: true}
	case outcome == Passed && (empty || !s.moved && (low || m.held) || m.probe || s.overdraft() > 0):
		s.missed(m.probe)
	}
}

// missed records such a call. One that was sent to test the count starts the overdraft at once.
func (s *staleness) missed(tested bool) {
	if s.strikes++; tested {
		s.strikes = max(s.strikes, s.patience()+1)
	}
}
