package limiter

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

const rateLayer = "limiter"

// Limiter holds calls to a configured rate, with a token bucket for each key: in any span of time, a
// key's calls cost at most rate × time + burst. Transports wrapped by one Limiter share its buckets.
// A nil Limiter, which a stack without one returns, limits nothing.
type Limiter struct {
	buckets groups[rateBucket]
	size    bucketSize // guarded by the lock
	keyRate func(key string) (rate, burst float64)
	fleet   *fleet // nil without a Store
}

// New returns a Limiter. It panics with the error of [Config.Validate].
func New(cfg Config) *Limiter {
	check.Must(cfg.Validate())
	l := &Limiter{size: sizeOf(cfg.Rate, cfg.Burst), keyRate: cfg.KeyRate}
	l.buckets = groups[rateBucket]{
		Layer:  admit.Layer{Claim: l.claim, Name: rateLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue, ArrivalOrder: cfg.ArrivalOrder},
		states: keyed.NewInPlace(cfg.MaxKeys, l.initBucket, (*rateBucket).idle), key: cfg.Key, cost: cfg.Cost,
	}
	if cfg.Store != nil {
		l.fleet = newFleet(cfg, &l.buckets.Layer)
	}
	l.buckets.openSoleKey()
	return l
}

// Wrap returns a transport that sends through next, at the Limiter's rate.
func (l *Limiter) Wrap(next http.RoundTripper) http.RoundTripper {
	if l == nil {
		return layer.Over(next).Next
	}
	return l.buckets.Wrap(next)
}

// SetRate replaces Config.Rate and Config.Burst, also for the calls that are waiting: those that can
// no longer be served in time are refused at once. Config.KeyRate is asked again about each key,
// and one to which it gives a rate has that rate. If a value is bad, nothing changes.
func (l *Limiter) SetRate(rate, burst float64) error {
	if l == nil {
		return errors.New("limiter.SetRate: there is no limiter; give the stack one with Config.Limiter, whose Rate may be Unlimited")
	}
	if err := checkSize("limiter.SetRate", rate, burst); err != nil {
		return err
	}
	l.buckets.Lock()
	l.size = sizeOf(rate, burst)
	l.buckets.Unlock()
	for _, entry := range l.buckets.states.Entries() {
		l.refresh(entry.Key.Name, &entry.Value)
	}
	return nil
}

// refresh gives a bucket the size that a new call would give it, without waiting for one.
func (l *Limiter) refresh(key string, b *rateBucket) {
	var own bucketSize
	asked := l.keyRate != nil && !keyed.MayBeShortened(key)
	if asked {
		var err error
		own, err = l.ownSize(key)
		asked = err == nil
	}
	l.buckets.Lock()
	defer l.buckets.Unlock()
	if asked {
		b.ownRate = own != bucketSize{}
	}
	if asked || !b.ownRate {
		b.resize(cmp.Or(own, l.size))
	}
}

// ownSize asks KeyRate, outside the lock. It is zero for a key that has the limiter's size.
func (l *Limiter) ownSize(key string) (bucketSize, error) {
	rate, burst := l.keyRate(key)
	if rate == 0 {
		return bucketSize{}, nil
	}
	if err := checkSize("KeyRate", rate, burst); err != nil {
		return bucketSize{}, err
	}
	return sizeOf(rate, burst), nil
}

// Snapshot returns the state of each bucket, in order of key. With a Store, that is the fleet's
// bucket as last seen, and after the buckets come the pauses in force.
func (l *Limiter) Snapshot() []transport.State {
	if l == nil {
		return nil
	}
	states := l.buckets.snapshot((*rateBucket).state)
	if l.fleet != nil {
		return l.fleet.describe(states)
	}
	return states
}

// rateClaim is one attempt at a Limiter.
type rateClaim struct {
	member[rateBucket]
	limiter *Limiter
	ownSize bucketSize // from KeyRate; zero for the limiter's
}

func (l *Limiter) claim(call *admit.Call) (admit.Claim, error) {
	m, err := l.buckets.memberOf(call.Req)
	if err != nil {
		return nil, err
	}
	c := rateClaim{member: m, limiter: l}
	if l.keyRate != nil {
		if c.ownSize, err = l.ownSize(m.key); err != nil {
			return nil, l.buckets.refusal(m.key, 0, err)
		}
	}
	if l.fleet != nil {
		return l.fleet.claim(call, c), nil
	}
	pooled := admit.NewClaim[rateClaim](call)
	*pooled = c
	return pooled, nil
}

// bucket returns the state of the attempt's key, at the size that KeyRate gave it.
func (c *rateClaim) bucket() (*rateBucket, error) {
	if c.entry != nil {
		return &c.entry.Value, nil
	}
	if err := c.limiter.buckets.acquire(&c.member); err != nil {
		return nil, err
	}
	b := &c.entry.Value
	if c.limiter.keyRate != nil {
		b.ownRate = c.ownSize != bucketSize{}
		b.resize(c.size())
	}
	return b, nil
}

func (c *rateClaim) size() bucketSize {
	if c.ownSize != (bucketSize{}) {
		return c.ownSize
	}
	return c.limiter.size
}

func (c *rateClaim) Needs(dst []admit.Need) ([]admit.Need, error) {
	b, err := c.bucket()
	if err != nil || c.cost == 0 {
		return dst, err
	}
	return append(dst, admit.Need{Queue: &b.queue, Constraint: b, Cost: c.cost, Priced: c.limiter.buckets.cost != nil}), nil
}

func (*rateClaim) Answered() bool { return false }

func (c *rateClaim) End() {
	c.release()
	*c = rateClaim{}
}

// rateBucket is one key's tokens, and the calls that wait for them.
type rateBucket struct {
	queue   admit.Queue
	tokens  bucket.Bucket
	ownRate bool   // it came from KeyRate
	stock   *stock // nil without a Store
}

func (l *Limiter) initBucket(key keyed.Key, b *rateBucket) {
	b.queue, b.tokens = admit.Queue{Layer: &l.buckets.Layer, Key: key.Name}, bucket.New(l.size.rate, l.size.burst)
	if l.fleet != nil {
		b.stock = new(stock)
	}
}

func (b *rateBucket) Wait(now time.Time, cost float64, _ bool) (time.Duration, error) {
	if cost > b.tokens.Burst() {
		return admit.UntilWoken, nil
	}
	return b.tokens.Wait(now, cost), nil
}

func (b *rateBucket) Charge(now time.Time, cost float64, _ bool) { b.tokens.Add(now, -cost) }

func (b *rateBucket) Refund(now time.Time, cost float64) { b.tokens.Add(now, cost) }

func (b *rateBucket) Forecast(now time.Time, ahead, cost float64) admit.Forecast {
	return admit.Forecast{Certain: b.tokens.Wait(now, ahead+cost), Never: cost > b.tokens.Burst()}
}

func (b *rateBucket) resize(size bucketSize) {
	old := bucketSize{b.tokens.Rate(), b.tokens.Burst()}
	if size == old {
		return
	}
	b.tokens.SetRate(time.Now(), size.rate, size.burst)
	if size.rate < old.rate || size.burst < old.burst {
		b.queue.Review()
	} else {
		b.queue.Wake()
	}
}

func (b *rateBucket) idle() bool { return b.tokens.Full(time.Now()) }

func (b *rateBucket) state() transport.State {
	state := transport.State{
		Layer: rateLayer, Key: b.queue.Key, Source: "configured", Remaining: -1, Queued: b.queue.Len(), MaxQueue: b.queue.Layer.Capacity(),
	}
	if rate := b.tokens.Rate(); rate != Unlimited {
		state.Rate, state.Remaining = rate, max(0, b.tokens.Level(time.Now()))
	}
	return state
}
