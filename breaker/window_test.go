package breaker

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestTheWindowForgetsBucketByBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWindow(10 * time.Second)
		for i, step := range []struct {
			after time.Duration
			want  float64
		}{{0, 1}, {time.Second, 2}, {8 * time.Second, 3}, {time.Second, 3}, {time.Second, 3}, {9 * time.Second, 2}, {time.Hour, 1}} {
			time.Sleep(step.after)
			w.current().successes++
			if got := w.sum().successes; got != step.want {
				t.Errorf("step %d: %v successes, want %v", i, got, step.want)
			}
		}
	})
}
