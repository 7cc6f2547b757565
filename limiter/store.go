package limiter

import (
	"context"
	"errors"
	"math"
	"strconv"
	"time"
)

// Store holds the buckets of a [Limiter], and the pauses that servers ask for, for many processes.
// Package redisstore has one.
//
// Its methods are called from many goroutines. Each must be atomic, go by one clock for the whole
// fleet, and return soon even if ctx has no deadline. Any error but [ErrBadRecord] is an outage.
type Store interface {
	// Take answers a claim:
	//
	//  1. A bucket starts full. It has gained claim.Rate for each second since it was last taken
	//     from, up to claim.Burst.
	//  2. If claim.Caller is paused, nothing is granted.
	//  3. Otherwise claim.Cost is granted if the bucket holds it, or will within claim.MaxWait. In
	//     that case the bucket goes into debt, and the Limiter waits until the debt is paid.
	//  4. With it goes as much of claim.Extra as the bucket still holds.
	Take(ctx context.Context, claim Claim) (Grant, error)
	// Pause holds back caller for d from now, unless it is already held back for longer.
	Pause(ctx context.Context, caller string, d time.Duration) error
}

// Claim asks a [Store] for units. Its numbers are finite and not negative.
type Claim struct {
	// Key names the bucket. It may hold any bytes.
	Key string
	// Rate and Burst are the bucket's size. Both are above 0.
	Rate, Burst float64
	// Cost is granted whole or not at all. It may be 0, and is at most Burst.
	Cost float64
	// MaxWait is how long the call can wait for Cost.
	MaxWait time.Duration
	// Extra is what the calls behind this one could use.
	Extra float64
	// Caller names a host, a hashed credential and a scope: those whom one pause holds back.
	Caller string
}

// Grant is a [Store]'s answer to a [Claim].
type Grant struct {
	// Units is what was taken from the bucket: 0, or from Cost to Cost + Extra.
	Units float64
	// Level is what the bucket holds afterwards. It is negative in debt.
	Level float64
	// Pause is what is left of the caller's pause.
	Pause time.Duration
	// Replicas is how many processes have used the store lately, or 0 if they were not counted.
	Replicas int
}

// answers reports whether g keeps the rules of Store.Take. A Limiter that believed a grant which does
// not could stall, or ask again in a tight loop.
func (g Grant) answers(c Claim) bool {
	switch {
	case math.IsNaN(g.Level) || math.IsInf(g.Level, 0):
		return false
	case g.Units == 0:
		return c.Cost == 0 || g.Pause > 0 || c.Cost-g.Level > c.Rate*c.MaxWait.Truncate(time.Millisecond).Seconds()*(1-rounding)
	}
	return g.Units >= c.Cost && g.Units <= (c.Cost+c.Extra)*(1+rounding)
}

// The reasons for which a [Limiter] with a [Store] also refuses calls.
var (
	// ErrStoreDown means that the store has failed, and that Config.Outage is [RefuseAll].
	ErrStoreDown = errors.New("the limiter's store is down")
	// ErrBadRecord means that the store's record for this call is corrupt, or of a version that this
	// release does not know. A Store wraps it. Calls that use other records go on.
	ErrBadRecord = errors.New("the limiter's store has a record that cannot be read")
)

// Outage is what a [Limiter] does with calls while its [Store] is slow or down.
type Outage int

const (
	// LocalShare holds each process to the rate and burst divided by the number of replicas.
	LocalShare Outage = iota
	// RefuseAll refuses calls with [ErrStoreDown].
	RefuseAll
	// AllowAll sends calls with no limit on their rate.
	AllowAll
)

// String is the Reason of a [transport.EventStoreDown]: "local_share", "refuse" or "allow".
func (o Outage) String() string {
	switch o {
	case LocalShare:
		return "local_share"
	case RefuseAll:
		return "refuse"
	case AllowAll:
		return "allow"
	}
	return "Outage(" + strconv.Itoa(int(o)) + ")"
}
