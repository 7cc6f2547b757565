package redisstore_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

func wantEvictionWarnings(t *testing.T, client redis.UniversalClient, want ...string) {
	t.Helper()
	events := new(testkit.Events)
	place := openShop(t).replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, patient)})
	for i, id := range []string{"unobserved", "1", "2", "2"} {
		ctx := t.Context()
		if i > 0 {
			ctx = transport.WithObservers(ctx, events)
		}
		if _, err := place(ctx, id); err != nil {
			t.Fatal(err)
		}
	}
	if got := events.Reasons(transport.EventStoreEvicts); !slices.Equal(got, want) {
		t.Errorf("warnings = %q, want %q", got, want)
	}
}

func TestARedisThatEvictsIsReportedOnce(t *testing.T) {
	for args, want := range map[string][]string{
		"--maxmemory 100mb --maxmemory-policy allkeys-lru":                                            {"allkeys-lru"},
		"--maxmemory 100mb --maxmemory-policy volatile-ttl --user default on nopass ~* +@all -config": {"volatile-ttl"},
		"--maxmemory 100mb --maxmemory-policy allkeys-lru --user default on nopass ~* +@all -info":    nil,
		"--maxmemory 100mb --maxmemory-policy noeviction":                                             nil,
		"--maxmemory 0 --maxmemory-policy allkeys-lru":                                                nil,
	} {
		t.Run("", func(t *testing.T) {
			t.Log(args)
			wantEvictionWarnings(t, redistest.Start(t, strings.Fields(args)...).Client(t), want...)
		})
	}
}

func TestOneClusterNodeThatEvictsIsReported(t *testing.T) {
	t.Parallel()
	cluster, nodes := redistest.StartClusterNodes(t)
	if err := nodes[2].Client(t).Do(t.Context(), "config", "set", "maxmemory", "100mb", "maxmemory-policy", "volatile-lru").Err(); err != nil {
		t.Fatal(err)
	}
	wantEvictionWarnings(t, cluster, "volatile-lru")
}
