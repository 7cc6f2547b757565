package limiter

import (
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/signal"
	"github.com/steady/steady/transport"
)

const adaptiveLayer = "adaptive"

// Adaptive learns a server's quota from its answers, and queues calls so that they pass. It keeps
// what it learns for each host, credential and [transport.WithScope]. Until a server signals a limit
// it keeps nothing, and nobody waits. Transports wrapped by one Adaptive share what it has learned.
type Adaptive struct {
	cfg      AdaptiveConfig
	limits   queue.Limits
	accounts *keyed.Map[*account]
	// signalled spares calls the hashing of their credentials until some server has stated a limit.
	signalled atomic.Bool
}

// NewAdaptive returns an Adaptive. It panics with the error of [AdaptiveConfig.Validate].
func NewAdaptive(cfg AdaptiveConfig) *Adaptive {
	check.Must(cfg.Validate())
	cfg.Dialects = slices.Clone(cfg.Dialects)
	a := &Adaptive{cfg: cfg, limits: queue.Limits{Layer: adaptiveLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue}}
	a.accounts = keyed.New(cfg.MaxKeys, a.newAccount, (*account).idle)
	return a
}

// Wrap returns a transport that sends through next at the pace that the server allows.
func (a *Adaptive) Wrap(next http.RoundTripper) http.RoundTripper {
	inner := layer.Over(next)
	if a.cfg.Disabled {
		return inner.Next
	}
	return &adaptiveTransport{inner, a}
}

// Snapshot returns the state of each quota, in order of host.
func (a *Adaptive) Snapshot() []transport.State {
	var states []transport.State
	for _, entry := range a.accounts.Entries() {
		states = entry.Value.appendStates(states, entry.Key.Name)
	}
	return states
}

type adaptiveTransport struct {
	layer.Inner
	adaptive *Adaptive
}

func (t *adaptiveTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.RoundTripGated(req, nil)
}

func (t *adaptiveTransport) RoundTripGated(req *http.Request, gate layer.Gate) (*http.Response, error) {
	var admission queue.Admission
	if t.adaptive.signalled.Load() {
		if entry := t.adaptive.accounts.Find(accountKey(req)); entry != nil {
			defer entry.Release()
			req = layer.TrackWaits(req)
			var err error
			if admission, err = entry.Value.Admit(req, 1, gate); err != nil {
				return nil, err
			}
		}
	}
	resp, err := t.SendLast(req, gate)
	if err != nil {
		return nil, admission.Blame(req.Context(), err)
	}
	var room [quota.MaxReadings]quota.Reading
	_ = appendReadings(room[:0], resp.Header, t.adaptive.cfg.Dialects)
	if v := signal.Read(resp); v.Wait > 0 && (v.Kind == signal.Throttled || v.Kind == signal.Overloaded) {
		t.adaptive.signalled.Store(true)
		if entry := t.adaptive.accounts.Acquire(accountKey(req)); entry != nil {
			defer entry.Release()
			entry.Value.pause(min(v.Wait, 5*time.Minute))
		}
	}
	return resp, nil
}

func accountKey(req *http.Request) keyed.Key {
	return keyed.Key{Name: transport.ByHost(req), Scope: transport.Scope(req.Context()), Credential: keyed.Credential(req)}
}

type account struct {
	queue.Queue
	until time.Time
}

func (a *Adaptive) newAccount(key keyed.Key) *account {
	c := &account{}
	c.Source, c.Limits, c.Key = c, &a.limits, key.String()
	return c
}

func (c *account) Take(now time.Time, _ float64, _ bool) time.Duration {
	return max(0, c.until.Sub(now))
}

func (c *account) Forecast(now time.Time, _, _ float64) queue.Forecast {
	return queue.Forecast{Certain: max(0, c.until.Sub(now))}
}

func (c *account) pause(d time.Duration) {
	c.Lock()
	defer c.Unlock()
	if until := time.Now().Add(d); until.After(c.until) {
		c.until = until
	}
}

func (c *account) idle() bool {
	c.Lock()
	defer c.Unlock()
	return time.Until(c.until) <= 0
}

func (c *account) appendStates(states []transport.State, host string) []transport.State {
	c.Lock()
	defer c.Unlock()
	return append(states, transport.State{
		Layer: adaptiveLayer, Key: c.Key, Host: host, Remaining: -1,
		Queued: c.Len(), MaxQueue: c.Limits.Capacity(), RetryAfter: max(0, time.Until(c.until)),
	})
}
