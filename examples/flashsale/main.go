// Flashsale plays a ninefold spike of orders through three clients, and compares how they fare.
// It needs no network, key or set-up: each client gets a provider of its own on loopback.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/steady/steady/steadytest"
)

func main() {
	s, plotFile, err := parseFlags(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	if err := run(s, plotFile, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

var hints = map[string]steadytest.Hints{"headers": steadytest.QuotaHeaders, "retry-after": steadytest.RetryAfter, "none": steadytest.NoHints}

func parseFlags(args []string) (s sale, plotFile string, err error) {
	flags := flag.NewFlagSet("flashsale", flag.ExitOnError)
	flags.Float64Var(&s.load, "load", 50, "orders a second outside the spike, from 1 to 500")
	flags.Float64Var(&s.quota, "quota", 200, "requests a second that the provider admits, from 1 to 100000")
	flags.DurationVar(&s.length, "length", 12*time.Second, "how long orders arrive, from 1s to 5m; the spike is a quarter of it")
	flags.DurationVar(&s.deadline, "deadline", 10*time.Second, "each order's deadline, from 100ms to 1m")
	flags.StringVar(&s.hints, "hints", "headers", "what the provider says of its quota: headers, retry-after or none")
	flags.BoolVar(&s.keys, "keys", false, "give every client's orders an idempotency key")
	flags.BoolVar(&s.lasting, "lasting", false, "make the spike last for the rest of the sale; try it with -deadline 2s -length 30s")
	flags.BoolVar(&s.noisy, "noisy", false, "have one tenant cause the whole spike, beside ten quiet ones")
	flags.StringVar(&plotFile, "plot", "", "write an SVG of the run to this `file`")
	_ = flags.Parse(args) // it exits on an error
	s.serve = overLoopback
	_, known := hints[s.hints]
	return s, plotFile, errors.Join(
		checkFlag("-load", s.load, s.load >= 1 && s.load <= 500, "must be from 1 to 500"),
		checkFlag("-quota", s.quota, s.quota >= 1 && s.quota <= 100_000, "must be from 1 to 100000"),
		checkFlag("-length", s.length, s.length >= time.Second && s.length <= 5*time.Minute, "must be from 1s to 5m"),
		checkFlag("-deadline", s.deadline, s.deadline >= 100*time.Millisecond && s.deadline <= time.Minute, "must be from 100ms to 1m"),
		checkFlag("-hints", s.hints, known, "must be headers, retry-after or none"),
		checkFlag("an argument", flags.Arg(0), flags.NArg() == 0, "must be a flag"))
}

// checkFlag is nil if ok holds, and otherwise says which rule the value breaks.
func checkFlag[T any](name string, value T, ok bool, rule string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%s is %v: %s", name, value, rule)
}

func run(s sale, plotFile string, out io.Writer) error {
	if plotFile != "" { // find out now, not after the sale
		if err := os.WriteFile(plotFile, nil, 0o644); err != nil {
			return fmt.Errorf("-plot: %w", err)
		}
	}
	s.describe(out)
	shops := s.play(out)

	fmt.Fprintln(out)
	columns := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, row := range s.table(shops) {
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	if err := columns.Flush(); err != nil {
		return err
	}
	fmt.Fprintln(out, "\np50 and p99 are of the orders that succeeded, waits included.")
	if plotFile == "" {
		return nil
	}
	return os.WriteFile(plotFile, plot(s, shops), 0o644)
}

func (s sale) describe(out io.Writer) {
	from, to := s.spike()
	fmt.Fprintf(out, "%v orders a second for %v, and %v a second from %v to %v. Each has %v to succeed.\n",
		s.load, s.length, s.load*spikeFactor, from, to, s.deadline)
	if s.noisy {
		fmt.Fprintf(out, "The extra orders are all one tenant's. The rest come from %d quiet ones.\n", quietTenants)
	}
	fmt.Fprintf(out, "The provider admits %v requests a second, fails %v%% of them and loses %v%% of its replies.\n",
		s.quota, 100*errorRate, 100*lostRate)
	fmt.Fprintf(out, "Each client has its own copy of it, and none is told the quota.\n\n")
	for _, c := range clients {
		fmt.Fprintf(out, "  %-16s %s\n", c.name, c.given)
	}
	if s.keys {
		fmt.Fprintf(out, "\nEvery order comes with an idempotency key.\n\n")
	} else {
		fmt.Fprintf(out, "\nOnly steady adds idempotency keys; -keys gives them to all three.\n\n")
	}
}

func (s sale) table(shops []*shop) [][]string {
	rows := [][]string{{"Client", "Orders", "Succeeded", "429s", "Duplicates", "p50", "p99"}}
	if s.noisy {
		rows[0] = append(rows[0], "Quiet tenants' orders")
	}
	for _, shop := range shops {
		ledger := shop.provider.Ledger()
		row := []string{
			shop.name, strconv.Itoa(shop.offered), fmt.Sprintf("%.2f%%", 100*shop.successRate()),
			strconv.Itoa(ledger.Throttled), strconv.Itoa(ledger.Duplicates), shop.percentile(50), shop.percentile(99),
		}
		if s.noisy {
			row = append(row, fmt.Sprintf("%.2f%%", 100*shop.quietSuccessRate()))
		}
		rows = append(rows, row)
	}
	return rows
}
