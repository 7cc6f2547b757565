package redisstore_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/llm/spend"
	"github.com/steady/steady/redisstore"
)

const acmeDay = "steady:budget:{822b33ad87c148a0a20a5ba7cd5ebcaa}:2026-12-31"

func newBudgetStore(client redis.UniversalClient) spend.Store {
	return redisstore.NewBudget(client, redisstore.Config{Timeout: 10 * time.Second})
}

func budgetUpdate(writer string, seq, spent, reserved, want int64) spend.Update {
	return spend.Update{
		Tenant: "acme", Period: "2026-12-31", Keep: 48 * time.Hour, Lease: time.Hour, Limit: 100,
		Writer: writer, Seq: seq, Spent: spent, Reserved: reserved, Want: want,
	}
}

func wantBalance(t *testing.T, store spend.Store, u spend.Update, want spend.Balance) {
	t.Helper()
	if got, err := store.Update(t.Context(), u); err != nil || got != want {
		t.Errorf("%+v: got %+v, %v; want %+v", u, got, err, want)
	}
}

func TestBudgetUpdatesMayBeRepeatedOrLate(t *testing.T) {
	for _, client := range []redis.UniversalClient{redistest.Start(t).Client(t), redistest.StartCluster(t)} {
		store := newBudgetStore(client)
		for range 2 {
			wantBalance(t, store, budgetUpdate("A", 2, 30, 5, 15), spend.Balance{Granted: 15})
		}
		wantBalance(t, store, budgetUpdate("A", 1, 0, 0, 90), spend.Balance{})
		wantBalance(t, store, budgetUpdate("B", 1, 10, 0, 90), spend.Balance{Spent: 30, Reserved: 20, Granted: 40})
		wantBalance(t, store, budgetUpdate("A", 3, 120, 0, 1), spend.Balance{Spent: 10, Reserved: 40})

		brief := budgetUpdate("B", 2, 10, 40, 0)
		brief.Lease = 0
		wantBalance(t, store, brief, spend.Balance{Spent: 120})
		wantBalance(t, store, budgetUpdate("C", 1, 0, 0, 0), spend.Balance{Spent: 130})

		const large = 1<<53 - 131
		wantBalance(t, store, budgetUpdate("D", 1, large, 0, 0), spend.Balance{Spent: 130})
		wantBalance(t, store, budgetUpdate("C", 2, 0, 0, 0), spend.Balance{Spent: large + 130})
	}
}

func TestBudgetWritesAndReadsTheGoldenRecords(t *testing.T) {
	client, ctx := redistest.Start(t).Client(t), t.Context()
	store := newBudgetStore(client)
	wantBalance(t, store, budgetUpdate("A", 7, 30, 5, 15), spend.Balance{Granted: 15})
	wantBalance(t, store, budgetUpdate("B", 2, 10, 0, 0), spend.Balance{Spent: 30, Reserved: 20})
	var dump strings.Builder
	for _, key := range slices.Sorted(slices.Values(client.Keys(ctx, "*").Val())) {
		fields := client.HGetAll(ctx, key).Val()
		for _, field := range slices.Sorted(maps.Keys(fields)) {
			fmt.Fprintf(&dump, "%s %s %s\n", key, field, fields[field])
		}
		if life := client.PTTL(ctx, key).Val(); life < 47*time.Hour || life > 48*time.Hour {
			t.Errorf("%s expires in %v", key, life)
		}
	}
	file, err := os.ReadFile("testdata/budget_v1.golden")
	golden := strings.ReplaceAll(string(file), "\r", "")
	if got := regexp.MustCompile(`\b\d{13}\b`).ReplaceAllString(dump.String(), "TIME"); err != nil || got != golden {
		t.Fatalf("a change of format needs a new version (%v); got:\n%s", err, got)
	}

	client.FlushAll(ctx)
	for line := range strings.Lines(strings.ReplaceAll(golden, "TIME", fmt.Sprint(time.Now().Add(time.Hour).UnixMilli()))) {
		parts := strings.SplitN(strings.TrimSpace(line), " ", 3)
		client.HSet(ctx, parts[0], parts[1], parts[2])
	}
	wantBalance(t, store, budgetUpdate("C", 1, 0, 0, 90), spend.Balance{Spent: 40, Reserved: 20, Granted: 40})
}

func TestABudgetRecordThatCannotBeReadIsLeftAlone(t *testing.T) {
	client, ctx := redistest.Start(t).Client(t), t.Context()
	for _, command := range [][]any{
		{"HSET", acmeDay, "version", "2"}, {"HSET", acmeDay, "spent", "lots"}, {"HSET", acmeDay, "A", "?"}, {"SET", acmeDay, "text"},
	} {
		client.FlushAll(ctx)
		client.Do(ctx, command...)
		before := client.Dump(ctx, acmeDay).Val()
		if _, err := newBudgetStore(client).Update(ctx, budgetUpdate("A", 1, 5, 0, 0)); !errors.Is(err, spend.ErrBadRecord) || client.Dump(ctx, acmeDay).Val() != before {
			t.Errorf("after %v: %v", command, err)
		}
	}
}
