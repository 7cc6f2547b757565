package limiter

import (
	"net/http"
	"sync"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/transport"
)

const rateLayer = "limiter"

// Limiter holds calls to a configured rate, with a token bucket for each key: in any span of time, a
// key's calls cost at most rate × time + burst. Transports wrapped by one Limiter share its buckets.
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
func (l *Limiter) Wrap(next http.RoundTripper) http.RoundTripper { return l.buckets.Wrap(next) }

// SetRate replaces Config.Rate and Config.Burst, also for the calls that are waiting: those that can
// no longer be served in time are refused at once. A key that has a rate from Config.KeyRate keeps
// it. If a value is bad, nothing changes.
func (l *Limiter) SetRate(rate, burst float64) error {
	if err := checkSize("limiter.SetRate", rate, burst); err != nil {
		return err
	}
	l.buckets.Lock()
	l.size = sizeOf(rate, burst)
	l.buckets.Unlock()
	l.buckets.each(func(b *rateBucket) {
		if !b.ownRate {
			b.resize(l.size)
		}
	})
	return nil
}

// Snapshot returns the state of each bucket, in order of key. With a Store, that is the fleet's
// bucket as last seen, and after the buckets come the pauses in force.
func (l *Limiter) Snapshot() []transport.State {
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

var rateClaims = sync.Pool{New: func() any { return new(rateClaim) }}

func (l *Limiter) claim(call *admit.Call) (admit.Claim, error) {
	m, err := l.buckets.memberOf(call.Req)
	if err != nil {
		return nil, err
	}
	c := rateClaim{member: m, limiter: l}
	if l.keyRate != nil {
		if rate, burst := l.keyRate(m.key); rate != 0 {
			if err := checkSize("KeyRate", rate, burst); err != nil {
				return nil, l.buckets.refusal(m.key, 0, err)
			}
			c.ownSize = sizeOf(rate, burst)
		}
	}
	if l.fleet != nil {
		return l.fleet.claim(call, c), nil
	}
	pooled := rateClaims.Get().(*rateClaim)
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
	rateClaims.Put(c)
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
