// Package limitertest has a limiter.Store in memory, for fleets that run in virtual time.
package limitertest

import (
	"context"
	"sync"
	"time"

	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/limiter"
)

// Memory is a limiter.Store made of the bucket that a Limiter uses when it has no store. It forgets
// nothing, so it is only for tests.
type Memory struct {
	mu     sync.Mutex
	levels map[string]reading
	pauses map[string]time.Time
}

type reading struct {
	level float64
	at    time.Time
}

// NewMemory returns an empty store.
func NewMemory() *Memory {
	return &Memory{levels: map[string]reading{}, pauses: map[string]time.Time{}}
}

// Take implements limiter.Store.
func (m *Memory) Take(_ context.Context, claim limiter.Claim) (limiter.Grant, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now, b := time.Now(), bucket.New(claim.Rate, claim.Burst)
	if last, ok := m.levels[claim.Key]; ok {
		b.SetLevel(last.at, last.level)
	}
	grant := limiter.Grant{Pause: max(0, m.pauses[claim.Caller].Sub(now))}
	if grant.Pause == 0 && b.Wait(now, claim.Cost) <= claim.MaxWait {
		grant.Units = claim.Cost + max(0, min(claim.Extra, b.Level(now)-claim.Cost))
		b.Add(now, -grant.Units)
	}
	grant.Level = b.Level(now)
	m.levels[claim.Key] = reading{grant.Level, now}
	return grant, nil
}

// Pause implements limiter.Store.
func (m *Memory) Pause(_ context.Context, caller string, d time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if until := time.Now().Add(d); until.After(m.pauses[caller]) {
		m.pauses[caller] = until
	}
	return nil
}
