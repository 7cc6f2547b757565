package observe_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/observe/statepage"
	"github.com/steady/steady/transport"
)

func ExampleTrackTimeline() {
	server := newServer()
	defer server.Close()
	client := &http.Client{Transport: steady.New(steady.Config{})}
	callTheAPI := func(ctx context.Context) error { // stands in for an SDK's method
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
	ctx := context.Background()

	ctx, timeline := observe.TrackTimeline(ctx)
	err := callTheAPI(ctx)
	if t := timeline(); err != nil || t.Duration > 5*time.Second {
		log.Print(t)
	}

	for _, part := range timeline().Parts {
		if part.Kind == "attempt" {
			fmt.Println(part.Reason, part.Status)
		}
	}
	// Output: first 200
}

func ExampleSlowCalls() {
	logger, admin := slog.Default(), http.NewServeMux()

	slow := observe.NewSlowCalls(observe.SlowConfig{Threshold: 2 * time.Second, Log: observe.Slog(logger)})
	stack := steady.New(steady.Config{Observers: []transport.Observer{slow}})
	admin.Handle("/debug/steady", statepage.HandlerWithCalls(slow, stack))

	fmt.Println(len(slow.Recent()), "slow calls so far")
	// Output: 0 slow calls so far
}

func ExampleSlog() {
	logger := slog.Default()

	stack := steady.New(steady.Config{Observers: []transport.Observer{observe.Slog(logger)}})
	client := &http.Client{Transport: stack}

	client.CloseIdleConnections()
}
