package redisstore_test

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/redisstore"
)

// A machine that hangs takes a master and a sentinel with it, and closes no connection.
func TestDedupeHealsWhenTheMasterAndItsSentinelHang(t *testing.T) {
	if testing.Short() {
		t.Skip("slow")
	}
	t.Parallel()
	t.Run("reads hang", func(t *testing.T) {
		t.Parallel()
		healsAfterAHang(t, redistest.StartFailover(t), func(s *redistest.Server) { s.Pause(t) })
	})
	t.Run("dials hang", func(t *testing.T) {
		t.Parallel()
		healsAfterAHang(t, redistest.StartFailover(t, "--tcp-backlog", "1"), func(s *redistest.Server) {
			s.Pause(t)
			fillBacklog(t, s.Addr)
		})
	})
}

// fillBacklog dials a frozen process until the kernel accepts no more for it. After that a dial gets no
// reply, as from a machine that has gone.
func fillBacklog(t *testing.T, addr string) {
	dialer := net.Dialer{Timeout: 250 * time.Millisecond}
	for range 16 {
		conn, err := dialer.DialContext(t.Context(), "tcp", addr)
		if err != nil {
			return
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	t.Fatal("the backlog did not fill")
}

// failoverOptions are those that docs/dedupe.md recommends.
func failoverOptions() redis.FailoverOptions {
	dialer := net.Dialer{Timeout: 500 * time.Millisecond} // with TLS, make this a tls.Dialer's NetDialer
	options := redis.FailoverOptions{
		ReadTimeout: time.Second,
		DialTimeout: 5 * time.Second,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, addr)
			if err != nil {
				return nil, errors.New(err.Error()) // go-redis takes a wrapped timeout for the caller's own
			}
			return conn, nil
		},
	}
	return options
}

func healsAfterAHang(t *testing.T, servers *redistest.Failover, hang func(*redistest.Server)) {
	shop, options := openShop(t), failoverOptions()
	// The pool is go-redis's default for 64 cores. Before 9.17 it heals only after a failed dial for each
	// connection in the pool.
	options.PoolSize = 640
	client := servers.Client(t, options)
	first, err := shop.replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, patient)})(t.Context(), "before")
	if err != nil {
		t.Fatal(err)
	}
	for master, replica := servers.Master.Client(t), servers.Replica.Client(t); ; time.Sleep(10 * time.Millisecond) {
		if keys := master.Keys(t.Context(), "*").Val(); master.Get(t.Context(), keys[0]).Val() == replica.Get(t.Context(), keys[0]).Val() {
			break
		}
	}

	hang(servers.Followed(t))
	hang(servers.Master)
	hung := time.Now()
	place := shop.replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, redisstore.Config{})})
	for _, err = place(t.Context(), "after"); err != nil; _, err = place(t.Context(), "after") {
		if !errors.Is(err, idem.ErrStoreDown) || time.Since(hung) > 2*time.Minute {
			t.Fatalf("after %v got %v", time.Since(hung), err)
		}
		time.Sleep(50 * time.Millisecond)
	}
	t.Logf("healed after %v", time.Since(hung).Round(time.Second))
	if again, err := shop.replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, patient)})(t.Context(), "before"); again != first {
		t.Errorf("the new master gave %q, %v; want %q", again, err, first)
	}
	shop.wantRequests(t, 2)
}
