// Batch fetches embeddings for thousands of items through a bounded pool of workers, as fast as a
// quota that it is not told allows. It needs no network, key or set-up: the provider is on loopback.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// window is how far the workers may run ahead of the oldest unfinished item.
const window = 4096

type batch struct {
	items, workers, badEvery int
	quota                    float64
	print                    bool
}

func main() {
	b, err := parseFlags(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	_, err = b.run(ctx, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func parseFlags(args []string) (b batch, err error) {
	flags := flag.NewFlagSet("batch", flag.ExitOnError)
	flags.IntVar(&b.items, "items", 5000, "how many items, at least 1")
	flags.IntVar(&b.workers, "workers", 64, "how many calls at once, from 1 to 1000")
	flags.Float64Var(&b.quota, "quota", 500, "requests a second that the provider admits, from 1 to 100000")
	flags.IntVar(&b.badEvery, "bad", 0, "make every `N`th item one that the provider rejects")
	flags.BoolVar(&b.print, "print", false, "print each result to standard output, in order")
	_ = flags.Parse(args) // it exits on an error
	return b, errors.Join(
		checkFlag("-items", b.items, b.items >= 1, "must be at least 1"),
		checkFlag("-workers", b.workers, b.workers >= 1 && b.workers <= 1000, "must be from 1 to 1000"),
		checkFlag("-quota", b.quota, b.quota >= 1 && b.quota <= 100_000, "must be from 1 to 100000"),
		checkFlag("-bad", b.badEvery, b.badEvery >= 0, "must not be negative"),
		checkFlag("an argument", flags.Arg(0), flags.NArg() == 0, "must be a flag"))
}

// checkFlag is nil if ok holds, and otherwise says which rule the value breaks.
func checkFlag[T any](name string, value T, ok bool, rule string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%s is %v: %s", name, value, rule)
}

// report is how a run went.
type report struct {
	done, failed, throttled int
	took, least             time.Duration // least is what the quota allows for the requests admitted
}

func (b batch) run(ctx context.Context, results, log io.Writer) (report, error) {
	p := steadytest.NewProvider(steadytest.Config{Rate: b.quota, Latency: 20 * time.Millisecond, Jitter: 20 * time.Millisecond, ErrorRate: 0.02, LostRate: 0.01})
	server := httptest.NewServer(p)
	defer server.Close()
	fmt.Fprintf(log, "%d items on %d workers. The provider admits %v requests a second, and fails or loses 3%% of them.\n", b.items, b.workers, b.quota)

	// Nobody is waiting for one item, so it may be patient. An embedding is safe to ask for twice.
	// The workers bound the load, so no item need be given up to a retry budget.
	patient := retry.Config{MaxAttempts: 8, Budget: retry.Budget{Disabled: true}}
	client := &http.Client{Transport: steady.New(steady.Config{Retry: patient})}
	ctx = transport.WithMaxWait(ctx, time.Hour)
	ctx = transport.WithRepeatable(ctx, transport.RepeatAnywhere)

	began := time.Now()
	r, err := b.collect(ctx, inOrder(ctx, b.each, b.workers, window, embedder{client, server.URL}.embed), results, log)

	ledger := p.Ledger()
	afterBurst := max(0, float64(ledger.Requests-ledger.Throttled)-b.quota)
	r.throttled, r.took, r.least = ledger.Throttled, time.Since(began), time.Duration(afterBurst/b.quota*float64(time.Second))
	fmt.Fprintf(log, "%d done, %d failed, in %.1fs; the quota allows no less than %.1fs. Of %d requests, %d drew a 429.\n",
		r.done, r.failed, r.took.Seconds(), r.least.Seconds(), ledger.Requests, r.throttled)
	if err == nil && r.failed > 0 {
		err = fmt.Errorf("%d of %d items failed", r.failed, b.items)
	}
	return r, errors.Join(context.Cause(ctx), err)
}

// collect takes the results in order, and keeps none of them. It stops at the first that was interrupted.
func (b batch) collect(ctx context.Context, all iter.Seq[result[item, []float64]], results, log io.Writer) (r report, err error) {
	shown := time.Now()
	for got := range all {
		if got.err != nil && ctx.Err() != nil {
			break
		}
		r.done++
		if got.err != nil {
			r.failed++
			fmt.Fprintf(log, "item %d: %v\n", got.item.number, got.err)
		} else if b.print {
			if _, err := fmt.Fprintln(results, got.item.number, got.value); err != nil {
				return r, err
			}
		}
		if time.Since(shown) >= time.Second {
			shown = time.Now()
			fmt.Fprintf(log, "%3.0f%%  %d done, %d failed\n", 100*float64(r.done)/float64(b.items), r.done, r.failed)
		}
	}
	return r, nil
}
