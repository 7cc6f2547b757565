package redisstore

import (
	"cmp"
	"context"
	"fmt"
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
	// Timeout bounds each call to Redis, whatever the client's own timeouts and retries are.
	// The default is 250 ms.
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
//
// go-redis never interrupts a read for a cancellation, and by default not for a deadline either, so
// the command runs in a goroutine that can be left behind. The client's pool bounds how many are, and
// its ReadTimeout how long.
func (c conn) run(ctx context.Context, script *redis.Script, keys []string, args ...any) *redis.Cmd {
	bounded, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	reply := make(chan *redis.Cmd, 1)
	go func() { reply <- script.Run(bounded, c.client, keys, args...) }()
	select {
	case cmd := <-reply:
		if cmd.Err() == nil || bounded.Err() == nil {
			return cmd
		}
	case <-bounded.Done():
	}
	// Our own timeout must not look like the caller's deadline.
	failed := redis.NewCmd(ctx)
	failed.SetErr(cmp.Or(context.Cause(ctx), fmt.Errorf("redisstore: no reply from Redis within %v", c.timeout)))
	return failed
}
