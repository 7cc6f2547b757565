package transport

import (
	"fmt"
	"time"
)

// Refusal is the error of a call that a layer declined to send. It is not retried, and it is not a
// breaker failure. Match its reason with [errors.Is], and get at it with [errors.As].
type Refusal struct {
	// Layer names the layer that refused, as in [Event].
	Layer string
	// Key names the bucket, breaker or scope. A credential appears in it only as a hash.
	Key string
	// RetryAfter is when to come back. Zero means that waiting is not known to help.
	RetryAfter time.Duration
	// Err is the reason: a sentinel such as breaker.ErrOpen or limiter.ErrQueueFull.
	Err error
}

// Error says which layer refused, why, and when to come back.
func (r *Refusal) Error() string {
	text := "steady: " + r.Layer + " refused the call"
	if r.Key != "" {
		text += fmt.Sprintf(" for %q", r.Key)
	}
	text += fmt.Sprintf(": %v", r.Err)
	if r.RetryAfter > 0 {
		text += fmt.Sprintf("; try again in %v", max(r.RetryAfter.Round(time.Millisecond), time.Millisecond))
	}
	return text
}

// Unwrap returns the reason.
func (r *Refusal) Unwrap() error { return r.Err }

// RetryableError tells the AWS SDK not to retry a refusal.
func (r *Refusal) RetryableError() bool { return false }
