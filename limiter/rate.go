package limiter

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/transport"
)

const rateLayer = "limiter"

// Limiter holds calls to a configured rate, with a token bucket for each key: in any span of time, a
// key's calls cost at most rate × time + burst. Transports wrapped by one Limiter share its buckets.
type Limiter struct {
	lanes   groups[lane]
	limits  queue.Limits
	size    atomic.Pointer[bucketSize]
	keyRate func(key string) (rate, burst float64)
	fleet   *fleet // nil without a Store
}

// New returns a Limiter. It panics with the error of [Config.Validate].
func New(cfg Config) *Limiter {
	check.Must(cfg.Validate())
	l := &Limiter{
		limits:  queue.Limits{Layer: rateLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue},
		keyRate: cfg.KeyRate,
	}
	if cfg.Store != nil {
		l.fleet = newFleet(cfg, &l.limits)
	}
	size := sizeOf(cfg.Rate, cfg.Burst)
	l.size.Store(&size)
	l.lanes = groups[lane]{keyed.NewInPlace(cfg.MaxKeys, l.initLane, (*lane).idle), rateLayer, cfg.Key, cfg.Cost}
	l.lanes.openSoleKey()
	return l
}

// Wrap returns a transport that sends through next, at the Limiter's rate.
func (l *Limiter) Wrap(next http.RoundTripper) http.RoundTripper {
	return &rateTransport{layer.Over(next), l}
}

// SetRate replaces Config.Rate and Config.Burst, also for the calls that are waiting: those that can
// no longer be served in time are refused at once. A key that has a rate from Config.KeyRate keeps
// it. If a value is bad, nothing changes.
func (l *Limiter) SetRate(rate, burst float64) error {
	if err := checkSize("limiter.SetRate", rate, burst); err != nil {
		return err
	}
	size := sizeOf(rate, burst)
	l.size.Store(&size)
	for _, entry := range l.lanes.Entries() {
		ln := &entry.Value
		ln.Lock()
		if !ln.ownRate {
			ln.resize(*l.size.Load())
		}
		ln.Unlock()
	}
	return nil
}

// Snapshot returns the state of each bucket, in order of key. With a Store, that is the fleet's
// bucket as last seen, and after the buckets come the pauses in force.
func (l *Limiter) Snapshot() []transport.State {
	states := l.lanes.snapshot((*lane).state)
	if l.fleet != nil {
		return l.fleet.describe(states)
	}
	return states
}

type rateTransport struct {
	layer.Inner
	limiter *Limiter
}

func (t *rateTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.RoundTripGated(req, nil)
}

func (t *rateTransport) RoundTripGated(req *http.Request, gate layer.Gate) (*http.Response, error) {
	req = layer.TrackWaits(req)
	admission, err := t.limiter.admit(req, gate)
	if err != nil {
		return nil, err
	}
	resp, err := t.SendGated(req, gate)
	if err != nil {
		return nil, admission.Blame(req.Context(), err)
	}
	if fleet := t.limiter.fleet; fleet != nil {
		fleet.sharePause(req, resp)
	}
	return resp, nil
}

func (l *Limiter) admit(req *http.Request, gate layer.Gate) (queue.Admission, error) {
	key := l.lanes.keyOf(req)
	entry, cost, err := l.lanes.enter(req, key)
	if err != nil {
		return queue.Admission{}, err
	}
	defer entry.Release()
	if err := l.applyKeyRate(&entry.Value, key); err != nil {
		return queue.Admission{}, l.lanes.refuse(req, key, 0, err)
	}
	switch {
	case l.fleet != nil:
		return l.fleet.admit(req, &entry.Value, cost, gate)
	case cost == 0:
		return queue.Admission{}, nil
	}
	return entry.Value.Admit(req, cost, gate)
}

func (l *Limiter) applyKeyRate(ln *lane, key string) error {
	if l.keyRate == nil {
		return nil
	}
	rate, burst := l.keyRate(key)
	if rate != 0 {
		if err := checkSize("KeyRate", rate, burst); err != nil {
			return err
		}
	}
	ln.Lock()
	defer ln.Unlock()
	if ln.ownRate = rate != 0; ln.ownRate {
		ln.resize(sizeOf(rate, burst))
	} else {
		ln.resize(*l.size.Load())
	}
	return nil
}

// lane is one key's bucket and the queue before it, whose lock guards both.
type lane struct {
	queue.Queue
	bucket  bucket.Bucket
	ownRate bool   // it came from KeyRate
	stock   *stock // nil without a Store
}

func (l *Limiter) initLane(key keyed.Key, ln *lane) {
	size := l.size.Load()
	ln.bucket = bucket.New(size.rate, size.burst)
	ln.Source, ln.Limits, ln.Key = ln, &l.limits, key.Name
	if l.fleet != nil {
		ln.stock = new(stock)
	}
}

func (ln *lane) Take(now time.Time, cost float64, _ bool) time.Duration {
	return ln.bucket.Take(now, cost)
}

func (ln *lane) Forecast(now time.Time, ahead, cost float64) queue.Forecast {
	return queue.Forecast{Certain: ln.bucket.Wait(now, ahead+cost), Never: cost > ln.bucket.Burst()}
}

// resize needs the lock.
func (ln *lane) resize(size bucketSize) {
	old := bucketSize{ln.bucket.Rate(), ln.bucket.Burst()}
	if size == old {
		return
	}
	ln.bucket.SetRate(time.Now(), size.rate, size.burst)
	if size.rate < old.rate || size.burst < old.burst {
		ln.Review()
	} else {
		ln.Wake()
	}
}

func (ln *lane) idle() bool {
	ln.Lock()
	defer ln.Unlock()
	return ln.bucket.Full(time.Now())
}

func (ln *lane) state() transport.State {
	ln.Lock()
	defer ln.Unlock()
	state := transport.State{
		Layer: rateLayer, Key: ln.Key, Source: "configured", Remaining: -1, Queued: ln.Len(), MaxQueue: ln.Limits.Capacity(),
	}
	if rate := ln.bucket.Rate(); rate != Unlimited {
		state.Rate, state.Remaining = rate, max(0, ln.bucket.Level(time.Now()))
	}
	return state
}
