package breaker

import "time"

const (
	// A streak opens a circuit only when it has this many failed attempts, of this many calls.
	leastAttempts = 20
	leastCalls    = 10
	// mostAttempts always suffice. It is where a server with about 3% successes counts as down.
	mostAttempts = 512
	// surprise is how many times longer than usual a streak must be. The lengths of streaks that come by
	// chance are geometric, so about one in e^surprise is that long.
	surprise = 16
	// usualOver is about how many streaks the usual length is averaged over.
	usualOver = 8
	// longestAnswer is how long attempts that are still running can keep a circuit closed.
	longestAnswer = 30 * time.Second
)

// streak is one group's failures since its last success. The default rule opens a circuit on a streak
// that chance cannot explain. A server that fails 80% of its requests at any load often fails twenty in a
// row, and to stop calling it would only lose the other 20%.
//
// Attempts are numbered in the order in which they were sent. That order decides, because errors often
// come faster than answers.
type streak struct {
	attempts, calls int
	first           int64 // the number of the attempt that began it
	began, latest   time.Time
	slowest         time.Duration // of the failures that were timed, or zero
	slow, quick     int           // how many of those took slowFailure or more, and how many less
	slowestQuick    time.Duration
	cut             bool // one of them was a stream that had begun well
	expired         int  // how many of them only ran out of their own deadlines

	succeeded int64   // the highest number of a success
	unseen    int64   // the highest number of a success from before the group was counted, which may have been its own
	usual     float64 // the moving average of the failures between one success and the next
	overtaken int     // failures since the last success that were sent before it, as those that hang usually are

	// The sample is the first attempts that were sent after the streak began.
	sampleFrom, sampleTo int64
	sampled, running     int
}

// enough is how many failed attempts open the circuit.
func (s *streak) enough() int {
	return min(max(leastAttempts, int(surprise*(s.usual+0.5))), mostAttempts)
}

// sent notes an attempt that leaves, and ended one that has ended in any way.
func (s *streak) sent(number int64) {
	if s.attempts == 0 || s.sampled >= s.enough() {
		return
	}
	if s.sampled == 0 {
		s.sampleFrom = number
	}
	s.sampleTo = number
	s.sampled++
	s.running++
}

func (s *streak) ended(number int64) {
	if s.running > 0 && s.sampleFrom <= number && number <= s.sampleTo {
		s.running--
	}
}

// succeed reports whether the success ends the streak. One that was sent before the streak began does not.
func (s *streak) succeed(number int64) bool {
	s.succeeded = max(s.succeeded, number)
	if s.attempts > 0 && number < s.first {
		return false
	}
	length := float64(min(s.attempts+s.overtaken, s.enough()))
	*s = streak{succeeded: s.succeeded, unseen: s.unseen, latest: s.latest, usual: s.usual + (length-s.usual)/usualOver}
	return true
}

// fail reports whether the failure adds to the streak. One that was sent before a success does not.
func (s *streak) fail(now time.Time, o *observation) bool {
	if o.number < s.succeeded {
		s.overtaken++
		return false
	}
	if s.attempts == 0 {
		s.first, s.began = o.number, now
	}
	s.attempts++
	if o.expired {
		s.expired++
	}
	if !o.repeat {
		s.calls++
	}
	if o.took >= slowFailure {
		s.slow++
	} else if o.took > 0 {
		s.quick++
		s.slowestQuick = max(s.slowestQuick, o.took)
	}
	s.latest, s.slowest, s.cut = now, max(s.slowest, o.took), s.cut || o.cut
	return true
}

// saysNothingOf reports whether a call with this much time may outlast the streak. If every failure was a short
// deadline, the server may only be slow.
func (s *streak) saysNothingOf(timeLeft time.Duration) bool {
	return s.expired == s.attempts && s.slowest > 0 && timeLeft/outlastFactor > s.slowest
}

// isSlow reports whether a probe that is slow to answer is likely to be one more failure.
func (s *streak) isSlow() bool { return s.slow > s.quick }

// isOutage reports whether the streak opens the circuit, now that the attempt with this number has
// failed. While an earlier attempt of the sample is still running, it may be a slow success. Timeouts come late, so
// a streak from before the group was counted may have been ended unseen, and it waits for a whole sample.
func (s *streak) isOutage(number int64) bool {
	undecided := s.running > 0 && number > s.sampleFrom && s.latest.Sub(s.began) < longestAnswer
	undecided = undecided || s.first < s.unseen && s.sampled < s.enough()
	return s.attempts >= s.enough() && s.calls >= leastCalls && !undecided
}
