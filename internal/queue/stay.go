package queue

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

const minRank = math.MinInt

// stay is one call's time in a queue. Its methods are entered and left with the lock held.
type stay struct {
	*Queue
	ctx          context.Context
	gate         layer.Gate
	cost         float64
	rank         int
	arrived, now time.Time
	allowance    time.Duration
}

// wait returns nil once the call has been given its cost.
func (s *stay) wait() error {
	if layer.StandingOf(s.ctx) != layer.Spare {
		s.allowance = layer.MayWait(s.ctx, s.Limits.MaxWait)
	}
	// A call that outranks every waiter is the head, and may be served on the spot.
	if head := s.line.head(); head != nil && s.rank > head.level.rank && s.Source.Take(s.now, s.cost, false) == 0 {
		return nil
	}
	patience, err := s.patience(s.line.costAhead(s.rank))
	if err != nil {
		return err
	}
	if patience == 0 {
		return s.refusal(ErrLimited)
	}
	// A probe is let past the bound: there are few, and the breaker stays shut until one is sent.
	if s.line.length >= s.Limits.Capacity() && layer.StandingOf(s.ctx) != layer.Probe {
		return s.refusal(ErrQueueFull)
	}

	w := &waiter{cost: s.cost, wake: make(chan struct{}, 1)}
	s.line.add(w, s.rank)
	defer s.leave(w)
	return s.awaitTurn(w)
}

func (s *stay) awaitTurn(w *waiter) error {
	var timer *time.Timer
	for {
		// Only a newcomer knows what is ahead of it; later, zero keeps the forecast a lower bound.
		sleep, err := s.patience(0)
		if err != nil {
			return err
		}
		if s.line.head() == w {
			turn := s.Source.Take(s.now, s.cost, true)
			if turn == 0 {
				return nil
			}
			sleep = min(sleep, turn)
		}
		if sleep == 0 {
			return s.refusal(ErrLimited)
		}
		if timer == nil {
			timer = time.NewTimer(sleep)
			defer timer.Stop()
		} else {
			timer.Reset(sleep)
		}
		s.Unlock()
		select {
		case <-w.wake:
		case <-timer.C:
		case <-s.ctx.Done():
		}
		s.Lock()
		s.now = time.Now()
	}
}

func (s *stay) leave(w *waiter) {
	wasHead := s.line.head() == w
	s.line.remove(w)
	if wasHead {
		s.Wake()
	}
}

// patience returns how much longer the call can wait, or the reason that it must not be sent at all.
func (s *stay) patience(ahead float64) (time.Duration, error) {
	if cause := context.Cause(s.ctx); cause != nil && !errors.Is(cause, context.DeadlineExceeded) {
		return 0, cause
	}
	if s.gate != nil {
		if refusal := s.gate.Shut(); refusal != nil {
			return 0, refusal
		}
	}
	f := s.Source.Forecast(s.now, ahead, s.cost)
	if f.Never {
		return 0, &transport.Refusal{Layer: s.Limits.Layer, Key: s.Key, Err: ErrTooLarge}
	}
	left := max(0, s.allowance-s.now.Sub(s.arrived))
	if deadline, ok := s.ctx.Deadline(); ok {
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
	f := s.Source.Forecast(s.now, s.line.costAhead(s.rank), s.cost)
	return &transport.Refusal{
		Layer: s.Limits.Layer, Key: s.Key, Err: reason, RetryAfter: max(f.Certain, f.Likely, minRetryAfter),
	}
}
