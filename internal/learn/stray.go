package learn

const (
	// A run of refusals lasts while they are more than this share of the calls sent.
	denseShare = 0.15
	// A run is dense once it is this many refusals above that share.
	denseBy = 3.5
	// A server is cleared by this many sparse runs in a row at full speed. It then takes twice the
	// evidence to show a quota, because at thousands of calls a second chance has many tries.
	cleared = 6

	// An estimate is put on trial after this many sparse runs in a row, if no dense run has borne it
	// out, or if it has sunk to this share of its peak.
	suspect, sunk = 3, 1.0 / 3
	// Two such falls within relapse show a server that has both a quota and strays. Only dense runs
	// count against it for the next lenience.
	relapse, lenience seconds = 30, 300

	// longestStray is the longest pause that can be taken for a stray's.
	longestStray seconds = 5
)

// strays tells a spent quota from a server that refuses a few calls at any rate. Slowing down does
// nothing for the second, so a client that did so at each refusal would come to a halt. The trial is
// to speed up: a quota then refuses densely, and chance does not.
type strays struct {
	from    int64   // the call that began the run
	refused float64 // in the run
	sparse  int     // runs in a row that were never dense
	peak    float64 // the highest estimate since a dense run; 0 if there has been none

	onTrial                    bool
	relapseUntil, lenientUntil seconds
}

// add records the refusal of call seq, when sends calls have been sent. It reports whether that begins
// a run, and whether the run is dense.
func (s *strays) add(seq, sends int64) (begins, dense bool) {
	// Only calls that left before seq can have ended the run: the later ones have yet to answer.
	if begins = s.refused <= denseShare*float64(seq-s.from); begins {
		s.from, s.refused = seq, 0
		s.sparse++
	}
	if seq >= s.from {
		s.refused++
	}
	bar := denseBy
	if s.isCleared() {
		bar *= 2
	}
	if dense = s.refused-denseShare*float64(sends-s.from) >= bar; dense {
		s.sparse, s.onTrial = 0, false
		s.from, s.refused = sends, denseBy // or a great burst would vouch for refusals long after it
	}
	return begins, dense
}

func (s *strays) isCleared() bool { return s.sparse > cleared && (s.onTrial || s.peak == 0) }

// accuse reports whether a new estimate should be put on trial, and if so begins that.
func (s *strays) accuse(estimate float64, now seconds) bool {
	if s.sparse == 0 || s.peak > 0 && estimate > s.peak {
		s.peak = estimate
	}
	if s.sparse < suspect || s.peak > 0 && estimate > sunk*s.peak {
		return false
	}
	if now < s.relapseUntil {
		s.lenientUntil = now + lenience
	}
	if s.peak > 0 {
		s.relapseUntil = now + relapse
	}
	s.sparse, s.onTrial = 1, true
	return true
}

// expected reports whether a refusal that asks for pause should pass for a stray, unless its run is dense.
func (s *strays) expected(pause, now seconds) bool {
	return pause <= longestStray && (s.onTrial || s.isCleared() || now < s.lenientUntil)
}
