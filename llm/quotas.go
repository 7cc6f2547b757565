package llm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/transport"
)

var errKeysBusy = fmt.Errorf("%w: MaxKeys other quotas are busy", admit.ErrQueueFull)

// quotas is the layer that makes calls wait for tokens.
type quotas struct {
	configured map[string]Quota
	learns     bool
	layer      admit.Layer // its lock guards the accounts
	// accounts holds the limits of each host, credential and model.
	accounts *keyed.Map[[]*budget]
}

func newQuotas(cfg Config) *quotas {
	q := &quotas{configured: map[string]Quota{}, learns: !cfg.Stack.Adaptive.Disabled}
	q.layer = admit.Layer{Claim: q.claim, Name: tokensLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue, ArrivalOrder: cfg.Stack.ArrivalOrder}
	for model, given := range cfg.Quotas {
		q.configured[keyed.Shorten(model)] = given
	}
	q.accounts = keyed.New(cmp.Or(cfg.MaxKeys, defaultMaxKeys), q.newAccount, isIdle)
	return q
}

// kinds are the limits that a model may have, under the names that package quota gives them.
var kinds = [...]struct {
	name string
	unit quota.Unit
	of   func(Quota) int
}{
	{"input-tokens", quota.InputTokens, func(q Quota) int { return q.Input }},
	{"output-tokens", quota.OutputTokens, func(q Quota) int { return q.Output }},
	{"tokens", quota.Tokens, func(q Quota) int { return q.Tokens }},
	{"project-tokens", quota.Tokens, func(Quota) int { return 0 }},
}

func (q *quotas) quotaOf(model string) Quota {
	if given, ok := q.configured[model]; ok {
		return given
	}
	return q.configured[AnyModel]
}

func (q *quotas) newAccount(key keyed.Key) (budgets []*budget) {
	add := func(b *budget, name string) {
		b.Layer, b.Key = &q.layer, key.String()+" "+name
		budgets = append(budgets, b)
	}
	for _, kind := range kinds {
		if limit := float64(kind.of(q.quotaOf(key.Scope))); limit > 0 {
			add(&budget{unit: kind.unit, bucket: bucket.New(perMinute(limit), limit)}, kind.name)
		}
	}
	for _, kind := range kinds {
		if q.learns && key.Scope != Other { // whose readings would be of many quotas
			add(&budget{unit: kind.unit, mirror: &mirror{name: kind.name}}, "learned "+kind.name)
		}
	}
	return budgets
}

func isIdle(budgets []*budget) bool {
	now := time.Now()
	for _, b := range budgets {
		if !b.idle(now) {
			return false
		}
	}
	return true
}

// Snapshot gives every limit that is in force.
func (q *quotas) Snapshot() (states []transport.State) {
	now := time.Now()
	for _, account := range q.accounts.Entries() {
		for _, b := range account.Value {
			q.layer.Lock()
			if b.inForce(now) {
				states = append(states, b.state(now, account.Key.Name))
			}
			q.layer.Unlock()
		}
	}
	return states
}

func (q *quotas) Wrap(next http.RoundTripper) http.RoundTripper { return q.layer.Wrap(next) }

func (q *quotas) claim(call *admit.Call) (admit.Claim, error) {
	j := jobOf(call.Req)
	if j == nil || j.call == nil {
		return nil, nil
	}
	c := &claim{quotas: q, job: j, key: keyed.Key{Name: transport.ByHost(call.Req), Scope: j.name, Credential: keyed.Credential(call.Req)}}
	call.Req = call.Req.WithContext(context.WithValue(call.Req.Context(), claimKey{j}, c))
	return c, nil
}
