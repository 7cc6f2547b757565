package retry

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

// Budget holds extra requests to a share of the calls to each host and scope, so that a failing server
// gets little more load than a healthy one.
type Budget struct {
	// Disabled allows any number.
	Disabled bool
	// Ratio is how many extra requests each call earns. What is not spent fades over about ten
	// seconds. The default is 0.2 for retries and 0.1 for hedges.
	Ratio float64
	// Floor is a store for clients too quiet to earn much. It starts full, and refills in 100 seconds.
	// The default is 100 for retries and 10 for hedges.
	Floor int
}

func (b Budget) or(ratio float64, floor int) Budget {
	b.Ratio, b.Floor = cmp.Or(b.Ratio, ratio), cmp.Or(b.Floor, floor)
	return b
}

const (
	fadeTime   = 10 * time.Second
	refillTime = 100 * time.Second
	// callsPerSettling keeps the clock and the lock off the path of most calls.
	callsPerSettling = 64
)

// account is one host's use of a Budget. Its zero value has a full floor.
type account struct {
	calls atomic.Uint32 // not yet in earned

	mu      sync.Mutex
	earned  float64
	drawn   float64 // from the floor
	settled time.Time
}

func (a *account) deposit(b *Budget) {
	if a.calls.Add(1) >= callsPerSettling {
		a.mu.Lock()
		a.settle(b)
		a.mu.Unlock()
	}
}

func (a *account) withdraw(b *Budget) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settle(b)
	switch {
	case b.Disabled:
	case a.earned >= 1:
		a.earned--
	case a.drawn+1 <= float64(b.Floor):
		a.drawn++
	default:
		return false
	}
	return true
}

// refund takes back a withdrawal for a request that never left.
func (a *account) refund() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.drawn >= 1 {
		a.drawn--
	} else {
		a.earned++
	}
}

// idle reports whether a fresh account would allow no more than this one.
func (a *account) idle(b *Budget) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settle(b)
	return a.drawn == 0
}

func (a *account) settle(b *Budget) {
	now := time.Now()
	elapsed := float64(now.Sub(a.settled))
	a.settled = now
	a.earned = a.earned*math.Exp(-elapsed/float64(fadeTime)) + float64(a.calls.Swap(0))*b.Ratio
	a.drawn = max(0, a.drawn-float64(b.Floor)*elapsed/float64(refillTime))
}
