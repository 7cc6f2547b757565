package redisstore

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/testing/redistest"
)

var ping = redis.NewScript(`return "pong"`)

// frozenConn has a client whose reads end at their context's deadline, often just before the context does.
func frozenConn(t *testing.T, timeout time.Duration) conn {
	server := redistest.Start(t)
	server.Pause(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ContextTimeoutEnabled: true, MaxRetries: -1, ReadTimeout: -1})
	t.Cleanup(func() { _ = client.Close() })
	return newConn(client, Config{Timeout: timeout})
}

func TestACallersDeadlineIsNoFailureOfRedis(t *testing.T) {
	c := frozenConn(t, time.Minute)
	for range 50 {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Millisecond)
		_, err := c.run(ctx, ping, nil)
		if ended := ctx.Err(); ended == nil || !errors.Is(err, ended) {
			t.Errorf("got %v, with the context's error %v", err, ended)
		}
		cancel()
	}
}

func TestTheTimeoutIsAlwaysReportedAsSuch(t *testing.T) {
	c := frozenConn(t, 3*time.Millisecond)
	for range 50 {
		if _, err := c.run(t.Context(), ping, nil); err == nil || !strings.Contains(err.Error(), "no reply from Redis within 3ms") {
			t.Errorf("got %v", err)
		}
	}
}

// lifted has a deadline that never ends it, as fallback's does once a write has its connection.
type lifted struct {
	context.Context
	deadline time.Time
}

func (l lifted) Deadline() (time.Time, bool) { return l.deadline, true }

func TestTheTimeoutHoldsUnderADeadlineThatIsLifted(t *testing.T) {
	server := redistest.Start(t)
	server.Pause(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	store := NewLimiter(client, Config{Timeout: 50 * time.Millisecond})
	if err := store.Pause(lifted{ctx, time.Now().Add(20 * time.Millisecond)}, "caller", time.Second); err == nil || ctx.Err() != nil {
		t.Errorf("got %v, with the context's error %v", err, ctx.Err())
	}
}

func TestACallThatIsLeftStopsWaitingForAConnection(t *testing.T) {
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1, PoolTimeout: time.Hour})
	defer func() { _ = client.Close() }()
	hog := client.Conn()
	if err := hog.Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan struct{}, 1)
	client.AddHook(onEnd{ended: ended})
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := newConn(client, Config{Timeout: time.Hour}).run(ctx, ping, nil); err == nil {
		t.Fatal("the script ran with no connection")
	}
	select {
	case <-ended:
	case <-time.After(10 * time.Second):
		t.Error("the command still waits, and could be sent long after its call")
	}
}

type onEnd struct {
	stutter
	ended chan<- struct{}
}

func (h onEnd) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		h.ended <- struct{}{}
		return err
	}
}
