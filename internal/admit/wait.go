package admit

import "time"

// wait runs on the call's own goroutine, and returns once the attempt has been charged or refused. It is
// entered and left with the lock held, and reports whether it had to sleep.
func (w *waiter) wait(lock *Layer, now time.Time) (slept bool) {
	defer func() { w.leave(left, time.Now()) }() // in case a Fetch panics
	var timer *time.Timer
	defer func() {
		if timer != nil {
			timer.Stop()
		}
	}()
	w.enter(now)
	for !w.done {
		// Its turn may come at the very moment that its longest wait ends, so the queue is served first.
		lock.own.current().serve(now)
		if w.isNew && !w.done {
			w.judgeArrival(now)
			w.isNew = false
		}
		remaining := w.check(now)
		switch {
		case w.done:
		case w.fetching:
			w.runFetch(lock, now)
		default:
			if slept = true; timer == nil {
				timer = time.NewTimer(remaining)
			} else {
				timer.Reset(remaining)
			}
			lock.Unlock()
			select {
			case <-w.wake:
			case <-timer.C:
			case <-w.ctx.Done():
			}
			lock.Lock()
		}
		if now = time.Now(); !w.done && w.isInWrongOrder() {
			w.refresh(now) // or the class of the new order could starve its own
		}
		if !w.done {
			w.class.home.Wake()
		}
	}
	w.endFetch()
	return slept
}

// check ends the wait if it is over, and otherwise returns how long it can go on.
func (w *waiter) check(now time.Time) time.Duration {
	if w.done {
		return 0
	}
	if err := w.checkSendable(now); err != nil {
		w.dismiss(err, now)
		return 0
	}
	remaining, late := w.remainingWait(now, nil)
	if late != nil || remaining == 0 {
		w.expire(late, now)
	}
	return remaining
}

func (w *waiter) runFetch(lock *Layer, now time.Time) {
	n := w.fetch
	remaining := max(0, w.longestWait(n.Queue.Layer, now)-now.Sub(w.arrived))
	var err error
	defer func() {
		lock.Lock()
		if w.endFetch(); err != nil && !w.done {
			w.dismiss(err, time.Now())
		}
	}()
	lock.Unlock()
	err = n.Constraint.(Remote).Fetch(remaining)
}

// endFetch lets the next waiter fetch, and refuses those who stayed only to hear that there is a wait.
func (w *waiter) endFetch() {
	if !w.fetching {
		return
	}
	q := w.fetch.Queue
	w.fetching, q.fetching = false, false
	if q.Wake(); q.waitList != nil && q.waitList.inGrace {
		q.Layer.own.current().serve(time.Now())
		q.Review()
	}
}
