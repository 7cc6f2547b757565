package learn

import (
	"math"
	"time"
)

// span is the times between which a moment is known to lie.
type span struct{ from, to seconds }

// window follows a quota whose count starts again at a reset.
type window struct {
	end    span // end.to is when calls may go again; end.from is zero while the end is a guess
	opened seconds
	period seconds

	// ahead is the least by which the server's clock leads ours. Each Date header can only raise it.
	ahead  seconds
	origin time.Time // the first Date, from which the server's clock is counted
	late   bool      // the server has been seen to reset after the instant that it stated

	nextPaced seconds
}

// advance fills the tank if the window has ended, and reports whether it had.
func (w *window) advance(t *tank, now seconds) bool {
	if now < w.end.to {
		return false
	}
	t.set(t.size)
	w.opened, w.end = now, span{to: now + w.period}
	return true
}

// endOf is when the window of s ends, on our clock.
func (w *window) endOf(s *sample) span {
	reset, grain := s.Reset.Seconds(), s.Grain.Seconds()
	w.period = max(w.period, math.Ceil(reset), 1)
	if s.Period > 0 {
		w.period = s.Period.Seconds()
	}
	if s.At.IsZero() {
		return span{s.sent + reset - grain, s.arrived + reset}
	}
	lead := s.Date.Sub(w.origin).Seconds() - s.arrived
	if stepped := math.Abs(lead-w.ahead) > 2+s.arrived-s.sent; stepped || w.origin.IsZero() {
		w.origin, lead, w.ahead = s.Date, -s.arrived, -s.arrived
	}
	w.ahead = max(w.ahead, lead)
	stated := s.At.Sub(w.origin).Seconds() - w.ahead
	w.late = w.late || s.seq > 0 && stated < s.sent
	if w.late || w.period > 3*grain { // the instant may have been rounded down
		stated += grain
	}
	return span{stated - 0.9, stated}
}

// place narrows the end of the window by a reading, and reports whether the reading is of this window.
func (w *window) place(end span) bool {
	if end.from > w.end.to || end.to < w.end.from {
		return false
	}
	w.end = span{max(w.end.from, end.from), min(w.end.to, end.to)}
	return true
}

// restart takes s for the first sight of a window that ends at end.
func (w *window) restart(s *sample, end span) {
	w.opened, w.end = s.sent, end
	if s.Period > 0 && s.seq > 0 {
		w.end.to = max(end.from, min(end.to, s.sent+w.period))
	}
}

// spreadOver is the time over which a client among strangers spends its share of what is left.
const spreadOver seconds = 4

// spread stops short of the end, whose last moments may already belong to the next window.
func (w *window) spread(now seconds) seconds { return min(spreadOver, (w.end.to-now)/2) }

// pacedWait keeps strangers from all spending the same remainder at once.
func (w *window) pacedWait(now seconds) seconds {
	return w.nextPaced - now - w.spread(now)/8
}

// pace books one send. The power lets a client with a small share go a little faster than that share.
func (w *window) pace(now seconds, left, charge float64) {
	gap := w.spread(now) * math.Pow(charge, 0.7) / max(1, left)
	w.nextPaced = min(max(w.nextPaced, now)+gap, w.end.to)
}
