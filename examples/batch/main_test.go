package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestResultsInOrderAndOneErrorEach(t *testing.T) {
	var results, log, want strings.Builder
	r, err := batch{items: 300, workers: 16, quota: 150, badEvery: 100, print: true}.run(t.Context(), &results, &log)
	if err == nil || r.done != 300 || r.failed != 3 {
		t.Errorf("%+v, %v\n%s", r, err, &log)
	}
	for n := 1; n <= 300; n++ {
		if n%100 != 0 {
			fmt.Fprintf(&want, "%d [%d 0.5 -0.5]\n", n, n%100) // the provider puts the input's length first
		} else if strings.Count(log.String(), fmt.Sprintf("item %d: 400", n)) != 1 {
			t.Errorf("want one error for item %d in\n%s", n, &log)
		}
	}
	if results.String() != want.String() {
		t.Errorf("results:\n%s", &results)
	}
}

// interrupter ends a run at its first result.
type interrupter context.CancelFunc

func (stop interrupter) Write(p []byte) (int, error) {
	stop()
	return len(p), nil
}

func TestAnInterruptFailsNoItem(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var log strings.Builder
	r, err := batch{items: 1000, workers: 4, quota: 2, print: true}.run(ctx, interrupter(stop), &log)
	if !errors.Is(err, context.Canceled) || r.failed != 0 {
		t.Errorf("%+v, %v\n%s", r, err, &log)
	}
}

func TestPoolIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, window = 4, 50
		var read, running atomic.Int64
		endless := func(yield func(int64) bool) {
			for more := true; more; {
				more = yield(read.Add(1))
			}
		}
		do := func(_ context.Context, n int64) (int64, error) {
			defer running.Add(-1)
			if running.Add(1) > workers {
				t.Error("too many at once")
			}
			if time.Sleep(time.Millisecond); n%300 == 1 {
				time.Sleep(time.Hour) // the rest have all the time that they need to run ahead
			}
			return n, nil
		}
		var taken int64
		for got := range inOrder(t.Context(), endless, workers, window, do) {
			if taken++; got.value != taken || read.Load() > taken+window+1 {
				t.Fatalf("result %d is %d, with %d items read", taken, got.value, read.Load())
			}
			if taken == 1000 {
				break // and synctest fails the test if a goroutine stays
			}
		}
	})
}

func TestBadFlags(t *testing.T) {
	_, err := parseFlags(strings.Fields("-items 0 -workers 0 -quota NaN -bad -1 stray"))
	for _, want := range []string{"-items is 0", "-workers is 0", "-quota is NaN", "-bad is -1", "stray"} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.HasPrefix(err.Error(), ".") {
			t.Errorf("want %q in: %v", want, err)
		}
	}
}
