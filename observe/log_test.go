package observe_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

type logLine struct {
	Level, Msg, Host, Tenant, Reason, Error string
	Status, Held                            int
	HeldRetry                               int `json:"held_retry"`
}

// testLog is one logger, and a way to make observers of it.
type testLog struct {
	bytes.Buffer
	observer func() transport.Observer
}

// take returns the lines written since it was last called.
func (l *testLog) take(t *testing.T) (lines []logLine) {
	t.Helper()
	for text := range strings.Lines(l.String()) {
		var line logLine
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		line.Level = strings.ToLower(line.Level)
		lines = append(lines, line)
	}
	l.Reset()
	return lines
}

func withEachLogger(t *testing.T, level slog.Level, test func(*testing.T, *testLog)) {
	var toSlog, toZap testLog
	slogger := slog.New(slog.NewJSONHandler(&toSlog, &slog.HandlerOptions{Level: level}))
	zapLevel, _ := zapcore.ParseLevel(level.String())
	zapper := zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(zap.NewProductionEncoderConfig()), zapcore.Lock(zapcore.AddSync(&toZap)), zapLevel))
	toSlog.observer = func() transport.Observer { return observe.Slog(slogger) }
	toZap.observer = func() transport.Observer { return observe.Zap(zapper) }
	for name, log := range map[string]*testLog{"slog": &toSlog, "zap": &toZap} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, log) }) })
	}
}

func TestLevels(t *testing.T) {
	withEachLogger(t, slog.LevelDebug, func(t *testing.T, log *testLog) {
		for level, events := range map[string][]transport.Event{
			"debug": {
				{Kind: call, Status: 200}, {Kind: call, Status: 404}, {Kind: call, Err: context.Canceled}, {Kind: call, Err: &transport.Refusal{}},
				{Kind: hedge}, {Kind: transport.EventQueued}, {Kind: transport.EventQuota}, {Kind: transport.EventReplay},
				{Kind: transport.EventFallback, Reason: "answered"}, {Kind: "of a later release"},
			},
			"info": {
				{Kind: retry}, {Kind: transport.EventGiveUp}, {Kind: transport.EventPause}, {Kind: transport.EventStoreUp},
				{Kind: transport.EventBreaker, Reason: "closed"},
			},
			"warn": {
				{Kind: call, Status: 429}, {Kind: call, Status: 500}, {Kind: call, Err: context.DeadlineExceeded}, {Kind: transport.EventRefusal},
				{Kind: transport.EventBreaker, Reason: "open"}, {Kind: transport.EventFallback, Status: 401, Reason: "unauthorized"},
				{Kind: transport.EventFallback, Key: fallback.LastResort, Reason: "answered"}, {Kind: transport.EventStoreEvicts},
			},
			"error": {{Kind: transport.EventStoreDown}},
		} {
			for _, e := range events {
				log.observer().Observe(t.Context(), e)
				if lines := log.take(t); len(lines) != 1 || lines[0].Level != level || lines[0].Status != e.Status {
					t.Errorf("%+v logged %+v, want one line at %s", e, lines, level)
				}
			}
		}
	})
}

func TestAHealthyCallIsSilentAtInfo(t *testing.T) {
	withEachLogger(t, slog.LevelInfo, func(t *testing.T, log *testLog) {
		send(t.Context(), observe.New(log.observer()).Wrap(healthy))
		log.observer().Observe(layer.WithKind(t.Context(), transport.AttemptHedge), transport.Event{Kind: transport.EventRefusal})
		if log.Len() != 0 {
			t.Errorf("logged %s", log)
		}
	})
}

func TestNoSecretIsLogged(t *testing.T) {
	withEachLogger(t, slog.LevelDebug, func(t *testing.T, log *testLog) {
		leaky := errors.New(`invalid header value "Bearer hunter2"`)
		refusal := &transport.Refusal{Err: fmt.Errorf("hunter2: %w", errors.Join(errors.New("the store is down"), leaky))}
		for _, err := range []error{leaky, refusal} {
			send(t.Context(), observe.New(log.observer()).Wrap(answering(0, err)))
		}
		if strings.Contains(log.String(), "hunter2") {
			t.Errorf("logged %s", log)
		}
		if lines := log.take(t); lines[0].Error != "other" || lines[1].Error != "refused" || lines[1].Reason != "the store is down" {
			t.Errorf("logged %+v", lines)
		}
	})
}

func TestNamesStayTextAndShort(t *testing.T) {
	withEachLogger(t, slog.LevelInfo, func(t *testing.T, log *testLog) {
		const forged = "a\"}\n{\"level\":\"error\"}\x1b[2J"
		log.observer().Observe(t.Context(), transport.Event{Kind: retry, Tenant: forged, Host: strings.Repeat("h", 1<<20)})
		if lines := log.take(t); len(lines) != 1 || lines[0].Tenant != forged || len(lines[0].Host) > 200 {
			t.Errorf("logged %.300v", lines)
		}
	})
}

func TestNestedStacksWithOneLoggerLogOnce(t *testing.T) {
	withEachLogger(t, slog.LevelInfo, func(t *testing.T, log *testLog) {
		send(t.Context(), observe.New(log.observer()).Wrap(observe.New(log.observer()).Wrap(emitting(retry, answering(500, nil)))))
		if lines := log.take(t); len(lines) != 2 {
			t.Errorf("logged %+v, want a retry and a failure", lines)
		}
	})
}

func TestAnOutageIsLoggedInBrief(t *testing.T) {
	withEachLogger(t, slog.LevelInfo, func(t *testing.T, log *testLog) {
		layer := observe.New(log.observer())
		for range 2 {
			var calls sync.WaitGroup
			for i := range 1000 {
				ctx := transport.WithTenant(t.Context(), fmt.Sprint(i))
				calls.Go(func() { send(ctx, layer.Wrap(emitting(retry, answering(http.StatusBadGateway, nil)))) })
			}
			calls.Wait()
			if lines := log.take(t); len(lines) != 6 {
				t.Fatalf("%d lines, want 3 retries and 3 failures", len(lines))
			}

			time.Sleep(30 * time.Second)
			send(t.Context(), layer.Wrap(healthy))
			send(t.Context(), layer.Wrap(healthy))
			want := logLine{Level: "warn", Msg: "steady: log lines held back", Held: 1994, HeldRetry: 997}
			if lines := log.take(t); len(lines) != 1 || lines[0] != want {
				t.Fatalf("after the period: %+v, want %+v", lines, want)
			}
		}
	})
}

func TestManyHostsNeitherFloodNorHideABreaker(t *testing.T) {
	withEachLogger(t, slog.LevelInfo, func(t *testing.T, log *testLog) {
		observer := log.observer()
		for i := range 10_000 {
			observer.Observe(t.Context(), transport.Event{Kind: retry, Host: fmt.Sprint(i)})
		}
		observer.Observe(t.Context(), transport.Event{Kind: transport.EventBreaker, Reason: "open"})
		if lines := log.take(t); len(lines) != 21 || lines[20].Msg != "steady: breaker opened" {
			t.Errorf("%d lines, ending with %+v", len(lines), lines[len(lines)-1])
		}
	})
}

func TestLinesHeldBackAppearAtDebug(t *testing.T) {
	withEachLogger(t, slog.LevelDebug, func(t *testing.T, log *testLog) {
		observer := log.observer()
		for range 4 {
			observer.Observe(t.Context(), transport.Event{Kind: retry})
		}
		if lines := log.take(t); len(lines) != 4 || lines[2].Level != "info" || lines[3].Level != "debug" {
			t.Errorf("logged %+v", lines)
		}
	})
}
