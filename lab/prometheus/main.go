// Command prometheus serves a stack's metrics to Prometheus, and its live state to a browser. To have
// something to show, it calls a local provider that has a quota, errors, and an outage every minute.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/observe/otelsteady"
	"github.com/steady/steady/observe/statepage"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

func main() {
	port, length, err := parseFlags(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Metrics:    http://%[1]s/metrics\nLive state: http://%[1]s/debug/steady\nRunning for %v; Ctrl-C stops sooner.\n", listener.Addr(), length)

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	time.AfterFunc(length, stop)
	if err := run(ctx, listener); err != nil {
		log.Fatal(err)
	}
}

func parseFlags(args []string) (port int, length time.Duration, err error) {
	flags := flag.NewFlagSet("prometheus", flag.ExitOnError)
	flags.IntVar(&port, "port", 9464, "the loopback port to serve on; 0 picks a free one")
	flags.DurationVar(&length, "for", 5*time.Minute, "how long to run")
	_ = flags.Parse(args) // it exits on an error
	return port, length, errors.Join(
		check.Between("-port", float64(port), 0, 65535),
		check.Field("-for", length, length > 0, "must be above 0"),
		check.Field("an argument", flags.Arg(0), flags.NArg() == 0, "must be a flag"))
}

// newObserver returns an observer, and the handler that Prometheus scrapes.
func newObserver() (*otelsteady.Observer, http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return nil, nil, err
	}
	meters := metric.NewMeterProvider(metric.WithReader(exporter))
	observer := otelsteady.New(otelsteady.Config{MeterProvider: meters, Name: "search"})
	return observer, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

func run(ctx context.Context, listener net.Listener) error {
	observer, metrics, err := newObserver()
	if err != nil {
		return err
	}
	slow := observe.NewSlowCalls(observe.SlowConfig{})
	stack := steady.New(steady.Config{Observers: []transport.Observer{observer, slow, observe.Slog(slog.Default())}})
	if _, err := observer.Watch(stack); err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("/metrics", metrics)
	mux.Handle("/debug/steady", statepage.HandlerWithCalls(slow, stack))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()

	api := steadytest.NewProvider(steadytest.Config{Rate: 40, Latency: 50 * time.Millisecond, Jitter: 200 * time.Millisecond, ErrorRate: 0.08})
	upstream := httptest.NewServer(api)
	defer upstream.Close()
	play(ctx, &http.Client{Transport: stack, Timeout: 10 * time.Second}, api, upstream.URL)

	_ = server.Close() // Serve reports what matters
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
