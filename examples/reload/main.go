// Command reload places orders with a local provider while its settings file changes, and drains on an
// interrupt. No call fails, and the provider's quota is learned only once.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/settings"
	"github.com/steady/steady/steadytest"
)

// quota is what the provider admits in a second. The client is not told.
const quota = 100

func main() {
	file := flag.String("settings", "", "a file of your own to edit; by default the program edits a temporary one")
	flag.Parse()
	if err := serve(*file); err != nil {
		log.Fatal(err)
	}
}

func serve(file string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if file == "" {
		dir, err := os.MkdirTemp("", "steady-reload")
		if err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		if file, err = playOperator(ctx, dir); err != nil {
			return err
		}
	}
	provider := newProvider()
	server := httptest.NewServer(provider)
	defer server.Close()
	fmt.Printf("Reading %s every second. Press Ctrl-C to drain.\n", file)
	return (&shop{url: server.URL, provider: provider}).run(ctx, file, os.Stdout)
}

func newProvider() *steadytest.Provider {
	return steadytest.NewProvider(steadytest.Config{Rate: quota, Burst: 20, Latency: 200 * time.Millisecond})
}

// run places orders until ctx ends, and then drains.
func (s *shop) run(ctx context.Context, file string, out io.Writer) error {
	stacks, err := settings.Load(file, settings.Config{
		Stack: func(string) steady.Config { return steady.Config{Base: s.base} },
	})
	if err != nil {
		return err
	}
	s.open(&http.Client{Transport: stacks})

	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticker.C:
			if err := stacks.Reload(); err != nil {
				fmt.Fprintln(out, "keeping the old settings:", err)
			}
			s.report(out, stacks.Snapshot())
		case <-ctx.Done():
		}
	}

	began := time.Now()
	grace, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	s.draining.Store(true)
	if err := stacks.Drain(grace); err != nil {
		return err
	}
	s.workers.Wait()
	fmt.Fprintf(out, "Drained in %v: %d orders placed, %d turned away, %d failed. The provider has %d.\n",
		time.Since(began).Round(time.Millisecond), s.placed.Load(), s.turnedAway.Load(), s.failed.Load(), len(s.provider.Ledger().Effects))
	if s.failed.Load() > 0 {
		return errors.New("some orders failed")
	}
	return nil
}
