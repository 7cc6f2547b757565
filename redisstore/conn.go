package redisstore

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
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
func (c conn) run(ctx context.Context, script *redis.Script, keys []string, args ...any) *redis.Cmd {
	if err := context.Cause(ctx); err != nil {
		return failed(ctx, err)
	}
	t := begin(ctx, c, func(ctx context.Context) (*redis.Cmd, error) {
		cmd := script.Run(ctx, c.client, keys, args...)
		return cmd, cmd.Err()
	})
	defer t.abandon()
	cmd, err := t.await(ctx)
	if err != nil {
		return failed(ctx, err)
	}
	return cmd
}

func failed(ctx context.Context, err error) *redis.Cmd {
	cmd := redis.NewCmd(ctx)
	cmd.SetErr(err)
	return cmd
}

// trip is one call to Redis.
//
// go-redis never interrupts a read for a cancellation, and by default not for a deadline either, so
// the call runs in a goroutine that can be left behind. The client's pool bounds how many are, and
// its ReadTimeout how long.
type trip[T any] struct {
	ended   <-chan struct{} // closed by the reply or the timeout
	abandon context.CancelFunc
	timeout time.Duration
	replied atomic.Bool // after which reply and err may be read
	reply   T
	err     error
}

// begin takes only the values of ctx. Set on a socket, a caller's deadline would pass for a failure of
// Redis, and one that is lifted later would leave the trip with no timeout.
func begin[T any](ctx context.Context, c conn, call func(context.Context) (T, error)) *trip[T] {
	deadline := time.Now().Add(c.timeout)
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	t := &trip[T]{ended: ctx.Done(), abandon: cancel, timeout: c.timeout}
	go func() {
		defer cancel()
		t.reply, t.err = call(ctx)
		t.replied.Store(t.err == nil || ctx.Err() == nil && time.Now().Before(deadline))
	}()
	return t
}

func (t *trip[T]) await(ctx context.Context) (reply T, err error) {
	select {
	case <-t.ended:
	case <-ctx.Done():
	}
	if t.replied.Load() {
		return t.reply, t.err
	}
	// Our own timeout must not look like the caller's deadline.
	return reply, cmp.Or(context.Cause(ctx), fmt.Errorf("redisstore: no reply from Redis within %v", t.timeout))
}
