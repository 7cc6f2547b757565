package redisstore_test

import (
	"errors"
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
	// The kernel accepts connections for a frozen process until its backlog is full. After that a dial
	// gets no reply, as from a machine that has gone.
	for name, backlog := range map[string]string{"reads hang": "4096", "dials hang": "1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			healsAfterAHang(t, redistest.StartFailover(t, "--tcp-backlog", backlog))
		})
	}
}

func healsAfterAHang(t *testing.T, servers *redistest.Failover) {
	shop := openShop(t)
	// The pool is go-redis's default for 64 cores. Before 9.17 it heals only after a failed dial for each
	// connection in the pool. Since then it heals if reads time out before dials do.
	client := servers.Client(t, redis.FailoverOptions{PoolSize: 640, ReadTimeout: time.Second, DialTimeout: 5 * time.Second})
	first, err := shop.replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, patient)})(t.Context(), "before")
	if err != nil {
		t.Fatal(err)
	}
	for master, replica := servers.Master.Client(t), servers.Replica.Client(t); ; time.Sleep(10 * time.Millisecond) {
		if keys := master.Keys(t.Context(), "*").Val(); master.Get(t.Context(), keys[0]).Val() == replica.Get(t.Context(), keys[0]).Val() {
			break
		}
	}

	servers.Followed(t).Pause(t)
	servers.Master.Pause(t)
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
