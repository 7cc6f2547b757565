package learn

// tank estimates how many units the server has left now. It keeps two counts and believes the lower,
// because each is too high in a case where the other is right.
type tank struct {
	size float64
	// told is the newest reading with the later sends replayed over it. It sees what strangers
	// spend, but is fooled when the server takes a burst of calls out of order.
	told float64
	// counted goes by this client's own sends, in whatever order they arrive.
	counted float64
	// refilled is an odometer of what has flowed into told. Overflow does not count.
	refilled float64
}

func (t *tank) level() float64 { return min(t.told, t.counted) }

func (t *tank) refill(units float64) {
	fits := min(units, max(0, t.size-t.told))
	t.told += fits
	t.refilled += fits
	t.counted = min(t.size, t.counted+units)
}

func (t *tank) set(level float64) { t.told, t.counted = level, level }

// spend takes one send's charge. The part above one unit is other people's, or a guess.
func (t *tank) spend(charge float64) {
	t.told -= charge
	t.counted--
}

// limitTo applies a reading of any age: no more can be left than it showed, and what came in since.
func (t *tank) limitTo(s *sample) {
	t.counted = min(t.counted, s.Remaining+t.refilled-s.refilled)
}

// anchor applies the newest reading.
func (t *tank) anchor(s *sample, charge float64) {
	unseen := charge - 1 // the strangers' part of this call's charge was spent after the reading
	t.told = min(t.size, s.Remaining+t.refilled-s.refilled-charge*s.later-unseen)
	t.counted = max(t.counted, t.told-s.near)
}
