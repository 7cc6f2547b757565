package queue

import (
	"context"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// fetchGrace is how long past its longest wait a caller stays to learn whether there is a wait at all.
const fetchGrace = time.Second

// stay is one call's time in a queue. Its methods are entered and left with the lock held.
type stay struct {
	*Queue
	source       Source
	ctx          context.Context
	gate         layer.Gate
	cost         float64
	rank         int
	arrived, now time.Time
	allowance    time.Duration

	prev, next *stay
	level      *level        // nil unless it is in the line
	wake       chan struct{} // holds one signal, so that waking never blocks
	timer      *time.Timer
	dismissed  error // why another call took it out of the line
	slept      bool
	inGrace    bool
}

// waitAndUnlock returns no error once the call has been given its cost.
func (s *stay) waitAndUnlock() (stillQueued int, err error) {
	defer s.Unlock()
	err = s.wait()
	return s.line.length, err
}

func (s *stay) wait() error {
	if layer.StandingOf(s.ctx) != layer.Spare {
		s.allowance = layer.MayWait(s.ctx, s.Limits.MaxWait)
	}
	// A call that outranks every waiter is the head, and may be served on the spot.
	if head := s.line.head(); head != nil && s.rank > head.rank && s.source.Take(s.now, s.cost, false) == 0 {
		return nil
	}
	patience, err := s.patience(s.line.costAhead(s.rank))
	if err != nil {
		return err
	}
	if patience == 0 {
		return s.refusal(ErrLimited)
	}
	if !s.findRoom() {
		return s.refusal(ErrQueueFull)
	}
	s.line.add(s)
	defer s.leave()
	return s.awaitTurn()
}

// findRoom makes sure that work of low priority cannot fill the queue against the rest. A probe is
// let past the bound: there are few, and the breaker stays shut until one is sent.
func (s *stay) findRoom() bool {
	if s.line.length < s.Limits.Capacity() || s.rank == probeRank {
		return true
	}
	last := s.line.tail()
	if priorityOf(last.rank) >= priorityOf(s.rank) {
		return false
	}
	last.now = s.now
	last.dismiss(last.refusal(ErrQueueFull))
	return true
}

func (s *stay) awaitTurn() error {
	for s.dismissed == nil {
		// Only a newcomer knows what is ahead of it; later, zero keeps the forecast a lower bound.
		patience, err := s.patience(0)
		if err != nil {
			return err
		}
		turn := UntilWoken
		if s.line.head() == s {
			turn = s.source.Take(s.now, s.cost, true)
		}
		switch {
		case turn == 0:
			return nil
		case patience == 0:
			return s.refusal(ErrLimited)
		case turn != MustFetch:
			s.sleep(min(patience, turn))
		case s.fetching: // by a head that this call has overtaken
			s.sleep(patience)
		default:
			if err := s.fetch(patience); err != nil {
				return err
			}
		}
	}
	return s.dismissed
}

func (s *stay) sleep(d time.Duration) {
	if s.timer == nil {
		s.timer, s.wake, s.slept = time.NewTimer(d), make(chan struct{}, 1), true
	} else {
		s.timer.Reset(d)
	}
	var fetched chan struct{}
	if s.inGrace {
		if s.fetched == nil {
			s.fetched = make(chan struct{})
		}
		fetched = s.fetched
	}
	s.Unlock()
	select {
	case <-s.wake:
	case <-fetched:
	case <-s.timer.C:
	case <-s.ctx.Done():
	}
	s.Lock()
	s.now = time.Now()
}

func (s *stay) fetch(patience time.Duration) error {
	if s.inGrace {
		patience = 0
	}
	s.fetching = true
	s.Unlock()
	defer func() {
		s.Lock()
		s.now, s.fetching = time.Now(), false
		if s.fetched != nil {
			close(s.fetched)
			s.fetched = nil
		}
		if s.line.head() != s {
			s.Wake()
		}
	}()
	return s.source.(Remote).Fetch(patience)
}

func (s *stay) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// dismiss ends the stay of a call other than the one that is running.
func (s *stay) dismiss(reason error) {
	s.dismissed = reason
	s.leave()
	s.signal()
}

func (s *stay) leave() {
	if s.level == nil {
		return
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	wasHead := s.line.head() == s
	s.line.remove(s)
	if wasHead {
		s.Wake()
	}
}

// patience returns how much longer the call can wait, or the reason that it must not be sent at all.
func (s *stay) patience(ahead float64) (time.Duration, error) {
	deadline, timed := s.ctx.Deadline()
	if cause := layer.Cause(s.ctx); cause != nil && (!timed || time.Now().Before(deadline)) {
		return 0, cause
	}
	if s.gate != nil {
		if refusal := s.gate.Shut(); refusal != nil {
			return 0, refusal
		}
	}
	f := s.source.Forecast(s.now, ahead, s.cost)
	if f.Never {
		return 0, &transport.Refusal{Layer: s.Limits.Layer, Key: s.Key, Err: ErrTooLarge}
	}
	left := s.allowance - s.now.Sub(s.arrived)
	if s.inGrace = f.Unknown && left <= 0; s.inGrace {
		left += fetchGrace
	}
	left = max(0, left)
	if timed {
		// Leaving just ahead of the deadline lets the caller see a refusal and not a bare timeout.
		useful := deadline.Sub(s.now) - max(f.Service, time.Millisecond)
		if useful <= 0 || s.ctx.Err() != nil {
			return 0, s.refusal(ErrLimited)
		}
		left = min(left, useful)
	}
	if f.Certain > left {
		return 0, s.refusal(ErrLimited)
	}
	return left, nil
}

func (s *stay) refusal(reason error) *transport.Refusal {
	f := s.source.Forecast(s.now, s.line.costAhead(s.rank), s.cost)
	return &transport.Refusal{
		Layer: s.Limits.Layer, Key: s.Key, Err: reason, RetryAfter: max(f.Certain, f.Likely, minRetryAfter),
	}
}
