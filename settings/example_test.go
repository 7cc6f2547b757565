package settings_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/settings"
	"github.com/steady/steady/transport"
)

func ExampleLoad() {
	stacks, err := settings.Load("steady.yaml", settings.Config{})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: stacks} // give this client to any SDK
	_ = client
}

func ExampleConfig() {
	logs := observe.Slog(slog.Default())
	stacks, err := settings.Load("steady.yaml", settings.Config{
		Stack: func(string) steady.Config {
			return steady.Config{Observers: []transport.Observer{logs}}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = stacks
}

var (
	stacks *settings.Transport
	server *http.Server
)

func ExampleTransport_Reload() {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() {
		for range hangups {
			if err := stacks.Reload(); err != nil {
				slog.Error("keeping the old settings", "error", err)
			}
		}
	}()
}

func ExampleTransport_Stack() {
	payments, err := stacks.Stack("payments")
	if err != nil {
		log.Fatal(err)
	}
	if err := payments.Breaker().Force("api.stripe.com", breaker.Open); err != nil {
		log.Fatal(err)
	}
	payments.Breaker().Release("api.stripe.com") // once the incident is over
}

func ExampleTransport_Drain() {
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	<-interrupted.Done()

	grace, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	handlers, cancelHandlers := context.WithTimeout(grace, 5*time.Second)
	defer cancelHandlers()
	_ = server.Shutdown(handlers) // take no new work, and give the handlers 5 s to make their calls
	if err := errors.Join(stacks.Drain(grace), server.Shutdown(grace)); err != nil {
		slog.Error("exiting with work in flight", "error", err)
	}
}
