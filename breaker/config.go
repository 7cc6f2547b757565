package breaker

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/transport"
)

// Off turns off the rule of FailureRatio or of ConsecutiveFailures.
const Off = -1

// Config sets up a [Breaker]. The zero value is ready to use.
type Config struct {
	// Disabled makes the layer pass calls straight through.
	Disabled bool
	// Key sorts requests into groups that fail together. The default is transport.ByHost. The scope
	// of a call's context is appended.
	Key transport.KeyFunc

	// FailureRatio opens the breaker when this share of the attempts in Window have failed. The
	// default is 0.5.
	FailureRatio float64
	// MinAttempts is how many attempts Window must hold before FailureRatio applies. The default is 20.
	MinAttempts int
	// Window is how far back FailureRatio looks. The default is 10 s.
	Window time.Duration
	// ConsecutiveFailures opens the breaker after this many failures in a row, however slowly they
	// come. The default is 20.
	ConsecutiveFailures int

	// OpenFor is how long an open breaker refuses every call before it probes. The default is 1.5 s.
	OpenFor time.Duration
	// Probes is how many calls a half-open breaker lets through. It closes when that many have
	// succeeded, and opens again when one fails. The default is 3.
	Probes int
	// ProbeTimeout is how long an unanswered probe keeps others from taking its place. The probe is
	// not cut. The default is 5 s.
	ProbeTimeout time.Duration

	// IsFailure judges an attempt. By default a failure is a 5xx other than 501 and 505, a lost
	// connection or a timeout. It is not asked about local refusals, cancelled calls, uploads
	// whose own source failed, or deadlines that were spent in a limiter's queue.
	IsFailure func(resp *http.Response, err error) bool
	// MaxKeys is how many keys have a breaker. When all of those are in use or have failures to
	// remember, calls with a new key pass unguarded. The default is 131,072.
	MaxKeys int
}

// Validate names every bad field.
func (c Config) Validate() error {
	return check.Config("breaker.Config",
		check.Field("FailureRatio", c.FailureRatio, c.FailureRatio == Off || c.FailureRatio >= 0 && c.FailureRatio <= 1, "must be from 0 to 1, or Off"),
		check.NotNegative("MinAttempts", c.MinAttempts),
		check.Field("Window", c.Window, c.Window == 0 || c.Window >= time.Millisecond && c.Window <= 24*time.Hour, "must be from 1ms to 24h"),
		check.Field("ConsecutiveFailures", c.ConsecutiveFailures, c.ConsecutiveFailures >= Off, "must not be negative, except for Off"),
		check.NotNegative("OpenFor", c.OpenFor),
		check.Field("Probes", c.Probes, c.Probes >= 0 && c.Probes <= math.MaxUint16, "must be from 0 to 65535"),
		check.NotNegative("ProbeTimeout", c.ProbeTimeout),
		check.NotNegative("MaxKeys", c.MaxKeys),
	)
}

func (c Config) withDefaults() Config {
	c.FailureRatio = cmp.Or(c.FailureRatio, 0.5)
	c.MinAttempts = cmp.Or(c.MinAttempts, 20)
	c.Window = cmp.Or(c.Window, 10*time.Second)
	c.ConsecutiveFailures = cmp.Or(c.ConsecutiveFailures, 20)
	c.OpenFor = cmp.Or(c.OpenFor, 1500*time.Millisecond)
	c.Probes = cmp.Or(c.Probes, 3)
	c.ProbeTimeout = cmp.Or(c.ProbeTimeout, 5*time.Second)
	return c
}
