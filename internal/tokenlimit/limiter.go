// Package tokenlimit keeps calls to a model within its quotas of tokens. It says what a call costs, before
// it is sent and after it ends. Package admit does the waiting, and package learn follows the limits that a
// provider states.
package tokenlimit

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/learn"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/transport"
)

// layerName is the layer as refusals, events and snapshots show it.
const layerName = "tokens"

// Quota is one model's limits, in tokens a minute. Zero is no limit.
type Quota struct{ Tokens, Input, Output int }

// Config describes a Limiter.
type Config struct {
	// CallOf returns nil for a request that takes no tokens.
	CallOf func(*http.Request) *Call
	// QuotaOf returns the limits that the user has set for a model.
	QuotaOf func(model string) Quota
	// Learns reports whether the limits in a model's answers are to be followed.
	Learns func(model string) bool
	// Read returns the quotas that an answer's headers state.
	Read func(http.Header) []quota.Reading

	MaxWait           time.Duration
	MaxQueue, MaxKeys int
	ArrivalOrder      bool
}

// Limiter is the layer. Each host, credential and model has its own limits.
type Limiter struct {
	cfg    Config
	layer  admit.Layer // its lock guards the limits
	limits *keyed.Map[[]*limit]
}

// New returns a Limiter.
func New(cfg Config) *Limiter {
	l := &Limiter{cfg: cfg}
	l.layer = admit.Layer{Claim: l.claim, Name: layerName, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue, ArrivalOrder: cfg.ArrivalOrder}
	l.limits = keyed.New(cfg.MaxKeys, l.firstLimits, areIdle)
	return l
}

// Wrap returns a transport that sends a call through next once its limits have room.
func (l *Limiter) Wrap(next http.RoundTripper) http.RoundTripper { return l.layer.Wrap(next) }

// Snapshot gives every limit that is in force.
func (l *Limiter) Snapshot() (states []transport.State) {
	for _, entry := range l.limits.Entries() {
		l.layer.Lock()
		now := time.Now()
		for _, lim := range entry.Value {
			if lim.counter.inForce(now) {
				states = append(states, lim.state(now, entry.Key.Name))
			}
		}
		l.layer.Unlock()
	}
	return states
}

func (l *Limiter) claim(attempt *admit.Call) (admit.Claim, error) {
	req := attempt.Req
	call := l.cfg.CallOf(req)
	if call == nil {
		return nil, nil
	}
	c := &Claim{limiter: l, call: call, key: keyed.Key{Name: transport.ByHost(req), Scope: call.Model, Credential: keyed.Credential(req)}}
	attempt.Req = req.WithContext(context.WithValue(req.Context(), claimKey{call}, c))
	return c, nil
}

// firstLimits returns the configured limits, and those that providers commonly state. These are charged before
// they are known, so that their first reading allows for the calls in flight.
func (l *Limiter) firstLimits(key keyed.Key) (limits []*limit) {
	limits = l.configure(key, nil)
	if l.cfg.Learns(key.Scope) {
		for _, r := range commonlyStated {
			limits = append(limits, l.newStated(key, &r))
		}
	}
	return limits
}

var commonlyStated = [...]quota.Reading{
	{Name: "input-tokens", Unit: quota.InputTokens}, {Name: "output-tokens", Unit: quota.OutputTokens},
	{Name: "tokens", Unit: quota.Tokens}, {Name: "project-tokens", Unit: quota.Tokens},
}

func (l *Limiter) newStated(key keyed.Key, r *quota.Reading) *limit {
	s := &stated{name: strings.Clone(r.Name), resource: strings.Clone(r.Resource), Count: learn.Count{Weighted: r.Unit == quota.Other}}
	return l.newLimit(key, "learned "+cmp.Or(s.name, s.resource, "quota"), r.Unit, s)
}

func (l *Limiter) newLimit(key keyed.Key, name string, unit quota.Unit, c counter) *limit {
	return &limit{Queue: admit.Queue{Layer: &l.layer, Key: key.String() + " " + name}, unit: unit, counter: c}
}

// areIdle reports whether new limits would serve as well.
func areIdle(limits []*limit) bool {
	now := time.Now()
	return !slices.ContainsFunc(limits, func(l *limit) bool { return l.unsettled > 0 || !l.counter.idle(now) })
}
