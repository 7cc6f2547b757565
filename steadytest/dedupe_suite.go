package steadytest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
)

// TestDedupeStore checks that a store keeps the rules of [idem.Store]. open is called for each subtest.
// The subtests use different keys, so it may return the same store each time, provided that the store
// was empty at the start. The suite runs in real time, so the store may use a real server.
func TestDedupeStore(t *testing.T, open func(*testing.T) idem.Store) {
	for name, rule := range map[string]func(*testing.T, idem.Store){
		"swaps":             swaps,
		"expires":           expires,
		"is atomic":         swapsAtomically,
		"replicas share it": replicasShareIt,
	} {
		t.Run(name, func(t *testing.T) { rule(t, open(t)) })
	}
}

func keyFor(t *testing.T) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(t.Name()))) }

func swaps(t *testing.T, store idem.Store) {
	binary := strings.Repeat("\x00\xff\r\n$-1", 1<<16)
	for i, step := range []struct {
		old, next string
		swapped   bool
		holds     string
	}{
		{"a", "b", false, ""},
		{"", "a", true, "a"},
		{"", "a", true, "a"}, // each write is repeated, as after a lost reply
		{"", "b", false, "a"},
		{"b", "", false, "a"},
		{"a", binary, true, binary},
		{"a", binary, true, binary},
		{"a", "a", false, binary}, // a late renewal
		{binary, "", true, ""},
		{binary, "", true, ""},
	} {
		swapped, err := store.Swap(t.Context(), keyFor(t), []byte(step.old), []byte(step.next), time.Hour)
		held, _, loadErr := store.Load(t.Context(), keyFor(t))
		if err = errors.Join(err, loadErr); err != nil || swapped != step.swapped || string(held) != step.holds {
			t.Fatalf("step %d: swapped %v, holds %.9q, %v; want %v, %.9q", i, swapped, held, err, step.swapped, step.holds)
		}
	}
}

func expires(t *testing.T, store idem.Store) {
	value := []byte("v")
	for _, ttl := range []time.Duration{time.Hour, 3 * time.Hour, 2 * time.Hour} {
		_, err := store.Swap(t.Context(), keyFor(t), nil, value, ttl)
		_, _ = store.Swap(t.Context(), keyFor(t), nil, []byte("loses, and so sets no time"), time.Minute)
		if _, left, _ := store.Load(t.Context(), keyFor(t)); err != nil || left > ttl || left < ttl-time.Minute {
			t.Fatalf("%v is left of %v, %v", left, ttl, err)
		}
	}
	_, _ = store.Swap(t.Context(), keyFor(t), value, value, time.Millisecond)
	time.Sleep(10 * time.Millisecond)
	if held, _, err := store.Load(t.Context(), keyFor(t)); len(held) > 0 || err != nil {
		t.Errorf("an expired key holds %q, %v", held, err)
	}
}

func swapsAtomically(t *testing.T, store idem.Store) {
	var (
		racers  sync.WaitGroup
		winners atomic.Int32
	)
	for i := range byte(50) {
		racers.Go(func() {
			if won, _ := store.Swap(t.Context(), keyFor(t), nil, []byte{i}, time.Hour); won {
				winners.Add(1)
			}
		})
	}
	if racers.Wait(); winners.Load() != 1 {
		t.Errorf("%d claims won", winners.Load())
	}
}

func replicasShareIt(t *testing.T, store idem.Store) {
	const replicas, orders = 3, 30
	shop := NewProvider(Config{IgnoreKeys: true, Latency: 5 * time.Millisecond})
	base := InMemory(t, shop)
	newReplica := func() http.RoundTripper { return idem.NewDedupe(idem.DedupeConfig{Store: store}).Wrap(base) }
	place := func(rt http.RoundTripper, id string) kit.Result {
		body := strings.NewReader(`{"order":"` + id + `"}`)
		return kit.Do(rt, kit.Request(idem.WithOperation(t.Context(), id), http.MethodPost, "http://shop.test/orders", body))
	}

	var callers sync.WaitGroup
	for range replicas {
		replica := newReplica()
		for i := range orders {
			callers.Go(func() {
				id := fmt.Sprint("order-", i)
				if r := place(replica, id); r.Err != nil || !strings.Contains(r.Body, `"`+id+`"`) {
					t.Errorf("%s got %q, %v", id, r.Body, r.Err)
				}
			})
		}
	}
	callers.Wait()

	shop.Script(CutShort)
	replica := newReplica()
	place(replica, "cut")
	if err := place(replica, "cut").Err; !errors.Is(err, idem.ErrOutcomeUnknown) {
		t.Errorf("after a cut answer got %v", err)
	}
	if ledger := shop.Ledger(); ledger.Requests != orders+1 || ledger.Duplicates != 0 {
		t.Errorf("%d requests and %d duplicates, want %d and none", ledger.Requests, ledger.Duplicates, orders+1)
	}
}
