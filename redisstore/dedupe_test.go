package redisstore_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/provider"
	"github.com/steady/steady/internal/redistest"
	"github.com/steady/steady/redisstore"
)

// patient keeps a busy machine from looking like an outage.
var patient = redisstore.Config{Timeout: time.Minute}

func TestDedupeStoresConform(t *testing.T) {
	for name, open := range map[string]func(*testing.T) idem.Store{
		"memory":  func(*testing.T) idem.Store { return idem.NewMemoryStore(0) },
		"redis":   func(t *testing.T) idem.Store { return redisstore.NewDedupe(redistest.Start(t).Client(t), patient) },
		"cluster": func(t *testing.T) idem.Store { return redisstore.NewDedupe(redistest.StartCluster(t), patient) },
	} {
		t.Run(name, func(t *testing.T) {
			store := open(t)
			t.Run("swaps", func(t *testing.T) { conformSwaps(t, store) })
			t.Run("expiry", func(t *testing.T) { conformExpiry(t, store) })
			t.Run("atomic", func(t *testing.T) { conformAtomic(t, store) })
			t.Run("orders", func(t *testing.T) { conformOrders(t, store) })
		})
	}
}

func keyFor(t *testing.T) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(t.Name()))) }

func conformSwaps(t *testing.T, store idem.Store) {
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

func conformExpiry(t *testing.T, store idem.Store) {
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

func conformAtomic(t *testing.T, store idem.Store) {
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

func conformOrders(t *testing.T, store idem.Store) {
	shop := openShop(t)
	var callers sync.WaitGroup
	for range 3 {
		place := shop.replica(idem.DedupeConfig{Store: store})
		for i := range 30 {
			callers.Go(func() {
				id := fmt.Sprint("order-", i)
				if answer, err := place(t.Context(), id); err != nil || !strings.Contains(answer, `"`+id+`"`) {
					t.Errorf("%s got %q, %v", id, answer, err)
				}
			})
		}
	}
	callers.Wait()
	shop.Script(provider.CutShort)
	place := shop.replica(idem.DedupeConfig{Store: store})
	_, _ = place(t.Context(), "cut")
	if _, err := place(t.Context(), "cut"); !errors.Is(err, idem.ErrOutcomeUnknown) {
		t.Errorf("after a cut answer got %v", err)
	}
	shop.wantRequests(t, 31)
}

type shop struct {
	*provider.Provider
	server *httptest.Server
}

func openShop(t *testing.T) shop {
	p := provider.New(provider.Config{IgnoreKeys: true, Latency: 5 * time.Millisecond})
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	return shop{p, server}
}

// replica returns a function that places orders through a layer of its own.
func (s shop) replica(cfg idem.DedupeConfig) func(ctx context.Context, id string) (string, error) {
	client := &http.Client{Transport: idem.NewDedupe(cfg).Wrap(s.server.Client().Transport)}
	return func(ctx context.Context, id string) (string, error) {
		req, _ := http.NewRequestWithContext(idem.WithOperation(ctx, id), http.MethodPost, s.server.URL+"/orders", strings.NewReader(`{"order":"`+id+`"}`))
		resp, err := client.Do(req)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		return string(answer), err
	}
}

func (s shop) wantRequests(t *testing.T, want int) {
	t.Helper()
	if ledger := s.Ledger(); ledger.Requests != want || ledger.Duplicates != 0 {
		t.Errorf("%d requests and %d duplicates, want %d and none", ledger.Requests, ledger.Duplicates, want)
	}
}

func TestDedupeKeyLayoutAndForeignValues(t *testing.T) {
	ctx, client, shop := t.Context(), redistest.Start(t).Client(t), openShop(t)
	place := shop.replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, patient), Outage: idem.LocalOnly})
	if _, err := place(ctx, "{odd} id"); err != nil {
		t.Fatal(err)
	}
	keys := client.Keys(ctx, "*").Val()
	if len(keys) != 1 || !regexp.MustCompile(`^steady:dedupe:[0-9a-f]{64}$`).MatchString(keys[0]) || client.TTL(ctx, keys[0]).Val() <= 0 {
		t.Fatalf("keys = %q, want one that expires", keys)
	}
	for _, damage := range [][]any{{"set", keys[0], "junk"}, {"set", keys[0], ""}, {"lpush", keys[0], "a list"}} {
		if err := errors.Join(client.Del(ctx, keys[0]).Err(), client.Do(ctx, damage...).Err()); err != nil {
			t.Fatal(err)
		}
		if _, err := place(ctx, "{odd} id"); !errors.Is(err, idem.ErrBadRecord) {
			t.Errorf("after %q got %v", damage, err)
		}
	}
	shop.wantRequests(t, 1)
}

// twice sends every script again, as go-redis does when a reply is lost.
type twice struct{}

func (twice) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (twice) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (twice) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if strings.HasPrefix(cmds[0].Name(), "eval") {
			_ = next(ctx, cmds)
		}
		return next(ctx, cmds)
	}
}

func TestDedupeScriptsRunTwiceDoNoHarm(t *testing.T) {
	client := redistest.Start(t).Client(t)
	client.AddHook(twice{})
	conformOrders(t, redisstore.NewDedupe(client, patient))
}

func TestDedupeRidesOutAPauseAndARestart(t *testing.T) {
	server, shop := redistest.Start(t, redistest.Persistent...), openShop(t)
	// With no read timeout, only the store's own can end a call to a paused Redis.
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
	defer func() { _ = client.Close() }()
	place := shop.replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, patient)})
	hasty := shop.replica(idem.DedupeConfig{Store: redisstore.NewDedupe(client, redisstore.Config{})})
	first, err := place(t.Context(), "before")
	if err != nil {
		t.Fatal(err)
	}

	server.Pause(t)
	if _, err := hasty(t.Context(), "during"); !errors.Is(err, idem.ErrStoreDown) || errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("during the pause got %v", err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := place(brief, "during"); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, idem.ErrStoreDown) {
		t.Errorf("past the caller's deadline got %v", err)
	}
	server.Resume(t)
	if _, err := place(t.Context(), "during"); err != nil {
		t.Errorf("the refused order left something behind: %v", err)
	}

	server.Restart(t)
	if again, err := place(t.Context(), "before"); again != first {
		t.Errorf("after the restart got %q, %v; want %q", again, err, first)
	}
	shop.wantRequests(t, 2)
}

func TestConfigNamesEveryBadField(t *testing.T) {
	defer func() {
		text := fmt.Sprint(recover())
		for _, want := range []string{"client is <nil>", `Config.Prefix is "{a}"`, "Config.Timeout is -1s"} {
			if !strings.Contains(text, want) {
				t.Errorf("no %q in:\n%s", want, text)
			}
		}
	}()
	redisstore.NewDedupe(nil, redisstore.Config{Prefix: "{a}", Timeout: -time.Second})
}
