package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// limitConfig has a timeout that a loaded machine does not reach.
var limitConfig = Config{Timeout: time.Minute}

var acmeClaim = limiter.Claim{Key: "acme", Caller: "api.example.com", Rate: 1e-4, Burst: 10, Cost: 2.5}

func limitConformance(t *testing.T, client redis.UniversalClient) {
	steadytest.TestLimiterStore(t, func(t *testing.T) limiter.Store {
		return NewLimiter(client, Config{Prefix: t.Name() + ":", Timeout: time.Minute})
	})
}

func TestLimiterConforms(t *testing.T) {
	client := redistest.Start(t).Client(t)
	limitConformance(t, client)
	for _, key := range client.Keys(t.Context(), "*").Val() {
		if client.PTTL(t.Context(), key).Val() == -1 || len(key) > 400 || strings.Contains(key, "key=") {
			t.Errorf("%.400q never expires, is too long, or holds a credential", key)
		}
	}
}

func TestLimiterConformsOnACluster(t *testing.T) { limitConformance(t, redistest.StartCluster(t)) }

func TestLimiterWritesTheGoldenRecords(t *testing.T) {
	client, ctx := redistest.Start(t).Client(t), t.Context()
	store := newLimitStore(client, limitConfig)
	_, err := store.Take(ctx, acmeClaim)
	if err := errors.Join(err, store.Pause(ctx, acmeClaim.Caller, time.Hour)); err != nil {
		t.Fatal(err)
	}
	var dump strings.Builder
	for _, key := range slices.Sorted(slices.Values(client.Keys(ctx, "*").Val())) {
		value := client.Get(ctx, key).Val()
		if strings.Contains(key, ":receipt:") { // only its writer reads it
			value = "PRIVATE"
		}
		for _, z := range client.ZRangeWithScores(ctx, key, 0, -1).Val() {
			value += fmt.Sprintf("%s %.0f", z.Member, z.Score)
		}
		fmt.Fprintf(&dump, "%s = %s\n", key, value)
	}
	got := regexp.MustCompile(`\b\d{16}\b`).ReplaceAllString(strings.ReplaceAll(dump.String(), store.replica, "REPLICA"), "TIME")
	want, err := os.ReadFile("testdata/limit_v1.golden")
	if err != nil || got != strings.ReplaceAll(string(want), "\r", "") {
		t.Errorf("a change of format needs a new version (%v); got:\n%s", err, got)
	}
	if life := client.PTTL(ctx, store.key("bucket:", "acme")).Val(); life < 24900*time.Second || life > 25002*time.Second {
		t.Errorf("the bucket expires in %v, and is full in 25000s", life)
	}
}

// Two releases that named a bucket or a pause differently would not share it.
func TestLimiterKeysNeverChange(t *testing.T) {
	client := redistest.Start(t).Client(t)
	rt := limiter.New(limiter.Config{Rate: 1e-4, Key: transport.ByTenant, Store: NewLimiter(client, limitConfig)}).Wrap(
		transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"60"}}, Body: http.NoBody}, nil
		}))
	ctx := transport.WithScope(transport.WithTenant(t.Context(), strings.Repeat("t", 201)), "search")
	req := httptest.NewRequestWithContext(ctx, http.MethodGet, "https://API.example.com/", nil)
	req.Header.Set("Authorization", "Bearer k")
	if _, err := rt.RoundTrip(req); err != nil {
		t.Fatal(err)
	}
	for _, rest := range []string{
		"bucket:" + strings.Repeat("t", 64) + "…d0fd9cf278303f1ef8b3a174ef94e7e9",
		"pause:api.example.com#3e33e5ebc14886c8c6c225d61194ed3b/search",
	} {
		if client.Exists(ctx, "steady:{steady:limiter}:"+rest).Val() != 1 {
			t.Errorf("no %q among %q", rest, client.Keys(ctx, "*").Val())
		}
	}
}

func TestLimiterReadsRecords(t *testing.T) {
	client, ctx := redistest.Start(t).Client(t), t.Context()
	store := newLimitStore(client, limitConfig)
	bucket, now := store.key("bucket:", "acme"), client.Time(ctx).Val()
	for age, want := range map[time.Duration]float64{
		10_000 * time.Second: 2.5,
		-24 * time.Hour:      1.5, // written by a master whose clock was ahead
	} {
		client.Set(ctx, bucket, fmt.Sprintf("1 4 %d", now.Add(-age).UnixMicro()), 0)
		if grant, err := store.Take(ctx, acmeClaim); err != nil || grant.Level < want || grant.Level > want+0.1 {
			t.Errorf("a record %v old: %+v, %v; want level %v", age, grant, err, want)
		}
	}
}

func TestLimiterRefusesBadRecords(t *testing.T) {
	client, ctx := redistest.Start(t).Client(t), t.Context()
	for _, tt := range []struct{ command, key, value, want string }{
		{"set", "bucket:acme", "", "is corrupt"},
		{"set", "bucket:acme", "1 4", "is corrupt"},
		{"set", "bucket:acme", "1 4 5 6", "is corrupt"},
		{"set", "bucket:acme", "1 nan 5", "is corrupt"},
		{"set", "bucket:acme", "1 1e999 5", "is corrupt"},
		{"set", "bucket:acme", "\x00\xff%s\r\n", "is corrupt"},
		{"set", "bucket:acme", "2 4 5", "has format version 2, and this release reads version 1"},
		{"rpush", "bucket:acme", "1 4 5", "is not a string"},
		{"set", "pause:api.example.com", "1 soon", "is corrupt"},
		{"set", "pause:api.example.com", "12 5", "has format version 12"},
		{"set", "replicas", "1", "is not a sorted set"},
	} {
		store := newLimitStore(client, limitConfig)
		key := store.stem + tt.key
		client.FlushAll(ctx)
		client.Do(ctx, tt.command, key, tt.value)
		before := client.Dump(ctx, key).Val()
		_, err := store.Take(ctx, acmeClaim)
		if strings.HasPrefix(tt.key, "pause") && !errors.Is(store.Pause(ctx, acmeClaim.Caller, time.Hour), limiter.ErrBadRecord) {
			t.Errorf("%q: Pause took no notice", tt)
		}
		if !errors.Is(err, limiter.ErrBadRecord) || !strings.Contains(err.Error(), fmt.Sprintf("%q %s", key, tt.want)) {
			t.Errorf("%q: got %v", tt, err)
		}
		if client.Dump(ctx, key).Val() != before {
			t.Errorf("%q: the record was overwritten", tt)
		}
	}
}

// stutter sends each command twice, as go-redis does when a reply is lost, with another's in between.
type stutter struct{ between func() }

func (stutter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (stutter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (s stutter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := next(ctx, cmd); err != nil || !strings.HasPrefix(cmd.Name(), "eval") {
			return err
		}
		s.between()
		return next(ctx, cmd)
	}
}

func TestLimiterScriptsRunTwiceDoNoHarm(t *testing.T) {
	server, ctx := redistest.Start(t), t.Context()
	plain, repeating := server.Client(t), server.Client(t)
	other, store := newLimitStore(plain, limitConfig), newLimitStore(repeating, limitConfig)
	pauseKey, firstPause := store.key("pause:", "paused"), ""
	repeating.AddHook(stutter{func() {
		_, _ = other.Take(ctx, acmeClaim)
		firstPause = plain.Get(ctx, pauseKey).Val()
	}})

	if grant, err := store.Take(ctx, acmeClaim); err != nil || grant.Units != 2.5 || grant.Level != 7.5 {
		t.Errorf("got %+v, %v; want the first run's answer", grant, err)
	}
	if grant, err := other.Take(ctx, acmeClaim); err != nil || int(grant.Level) != 2 {
		t.Errorf("after three claims: %+v, %v; want level 2.5", grant, err)
	}
	if err := store.Pause(ctx, "paused", time.Hour); err != nil || firstPause == "" || plain.Get(ctx, pauseKey).Val() != firstPause {
		t.Errorf("the second run moved the pause from %q (%v)", firstPause, err)
	}
}

func TestLimiterCountsLiveReplicas(t *testing.T) {
	client, ctx := redistest.Start(t).Client(t), t.Context()
	for want := 1; want <= 3; want++ {
		store := newLimitStore(client, limitConfig)
		client.ZAdd(ctx, store.stem+"replicas", redis.Z{Member: "dead", Score: float64(time.Now().Add(-time.Minute).UnixMicro())})
		if grant, err := store.Take(ctx, acmeClaim); err != nil || grant.Replicas != want {
			t.Errorf("got %+v, %v; want %d replicas", grant, err, want)
		}
	}
}

// The limiter probes with empty claims. If they passed, it would leave an outage only to fall back in.
func TestAnEmptyClaimFailsOnAFullRedis(t *testing.T) {
	store := newLimitStore(redistest.Start(t, "--maxmemory", "1").Client(t), limitConfig)
	for range 2 { // the first also signs the roll of replicas
		if _, err := store.Take(t.Context(), limiter.Claim{Rate: 1, Burst: 1}); err == nil || errors.Is(err, limiter.ErrBadRecord) {
			t.Errorf("got %v, want Redis's own error", err)
		}
	}
}

func TestLimiterRidesOutAnOutage(t *testing.T) {
	configure := func(args ...any) func(*redistest.Server, testing.TB) {
		return func(s *redistest.Server, t testing.TB) {
			if err := s.Client(t).Do(t.Context(), args...).Err(); err != nil {
				t.Fatal(err)
			}
		}
	}
	for name, outage := range map[string]struct {
		begin, end func(*redistest.Server, testing.TB)
	}{
		"frozen": {(*redistest.Server).Pause, (*redistest.Server).Resume},
		"killed": {func(s *redistest.Server, _ testing.TB) { s.Kill() }, (*redistest.Server).Restart},
		"full":   {configure("config", "set", "maxmemory", 1), configure("config", "set", "maxmemory", 0)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			// This client would wait for a frozen server for ever, whatever its context says.
			client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
			defer func() { _ = client.Close() }()
			rt := limiter.New(limiter.Config{Rate: 1000, Store: NewLimiter(client, Config{})}).Wrap(
				transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
					return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
				}))
			down := false
			ctx := transport.WithObservers(t.Context(), transport.ObserverFunc(func(_ context.Context, e transport.Event) {
				down = e.Kind == transport.EventStoreDown || down && e.Kind != transport.EventStoreUp
			}))
			callUntil := func(wantDown bool, atLeast time.Duration) {
				t.Helper()
				for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
					if _, err := rt.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/", nil)); err != nil {
						t.Fatal(err)
					}
					if down == wantDown && time.Since(began) >= atLeast {
						return
					}
					if time.Since(began) > 30*time.Second || wantDown && !down {
						t.Fatalf("down is %v", down)
					}
				}
			}
			callUntil(false, 0)
			outage.begin(server, t)
			callUntil(true, 1500*time.Millisecond) // long enough for a probe, which must fail
			outage.end(server, t)
			callUntil(false, 0)
		})
	}
}

func FuzzParseResults(f *testing.F) {
	zeros := strings.Repeat("\x00", resultHead-1)
	for _, seed := range []string{"", "1", zeros + "\x00\x00", zeros + "\x02is corrupt\x00", zeros + "\x03\x00", zeros + "\x01no end"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		results, ok := parseResults(reply, []string{"a", "b"})
		if ok && reply != "" && (len(reply) <= len(results)*resultHead || reply[len(reply)-1] != 0) {
			t.Errorf("accepted %q", reply)
		}
	})
}
