package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/steadytest"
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
			steadytest.TestDedupeStore(t, func(*testing.T) idem.Store { return store })
		})
	}
}

type shop struct {
	*steadytest.Provider
	server *httptest.Server
}

func openShop(t *testing.T) shop {
	p := steadytest.NewProvider(steadytest.Config{IgnoreKeys: true, Latency: 5 * time.Millisecond})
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
	steadytest.TestDedupeStore(t, func(*testing.T) idem.Store { return redisstore.NewDedupe(client, patient) })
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
