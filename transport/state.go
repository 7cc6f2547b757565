package transport

import "time"

// State is the live state of one bucket, breaker or scope. Fields that do not apply are zero.
type State struct {
	// Layer and Key are as in [Event].
	Layer string `json:"layer"`
	Key   string `json:"key"`
	// Host is the host that the state belongs to, if it belongs to one.
	Host string `json:"host,omitempty"`

	// Breaker is "closed", "half-open" or "open".
	Breaker string `json:"breaker,omitempty"`

	// Rate is the limit in force, in units a second. It is zero where nothing limits the rate.
	Rate float64 `json:"rate,omitempty"`
	// Source says where the limit came from, such as "configured".
	Source string `json:"source,omitempty"`
	// Remaining is how many units or slots can be had without waiting. It is negative if unknown.
	Remaining float64 `json:"remaining"`
	// InFlight counts the calls that were let through and have not ended.
	InFlight int `json:"in_flight,omitempty"`
	// MaxInFlight is a cap on those that has been learned, or zero.
	MaxInFlight int `json:"max_in_flight,omitempty"`
	// Queued counts the calls that wait, and MaxQueue is how many may.
	Queued   int `json:"queued,omitempty"`
	MaxQueue int `json:"max_queue,omitempty"`

	// RetryAfter is the time until a server's pause ends, or until an open breaker sends a probe.
	RetryAfter time.Duration `json:"retry_after_ns,omitempty"`
}

// Snapshotter is a layer, or a whole stack, that can show its live state.
type Snapshotter interface {
	Snapshot() []State
}
