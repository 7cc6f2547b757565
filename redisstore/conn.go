package redisstore

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/check"
)

// Config is what every store takes besides its client.
type Config struct {
	// Prefix begins every key. Processes share state if they share a prefix. The default is "steady:".
	Prefix string
	// Timeout bounds each round trip to Redis, whatever the client's own timeouts and retries are.
	// In a burst, calls queue for their round trip for as long as Redis keeps answering. The default is 250 ms.
	Timeout time.Duration
}

// Validate names every bad field and its value.
func (c Config) Validate() error {
	return check.Config("redisstore.Config",
		check.Field("Prefix", strconv.Quote(c.Prefix), !strings.ContainsAny(c.Prefix, "{}"), "must not have braces, which choose a cluster slot"),
		check.NotNegative("Timeout", c.Timeout),
	)
}

// conn is a store's way to Redis.
type conn struct {
	client  redis.UniversalClient
	prefix  string
	timeout time.Duration
}

func newConn(client redis.UniversalClient, cfg Config) conn {
	check.Must(check.Config("redisstore", check.Field("client", client, client != nil, "must be a Redis client"), cfg.Validate()))
	return conn{client: client, prefix: cmp.Or(cfg.Prefix, "steady:"), timeout: cmp.Or(cfg.Timeout, 250*time.Millisecond)}
}

// run runs a script, and returns by the timeout or the end of ctx. After an error the script may have
// run, or may yet.
func (c conn) run(ctx context.Context, script *redis.Script, keys []string, args ...any) (string, error) {
	return roundTrip(ctx, c.timeout, func(ctx context.Context) (string, error) {
		return script.Run(ctx, c.client, keys, args...).Text()
	})
}
