package breaker

import (
	"math"
	"net/http"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/transport"
)

// Off turns off the rule of FailureRatio or of ConsecutiveFailures.
const Off = -1

// Config sets up a [Breaker]. The zero value is ready to use.
//
// By default a circuit opens on a run of failures too long to be chance, and stops only the calls that
// are like those that failed. Setting FailureRatio, MinAttempts, Window or ConsecutiveFailures replaces
// that rule with fixed counts of attempts, which open the circuit of a whole key. The defaults of
// those four apply only then.
type Config struct {
	// Disabled makes the layer pass calls straight through.
	Disabled bool
	// Key sorts requests into groups that fail together. By default each host is a key, within which an
	// endpoint, a tenant or a credential can fail alone. The scope of a call's context is appended.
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

	// OpenFor is how long an open breaker sends nothing before it probes. The default starts at 100 ms and
	// grows to 1.5 s. With fixed counts it is 1.5 s.
	OpenFor time.Duration
	// HoldFor is how long after a breaker opens its calls wait for a probe to succeed, rather than being
	// refused. The default is 4 s, or none if OpenFor or a fixed count is set. transport.NoWait also refuses
	// the calls that would wait for the verdict of a half-open breaker's probes.
	HoldFor time.Duration
	// Probes is how many calls a half-open breaker lets through. It closes when that many have
	// succeeded, and opens again when one fails. The default is 1, or 3 if ProbeTimeout or a fixed count is set.
	Probes int
	// ProbeTimeout is how long an unanswered probe keeps others from taking its place. The probe is
	// not cut. The default is 5 s, and if OpenFor, Probes and the fixed counts are also unset, another
	// probe joins it every 1.5 s.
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
		check.Field("HoldFor", c.HoldFor, c.HoldFor >= transport.NoWait, "must not be negative, except for transport.NoWait"),
		check.Field("Probes", c.Probes, c.Probes >= 0 && c.Probes <= math.MaxUint16, "must be from 0 to 65535"),
		check.NotNegative("ProbeTimeout", c.ProbeTimeout),
		check.NotNegative("MaxKeys", c.MaxKeys),
	)
}
