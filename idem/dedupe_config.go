package idem

import (
	"slices"
	"strconv"
	"time"

	"github.com/steady/steady/internal/check"
)

const (
	defaultTTL       = time.Hour
	defaultLease     = 10 * time.Second
	defaultMaxAnswer = 1 << 20
	defaultMaxQueue  = 10_000

	minDuration = time.Millisecond
	maxDuration = 10 * 365 * 24 * time.Hour
)

// Outage is what a [Dedupe] does while its store fails.
type Outage int

// The policies for an outage.
const (
	// RefuseAll gives [ErrStoreDown] rather than risk a duplicate.
	RefuseAll Outage = iota
	// LocalOnly sends calls, and suppresses only the duplicates within this process.
	LocalOnly
)

// String is the Reason of a [transport.EventStoreDown]: "refuse" or "local_only".
func (o Outage) String() string {
	switch o {
	case RefuseAll:
		return "refuse"
	case LocalOnly:
		return "local_only"
	}
	return "Outage(" + strconv.Itoa(int(o)) + ")"
}

// DedupeConfig says which calls are duplicates, and what becomes of them. Processes that share a
// Store must agree on Header, FromContent, Vary, Ignore and MaxBody.
type DedupeConfig struct {
	// Store holds leases and answers. The default is a [NewMemoryStore] of 64 MiB.
	Store Store
	// TTL is how long an answer, or an unknown outcome, is remembered after its call. The default is one hour.
	TTL time.Duration
	// Lease is how long after its last renewal the process that is sending a call is taken for dead. It is
	// renewed while the call runs, so it does not limit the call. The default is 10 seconds.
	Lease time.Duration
	// MaxAnswer is the longest response body that is stored, in bytes. A longer one reaches its own
	// caller whole, and its duplicates get [ErrOutcomeUnknown]. The default is 1 MiB.
	MaxAnswer int64

	// MaxWait is how long a duplicate waits for the first call. The default is 2 minutes.
	// [transport.NoWait] and [transport.Forever] are allowed.
	MaxWait time.Duration
	// MaxQueue is how many duplicates may wait behind one call in this process. The default is 10,000.
	MaxQueue int

	// RepeatWrites sends a duplicate even if the first call may have run. Set it if a second effect is
	// acceptable, or if a [Keys] layer beneath sends the key to a server that honours it.
	RepeatWrites bool
	// Outage is what happens to calls while Store is slow or down. The default is [RefuseAll].
	Outage Outage

	// Header is where a request carries a key of its own. The default is "Idempotency-Key".
	Header string
	// FromContent makes POSTs and PATCHes that have no operation id duplicates if they have the same
	// URL and body. The layer is then also a cache of results.
	FromContent bool
	// Vary names further headers that tell accounts apart, such as a credential that
	// [transport.Credentials] does not know. Calls that differ in one are not duplicates.
	Vary []string
	// Ignore names further headers that say nothing of who is calling. Trace ids, request ids, dates and
	// the like are known already. A duplicate that differs in any other header might be another account's,
	// so it gets [ErrOutcomeUnknown] in place of the answer.
	Ignore []string
	// MaxBody is how many bytes of a request body are held to hash it. The default is 4 MiB. A longer
	// body is read through GetBody, or else refused with [ErrBodyTooLarge].
	MaxBody int64
}

// Validate names every bad field and its value.
func (c DedupeConfig) Validate() error {
	return check.Config("idem.DedupeConfig", slices.Concat([]error{
		checkDuration("TTL", c.TTL),
		checkDuration("Lease", c.Lease),
		check.NotNegative("MaxAnswer", c.MaxAnswer),
		check.MaxWait(c.MaxWait),
		check.NotNegative("MaxQueue", c.MaxQueue),
		check.Field("Outage", int(c.Outage), c.Outage == RefuseAll || c.Outage == LocalOnly, "must be RefuseAll or LocalOnly"),
	}, checkRules(c.Header, c.Vary, c.MaxBody), checkNames("Ignore", c.Ignore))...)
}

func checkDuration(name string, d time.Duration) error {
	return check.Field(name, d, d == 0 || minDuration <= d && d <= maxDuration, "must be from a millisecond to ten years")
}
