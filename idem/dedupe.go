package idem

import (
	"cmp"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

const dedupeLayer = "dedupe"

// Dedupe is the layer that suppresses duplicate writes. It belongs outside retry and [Keys], which in
// steady.Config is the start of PerCall.
type Dedupe struct {
	rules
	cfg          DedupeConfig // with its defaults filled in
	local        Store        // stands in for cfg.Store during an outage; nil unless the policy is LocalOnly
	copies       Store        // the records of this process's calls from before an outage; nil as local is
	unusedLeases Store        // the holder ids of this process's leases that did nothing and could not be freed
	storeDown    atomic.Bool
	flights      flights

	created           time.Time
	nextEvictionCheck atomic.Int64 // since created
}

// NewDedupe returns a layer in which writes with the same key share one upstream call. The first takes
// a lease and is sent. The others wait for its answer, or get it from the store. Reads, and writes that
// have no key, pass through. It adds no header to a request. It panics if cfg is not valid.
//
// If the first call provably did nothing, the next is sent. If it may have run and left no whole
// answer, the others get [ErrOutcomeUnknown], unless they are safe to repeat.
func NewDedupe(cfg DedupeConfig) *Dedupe {
	check.Must(cfg.Validate())
	cfg.TTL, cfg.Lease = cmp.Or(cfg.TTL, defaultTTL), cmp.Or(cfg.Lease, defaultLease)
	cfg.MaxAnswer, cfg.MaxQueue = cmp.Or(cfg.MaxAnswer, defaultMaxAnswer), cmp.Or(cfg.MaxQueue, defaultMaxQueue)
	if cfg.Store == nil {
		cfg.Store = NewMemoryStore(0)
	}
	d := &Dedupe{rules: newRules(cfg.Header, cfg.FromContent, cfg.Vary, cfg.MaxBody), cfg: cfg, unusedLeases: NewMemoryStore(unusedLeaseBytes)}
	d.created, d.cfg.Ignore = time.Now(), slices.Clone(cfg.Ignore)
	d.flights.byPayload = map[digest]*flight{}
	if cfg.Outage == LocalOnly {
		d.local, d.copies = NewMemoryStore(0), NewMemoryStore(0)
	}
	return d
}

// Wrap implements [transport.Middleware].
func (d *Dedupe) Wrap(next http.RoundTripper) http.RoundTripper {
	return &deduping{d, layer.Over(next)}
}

// Snapshot gives one state, which counts the keys that this process is sending or watching as InFlight,
// and the duplicates behind them as Queued.
func (d *Dedupe) Snapshot() []transport.State {
	inFlight, queued := d.flights.count()
	return []transport.State{{Layer: dedupeLayer, Remaining: -1, InFlight: inFlight, Queued: queued}}
}

type deduping struct {
	*Dedupe
	layer.Inner
}

func (d *deduping) RoundTrip(req *http.Request) (*http.Response, error) {
	from := d.sourceOf(req)
	if from == unkeyed || from == random {
		return d.Next.RoundTrip(req)
	}
	c, err := d.newCall(layer.TrackWaits(req), from)
	if err != nil {
		return nil, err
	}
	c.gate = d.Gate
	found := c.await()
	c.recordWait()
	switch {
	case found.lease != nil:
		return c.send(d.Next, found.lease)
	case found.err != nil:
		return c.fail(found.err)
	}
	return c.replay(found.record)
}
