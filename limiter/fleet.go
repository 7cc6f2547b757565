package limiter

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// fleet is the part of a Limiter that uses a Store.
type fleet struct {
	store    Store
	outage   Outage
	replicas int // as configured
	counted  replicaCount
	health   health
	layer    *admit.Layer
	callers  *keyed.Map[*caller]
}

func newFleet(cfg Config, l *admit.Layer) *fleet {
	f := &fleet{store: cfg.Store, outage: cfg.Outage, replicas: cfg.Replicas, layer: l}
	f.callers = keyed.New(cfg.MaxKeys, f.newCaller, (*caller).idle)
	return f
}

// take asks the store, and notes what the answer says of the store, the fleet and the caller.
func (f *fleet) take(req *http.Request, c *caller, claim Claim) (Grant, error) {
	claim.Caller = c.queue.Key
	asked := time.Now()
	grant, err := f.store.Take(req.Context(), claim)
	if err == nil && !grant.answers(claim) {
		err = fmt.Errorf("limiter: the Store gave an impossible grant: %+v", grant)
	}
	if f.note(req, asked, err); err != nil {
		return Grant{}, err
	}
	if grant.Replicas > 0 {
		f.counted.note(grant.Replicas)
	}
	f.hearPause(req, c, asked, min(grant.Pause, maxPause))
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
	return float64(max(1, f.counted.believed.Load()))
}

// describe completes the states of the buckets, and adds the pauses in force.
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
