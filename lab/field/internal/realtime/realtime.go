// Package realtime runs experiments that the machine can spoil by stalling.
package realtime

import (
	"testing"

	"github.com/steady/steady/internal/testing/figure"
)

const maxRuns = 3

// Check fails the test if the experiment misses its bar three times in a row. A stall seldom spoils
// every run and a defect does, so the bar need leave no room for stalls. A figure gets one run, since
// the best of several would flatter it.
func Check(t testing.TB, experiment func() error) {
	t.Helper()
	for run := 1; ; run++ {
		err := experiment()
		if err == nil {
			return
		}
		if run == maxRuns || figure.Wanted() {
			t.Errorf("run %d: %v", run, err)
			return
		}
		t.Logf("run %d, to be repeated: %v", run, err)
	}
}
