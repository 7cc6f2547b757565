package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/steadytest"
)

func TestReloadsUnderLoadAndThenDrains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const length = 11500 * time.Millisecond
		ctx, interrupt := context.WithTimeout(t.Context(), length)
		defer interrupt()
		file, err := playOperator(ctx, t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		provider := newProvider()
		s := &shop{url: "http://shop.test", base: steadytest.InMemory(t, provider), provider: provider}
		var out strings.Builder
		began := time.Now()
		if err := s.run(ctx, file, &out); err != nil || time.Since(began) > length+200*time.Millisecond {
			t.Errorf("it ended after %v with %v", time.Since(began), err)
		}
		t.Log("\n" + out.String())

		rates, throttled := map[int]bool{}, []int(nil)
		for line := range strings.Lines(out.String()) {
			var rate, learned, waiting, placed, failed, refusals int
			const format = "file's rate %d/s learned quota %d/s waiting %d placed %d failed %d 429s %d"
			if _, err := fmt.Sscanf(line, format, &rate, &learned, &waiting, &placed, &failed, &refusals); err != nil {
				continue
			}
			// Each line is written straight after a reload, with no time to learn the quota again.
			if rates[rate], throttled = true, append(throttled, refusals); learned < quota*0.9 || learned > quota*1.1 || waiting == 0 {
				t.Errorf("want a learned quota, and calls waiting: %s", line)
			}
		}
		if !rates[500] || !rates[40] || !strings.Contains(out.String(), ":7: stacks.orders.rate must be") {
			t.Fatal("want both good rates in force, and the slip refused")
		}
		if toLearn := throttled[0]; throttled[len(throttled)-1]-toLearn >= toLearn/2 {
			t.Errorf("the reloads drew 429s as learning does; the totals were %v", throttled)
		}
		if ledger := provider.Ledger(); len(ledger.Effects) != int(s.placed.Load()) || ledger.Duplicates != 0 || s.turnedAway.Load() != 60 {
			t.Errorf("the provider has %d orders, and %d duplicates", len(ledger.Effects), ledger.Duplicates)
		}
	})
}

// A drain retries nothing, so a call in flight may end with a 429. That order has had no effect.
func TestAnOrderThatIsThrottledDuringTheDrainIsTurnedAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer interrupt()
		slowToRefuse := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		s := &shop{url: "http://shop.test", base: steadytest.InMemory(t, slowToRefuse), provider: newProvider()}
		if err := s.run(ctx, "steady.yaml", io.Discard); err != nil || s.turnedAway.Load() != 60 {
			t.Errorf("%d were turned away and %d failed: %v", s.turnedAway.Load(), s.failed.Load(), err)
		}
	})
}

func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_THE_COMMAND") != "" {
		main()
		return
	}
	m.Run()
}

func TestARealInterruptDrains(t *testing.T) {
	if testing.Short() || runtime.GOOS == "windows" {
		t.Skip("slow, and needs signals")
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), "RUN_AS_THE_COMMAND=1"), os.Stderr
	pipe, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	out := bufio.NewReader(pipe)
	for line := ""; !strings.Contains(line, "rate  40/s") && err == nil; {
		line, err = out.ReadString('\n')
	}
	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Error(err)
	}
	rest, _ := io.ReadAll(out)
	if err := cmd.Wait(); err != nil || !strings.Contains(string(rest), "60 turned away, 0 failed") {
		t.Errorf("%v\n%s", err, rest)
	}
}
