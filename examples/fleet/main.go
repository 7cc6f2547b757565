// Fleet runs several processes against one provider, which has a quota and ignores idempotency keys.
// Every process sends every order. It does so twice, first with each process on its own and then with
// duplicate suppression and the rate limit shared through Redis, and prints the provider's ledger.
//
//	go run ./examples/fleet [-redis ADDR]
//
// Without -redis it starts redis-server from the PATH.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/google/uuid"

	"github.com/steady/steady/steadytest"
)

// jobVariable holds the job of a process that is a replica.
const jobVariable = "STEADY_FLEET_JOB"

type options struct {
	redis             string
	processes, orders int
	rate              float64
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if text := os.Getenv(jobVariable); text != "" {
		err = replica(ctx, text)
	} else {
		var o options
		flag.StringVar(&o.redis, "redis", "", "`address` of a Redis to use, in place of starting one")
		flag.IntVar(&o.processes, "processes", 4, "number of processes")
		flag.IntVar(&o.orders, "orders", 300, "number of orders, each sent by every process")
		flag.Float64Var(&o.rate, "rate", 100, "the provider's quota, in requests a second")
		flag.Parse()
		if flag.NArg() > 0 {
			flag.Usage()
			os.Exit(2)
		}
		err = run(ctx, o, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, out io.Writer) error {
	if o.processes < 1 || o.orders < 1 || !(o.rate >= 1 && o.rate <= 1e6) {
		return errors.New("-processes and -orders must be at least 1, and -rate from 1 to a million")
	}
	if o.redis == "" {
		addr, stop, err := startRedis(ctx)
		if err != nil {
			return fmt.Errorf("%w\nOr name a running Redis with -redis ADDR", err)
		}
		defer stop()
		o.redis = addr
	} else if err := ping(ctx, o.redis); err != nil {
		return fmt.Errorf("no Redis at %s: %w", o.redis, err)
	}

	fmt.Fprintf(out, "%d processes each send the same %d orders to a provider that allows %v requests a second.\n\n", o.processes, o.orders, o.rate)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "fleet\torders placed\tduplicates\t429s\tanswered\treplayed\tfailed\tseconds\t")
	for _, round := range []struct{ name, redis string }{{"each alone", ""}, {"on Redis", o.redis}} {
		fmt.Fprintf(out, "Running %s...\n", round.name)
		start := time.Now()
		ledger, sum, err := play(ctx, o, round.redis)
		if err != nil {
			return err
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%.1f\t\n", round.name,
			len(ledger.Effects), ledger.Duplicates, ledger.Throttled, sum.Answered, sum.Replayed, sum.Failed, time.Since(start).Seconds())
	}
	fmt.Fprintln(out)
	return table.Flush()
}

// play runs the processes against a new provider, and sums their reports.
func play(ctx context.Context, o options, redisAddr string) (steadytest.Ledger, report, error) {
	shop := steadytest.NewProvider(steadytest.Config{Rate: o.rate, Hints: steadytest.NoHints, Latency: 20 * time.Millisecond, IgnoreKeys: true})
	server := httptest.NewServer(shop)
	defer server.Close()
	// A prefix for each run, so that a Redis of your own replays nothing from the last.
	work := job{Provider: server.URL, Redis: redisAddr, Prefix: "fleet-" + uuid.NewString() + ":", Orders: o.orders, Rate: o.rate}

	reports, errs := make([]report, o.processes), make([]error, o.processes)
	var processes sync.WaitGroup
	for i := range reports {
		processes.Go(func() { reports[i], errs[i] = spawn(ctx, work) })
	}
	processes.Wait()
	var sum report
	for _, r := range reports {
		sum = report{sum.Answered + r.Answered, sum.Replayed + r.Replayed, sum.Failed + r.Failed}
	}
	return shop.Ledger(), sum, errors.Join(errs...)
}

func spawn(ctx context.Context, work job) (r report, err error) {
	self, err := os.Executable()
	if err != nil {
		return r, err
	}
	text, err := json.Marshal(work)
	if err != nil {
		return r, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), jobVariable+"="+string(text)), os.Stderr
	if text, err = cmd.Output(); err == nil {
		err = json.Unmarshal(text, &r)
	}
	return r, err
}
