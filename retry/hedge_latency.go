package retry

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	latencySamples = 1000
	samplesPerSort = 20
)

// latencies learns a hedging delay from the latest answers of one host.
type latencies struct {
	learned atomic.Int64

	mu      sync.Mutex
	samples []time.Duration // a ring
	added   uint64
}

// delay is zero until enough answers have been timed.
func (l *latencies) delay() time.Duration { return time.Duration(l.learned.Load()) }

func (l *latencies) add(latency time.Duration, percentile float64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.samples) < latencySamples {
		l.samples = append(l.samples, latency)
	} else {
		l.samples[l.added%latencySamples] = latency
	}
	l.added++
	rank := int(float64(len(l.samples)) * percentile)
	if l.added%samplesPerSort != 0 || len(l.samples)-rank < 2 {
		return
	}
	at := slices.Sorted(slices.Values(l.samples))[rank]
	// The margin keeps a server whose answers all take the same time from being hedged on ties.
	l.learned.Store(int64(max(at+at/20, time.Millisecond)))
}
