package retry

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/steady/steady/internal/check"
)

// Config sets up a [Retrier]. The zero value is ready to use.
type Config struct {
	// Disabled makes the layer pass calls straight through.
	Disabled bool
	// MaxAttempts counts the first attempt too. The default is 4.
	MaxAttempts int
	// Backoff gives the wait before each retry. The default is [FullJitter]. A wait that the server
	// states is a minimum, whatever Backoff says.
	Backoff Backoff
	// MinBackoff and MaxBackoff are passed to Backoff. The defaults are 250 ms and 30 s, or the
	// other's value where a default would contradict it.
	MinBackoff, MaxBackoff time.Duration
	// CheckRetry decides which results are transient. The default is [DefaultCheckRetry]. It cannot
	// make a write that may have run repeatable, retry a local refusal or overdraw the budget.
	CheckRetry CheckRetry
	// RepeatWrites is your word that every POST and PATCH may take effect twice. For one call, use
	// transport.WithRepeatable.
	RepeatWrites bool
	// Budget holds retries to a share of the calls to each host.
	Budget Budget
	// MaxWait is the longest wait that is begun before a retry. If the server asks for more, its
	// answer is returned at once. The default is 2 minutes.
	MaxWait time.Duration
	// MaxQueue is how many calls to one host may be asleep in a backoff. The default is 10,000.
	MaxQueue int
	// MaxBody is how many bytes are recorded of a request body that has no GetBody and cannot seek. A
	// longer body is sent once. The default is 4 MiB, or 16 MiB if the request states its length.
	MaxBody int64
	// DisableResume leaves a download that breaks to fail. By default, a GET whose answer has a strong
	// ETag is continued with range requests, unseen by its reader.
	DisableResume bool
	// MaxKeys is how many hosts have a budget of their own; the rest share one. The default is 131,072.
	MaxKeys int
}

// CheckRetry reports whether a result is transient. It sees every attempt's result, with any error
// inside a *url.Error. If it returns false and an error, the call ends with that error.
// The CheckRetry values of go-retryablehttp have this type.
type CheckRetry = func(ctx context.Context, resp *http.Response, err error) (bool, error)

const (
	defaultMinBackoff = 250 * time.Millisecond
	defaultMaxBackoff = 30 * time.Second
)

// Validate names every bad field.
func (c Config) Validate() error {
	return check.Config("retry.Config",
		check.NotNegative("MaxAttempts", c.MaxAttempts),
		check.NotNegative("MinBackoff", c.MinBackoff),
		check.NotNegative("MaxBackoff", c.MaxBackoff),
		check.Field("MinBackoff", c.MinBackoff, c.MaxBackoff <= 0 || c.MinBackoff <= c.MaxBackoff, "must not exceed MaxBackoff"),
		check.Amount("Budget.Ratio", c.Budget.Ratio),
		check.NotNegative("Budget.Floor", c.Budget.Floor),
		check.MaxWait(c.MaxWait),
		check.NotNegative("MaxQueue", c.MaxQueue),
		check.NotNegative("MaxBody", c.MaxBody),
		check.NotNegative("MaxKeys", c.MaxKeys),
	)
}

func (c Config) withDefaults() Config {
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 4)
	if c.Backoff == nil {
		c.Backoff = FullJitter
	}
	c.MaxBackoff = cmp.Or(c.MaxBackoff, max(defaultMaxBackoff, c.MinBackoff))
	c.MinBackoff = cmp.Or(c.MinBackoff, min(defaultMinBackoff, c.MaxBackoff))
	c.Budget = c.Budget.or(0.2, 100)
	c.MaxQueue = cmp.Or(c.MaxQueue, 10_000)
	return c
}

type maxAttemptsKey struct{}

// WithMaxAttempts overrides Config.MaxAttempts for the calls made with the context. One or less
// means no retry.
func WithMaxAttempts(ctx context.Context, attempts int) context.Context {
	return context.WithValue(ctx, maxAttemptsKey{}, attempts)
}

func (c *Config) maxAttempts(ctx context.Context) int {
	if attempts, ok := ctx.Value(maxAttemptsKey{}).(int); ok {
		return attempts
	}
	return c.MaxAttempts
}

func (c *call) hasDefaultAttempts() bool {
	return c.unset.attempts && c.req.Context().Value(maxAttemptsKey{}) == nil
}
