package learn

// failures is what is known of calls that fail with no word of the count. Most never reach the limiter, so each is
// taken out of the log. If the next reading falls short, they seem to count, and none is taken out for a while, which
// is longer each time.
type failures struct {
	voidedAt   seconds // the newest send when one last was
	countUntil seconds
	periods    float64 // that the last such while lasted
	spareTurn  bool    // one has left its place in the spacing to the next call
}

// observe reports whether a reading that falls short is put down to them. last is when the newest reading's
// call was sent.
func (f *failures) observe(now, last, horizon seconds, fallsShort bool) bool {
	const growth, mostPeriods = 4, 64
	if !fallsShort || f.voidedAt < last {
		return false
	}
	if now > f.countUntil {
		f.periods = min(max(1, growth*f.periods), mostPeriods)
		f.countUntil = now + f.periods*horizon
	}
	return true
}

// Failed records a call that ended with no word of this count. One that its caller abandoned is taken to count.
func (e *Estimator) Failed(m Mark, abandoned bool) {
	s := &e.reset
	settled := m.at < e.newest.at-jitter || s.fresh || s.checking && m.at < s.gainedAt // by a reading or a reset
	// The one call that tries a reset is always replaced, or nothing would be learned until the next.
	counts := (abandoned || m.at < e.failures.countUntil) && !s.awaits(e.log.total-m.cost)
	if !settled && !counts && e.log.void(m) {
		e.turnover.void(m)
		e.failures.voidedAt, e.failures.spareTurn = e.log.last, true
	}
}
