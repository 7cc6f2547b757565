package breaker

import "time"

// fixedRule opens a circuit on the counts that a Config sets. It counts every attempt of a key.
type fixedRule struct {
	window window
	run    int
	ended  int64 // attempts, with any verdict
	since  int64 // the attempts from before a reload brought the rule in, which all count as ended
}

func (r *fixedRule) restart(length time.Duration) { r.window, r.run = newWindow(length), 0 }

func (r *fixedRule) succeed() {
	r.run = 0
	r.window.current().successes++
}

// fail reports whether the failure of the attempt with this number opens the circuit.
func (r *fixedRule) fail(cfg *Config, number int64) bool {
	r.run++
	r.window.current().failures++
	// Errors often come faster than answers, so earlier attempts that are still running count as successes.
	pending := float64(max(0, number-r.ended))
	sum := r.window.sum()
	ended := sum.failures + sum.successes
	return cfg.ConsecutiveFailures != Off && r.run >= cfg.ConsecutiveFailures && float64(r.run) > pending ||
		cfg.FailureRatio != Off && ended >= float64(cfg.MinAttempts) && sum.failures >= cfg.FailureRatio*(ended+pending)
}
