package learn

import (
	"math"
	"time"

	"github.com/steady/steady/internal/quota"
)

// seconds is a length of time, or a moment counted from a Model's first use.
type seconds = float64

// duration rounds up, so that whoever sleeps for it finds the wait over.
func duration(s seconds) time.Duration {
	return quota.Duration(math.Ceil(max(0, s)*1e6), time.Microsecond)
}

// sample is a reading, and how the call that fetched it stood among this client's others. A reading
// describes the moment at which the server admitted its call, so it is stale when it arrives.
type sample struct {
	quota.Reading
	seq           int64 // the call's place in the order of sending; 0 if it left before counting began
	sent, arrived seconds
	later         float64 // calls sent since
	near          float64 // calls sent so close together that the server may have seen them in any order
	refused       bool
	refilled      float64 // the tank's odometer when it was sent
}

// roseFrom reports whether the count has risen by more than the order of arrival can explain.
func (s *sample) roseFrom(earlier, size float64) bool { return s.Remaining > earlier+s.near+size/2 }

// untilReset bounds the time from the call's admission to the reset.
func (s *sample) untilReset() (least, most seconds) {
	reset, grain := s.Reset.Seconds(), s.Grain.Seconds()
	if s.At.IsZero() {
		return reset - grain, reset + grain
	}
	// An instant is measured against the Date, which is in whole seconds and is set after the work.
	return reset - 1, reset + grain + s.arrived - s.sent
}
