package limiter

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/transport"
)

// fleet is the part of a Limiter that uses a Store.
type fleet struct {
	store    Store
	outage   Outage
	replicas int // as configured
	counted  atomic.Int64
	health   health
	limits   *queue.Limits
	callers  *keyed.Map[*caller]
}

func newFleet(cfg Config, limits *queue.Limits) *fleet {
	f := &fleet{store: cfg.Store, outage: cfg.Outage, replicas: cfg.Replicas, limits: limits}
	f.callers = keyed.New(cfg.MaxKeys, f.newCaller, (*caller).idle)
	return f
}

// admit returns once req has its cost from the fleet's bucket. A paused call waits in its caller's
// queue and not in the lane, where it would hold up those with other credentials.
func (f *fleet) admit(req *http.Request, ln *lane, cost float64, gate layer.Gate) (queue.Admission, error) {
	c, release := f.callerOf(req)
	defer release()
	if f.health.claimProbe() {
		f.probe(req, c, ln)
	}
	var waited time.Duration
	for {
		if c.pauseLeft() > 0 {
			req = withAllowance(req, f.limits.MaxWait, waited)
			held, err := c.Admit(req, 0, gate)
			if waited += held.Waited; err != nil {
				return held, err
			}
		}
		if cost == 0 {
			return queue.Admission{At: time.Now(), Waited: waited}, nil
		}
		t := &turn{fleet: f, lane: ln, caller: c, req: req, cost: cost, arrived: time.Now()}
		admission, err := ln.AdmitFrom(t, req, cost, gate)
		if waited += admission.Waited; err != nil || !t.paused {
			return queue.Admission{At: admission.At, Waited: waited}, err
		}
		req = withAllowance(req, f.limits.MaxWait, waited)
	}
}

// probe tries the store with an empty claim. It does so outside the lane, so that only this call waits.
func (f *fleet) probe(req *http.Request, c *caller, ln *lane) {
	ln.Lock()
	claim := ln.emptyClaim()
	ln.Unlock()
	_, _ = f.take(req, c, claim)
}

// withAllowance makes MaxWait a bound on the sum of a call's waits in this layer, unless the call
// has an allowance already. The result is for queueing only, and is not sent.
func withAllowance(req *http.Request, maxWait, waited time.Duration) *http.Request {
	ctx := req.Context()
	if _, ok := transport.MaxWait(ctx); ok {
		return req
	}
	return layer.TrackWaits(req.WithContext(transport.WithMaxWait(ctx, layer.MayWait(ctx, maxWait)-waited)))
}

// take asks the store, and notes what the answer says of the store, the fleet and the caller.
func (f *fleet) take(req *http.Request, c *caller, claim Claim) (Grant, error) {
	claim.Caller = c.Key
	asked := time.Now()
	grant, err := f.store.Take(req.Context(), claim)
	if err == nil && !grant.answers(claim) {
		err = fmt.Errorf("limiter: the Store gave an impossible grant: %+v", grant)
	}
	if f.note(req, asked, err); err != nil {
		return Grant{}, err
	}
	if grant.Replicas > 0 {
		f.counted.Store(int64(grant.Replicas))
	}
	if pause := min(grant.Pause, maxPause); c.hear(asked, pause) {
		transport.Emit(req, transport.Event{Kind: transport.EventPause, Layer: rateLayer, Key: c.Key, Duration: pause})
	}
	return grant, nil
}

// note keeps the store's health from the result of a call to it, and reports each change.
func (f *fleet) note(req *http.Request, asked time.Time, err error) {
	switch {
	case err == nil || errors.Is(err, ErrBadRecord):
		if f.health.answered() {
			transport.Emit(req, transport.Event{Kind: transport.EventStoreUp, Layer: rateLayer})
		}
	case isOver(req.Context()) && !f.health.unanswered(asked):
	case f.health.failed(err):
		transport.Emit(req, transport.Event{Kind: transport.EventStoreDown, Layer: rateLayer, Err: err, Reason: f.outage.String()})
	}
}

func isOver(ctx context.Context) bool { return ctx.Err() != nil || layer.PastDeadline(ctx) }

// sharers is the number of processes between which the rate is divided in an outage.
func (f *fleet) sharers() float64 {
	if f.replicas > 0 {
		return float64(f.replicas)
	}
	return float64(max(1, f.counted.Load()))
}

// describe completes the states of the lanes, and adds the pauses in force.
func (f *fleet) describe(states []transport.State) []transport.State {
	for i := range states {
		state := &states[i]
		state.Source = "store"
		if !f.health.down.Load() {
			continue
		}
		switch state.Source = f.outage.String(); f.outage {
		case LocalShare:
			state.Rate, state.Remaining = state.Rate/f.sharers(), state.Remaining/f.sharers()
		case RefuseAll:
			state.Remaining = 0
		case AllowAll:
			state.Rate, state.Remaining = 0, -1
		}
	}
	for _, entry := range f.callers.Entries() {
		if state := entry.Value.state(); state.RetryAfter > 0 {
			state.Host = entry.Key.Name
			states = append(states, state)
		}
	}
	return states
}
