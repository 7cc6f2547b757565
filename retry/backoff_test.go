package retry_test

import (
	"math"
	"testing"
	"time"

	"github.com/steady/steady/retry"
)

func TestBackoffsFillTheirRanges(t *testing.T) {
	const s = time.Second
	type span struct{ low, high time.Duration }
	for name, c := range map[string]struct {
		backoff retry.Backoff
		want    map[int]span // by retries, from 1 s up to 20 s
	}{
		"Fixed":              {retry.Fixed, map[int]span{0: {s, s}, 9: {s, s}}},
		"Linear":             {retry.Linear, map[int]span{0: {s, s}, 2: {3 * s, 3 * s}, math.MaxInt: {20 * s, 20 * s}}},
		"Exponential":        {retry.Exponential, map[int]span{0: {s, s}, 3: {8 * s, 8 * s}, 5: {20 * s, 20 * s}, math.MaxInt: {20 * s, 20 * s}}},
		"FullJitter":         {retry.FullJitter, map[int]span{0: {0, s}, 3: {0, 8 * s}, 64: {0, 20 * s}}},
		"EqualJitter":        {retry.EqualJitter, map[int]span{0: {s / 2, s}, 3: {4 * s, 8 * s}, 64: {10 * s, 20 * s}}},
		"DecorrelatedJitter": {retry.DecorrelatedJitter, map[int]span{0: {s, 3 * s}, 1: {s, 9 * s}, math.MaxInt: {s, 20 * s}}},
	} {
		for retries, want := range c.want {
			got := span{math.MaxInt64, 0}
			for range 5000 {
				wait := c.backoff(s, 20*s, retries, nil)
				got = span{min(got.low, wait), max(got.high, wait)}
			}
			if slack := (want.high - want.low) / 8; got.low < want.low || got.high > want.high || got.low > want.low+slack || got.high < want.high-slack {
				t.Errorf("%s after %d retries: waits span %v, want %v", name, retries, got, want)
			}
		}
		if wait := c.backoff(math.MaxInt64/2, math.MaxInt64, 70, nil); wait < 0 {
			t.Errorf("%s overflowed to %v", name, wait)
		}
	}
}
