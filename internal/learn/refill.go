package learn

// refill is the rate at which a count comes back between resets. For a bucket the headers state it. For any
// quota it is also measured, as a windowed minimum of the supply's slope. A bucket or a sliding window has a
// slope at all times. A fixed window stands still between its resets, so its minimum is zero.
type refill struct {
	stated, inferred float64
	// likely is the inferred rate with no allowance for the age of a count. It is reported, and never spent.
	likely float64

	// An earlier reading, whose reset has yet to come.
	used              float64
	left, dueAt, took seconds

	// The slice that is being measured.
	since  seconds
	supply float64

	// The least slope in this epoch and the last. An epoch is two horizons.
	least, leastBefore float64
	epochEnds          seconds
}

// trusted is the share of a measured slope that is spent before a reading has confirmed it.
const trusted = 0.9

// known is the rate of a quota that is known to be a bucket, or zero.
func (f *refill) known() float64 { return max(f.stated, f.inferred) }

func (f *refill) rate() float64 { return max(f.known(), trusted*min(f.least, f.leastBefore)) }

// infer finds a bucket behind a window's headers. Its reset is the time until it is full, and so grows as it is
// spent, which a window's never does. The count can be older than the reset, by as long as the call took.
func (f *refill) infer(now seconds, used float64, left, grain, took seconds) {
	// A server may count the reset from a call's arrival or from its answer, so it must be still to come by both.
	pending := now+max(0, f.took-took) < f.dueAt
	switch {
	case f.inferred > 0 || pending && used > f.used && left > f.left+2*grain:
		f.inferred = max(f.inferred, (used-1)/(left+grain+took))
		f.likely = max(f.likely, (used-1)/(left+grain))
	case !pending || used < f.used:
		f.used, f.left, f.dueAt, f.took = used, left, now+left-grain, took
	}
}

func (f *refill) restart(at seconds, supply float64) { f.since, f.supply = at, supply }

// observe ends the slice once it is long enough for a few units to have come back. A quota that is full gains
// nothing, so it tells nothing. The next slice then starts from the most that the supply can have been, or the order
// in which a burst arrived would pass for a slope.
func (f *refill) observe(at seconds, supply, most float64, full bool, top, unit float64, horizon seconds) {
	const few = 4
	gain, took := supply-f.supply, at-f.since
	switch {
	case full || f.since == 0:
		f.restart(at, most)
	case took >= max(horizon/10, 4*jitter) && (gain >= few*unit || took*top >= few*unit*horizon):
		slope := max(0, gain/took)
		switch {
		case f.epochEnds == 0:
			f.least, f.leastBefore, f.epochEnds = slope, slope, at+2*horizon
		case at > f.epochEnds:
			f.least, f.leastBefore, f.epochEnds = slope, f.least, at+2*horizon
		}
		f.least = min(f.least, slope)
		f.restart(at, supply)
	}
}

// disprove records a refusal, which shows that less came back than was counted on.
func (f *refill) disprove(now seconds) {
	f.least, f.inferred, f.likely, f.epochEnds = 0, 0, 0, max(f.epochEnds, now)
}
