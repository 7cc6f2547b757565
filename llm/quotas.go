package llm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/steady/steady/internal/bucket"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/transport"
)

var errKeysBusy = fmt.Errorf("%w: MaxKeys other quotas are busy", queue.ErrQueueFull)

// quotas is the layer that makes calls wait for tokens.
type quotas struct {
	configured map[string]Quota
	learns     bool
	limits     queue.Limits
	// accounts holds the limits of each host, credential and model. A call passes them in order.
	accounts *keyed.Map[[]*budget]
}

func newQuotas(cfg Config) *quotas {
	q := &quotas{
		configured: map[string]Quota{}, learns: !cfg.Stack.Adaptive.Disabled,
		limits: queue.Limits{Layer: tokensLayer, MaxWait: cfg.MaxWait, MaxQueue: cfg.MaxQueue},
	}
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
		b.Source, b.Limits, b.Key = b, &q.limits, key.String()+" "+name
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
			b.Lock()
			if b.inForce(now) {
				states = append(states, b.state(now, account.Key.Name))
			}
			b.Unlock()
		}
	}
	return states
}

func (q *quotas) Wrap(next http.RoundTripper) http.RoundTripper {
	return &quotaTransport{layer.Over(next), q}
}

type quotaTransport struct {
	layer.Inner
	*quotas
}

func (t *quotaTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.RoundTripGated(req, nil)
}

func (t *quotaTransport) RoundTripGated(req *http.Request, gate layer.Gate) (*http.Response, error) {
	j := jobOf(req)
	if j == nil || j.call == nil {
		return t.SendGated(req, gate)
	}
	key := keyed.Key{Name: transport.ByHost(req), Scope: j.name, Credential: keyed.Credential(req)}
	account := t.accounts.Acquire(key)
	if account == nil {
		if t.quotaOf(j.name) == (Quota{}) {
			return t.SendGated(req, gate) // a limit that was only learned is not worth a refusal
		}
		return layer.Refuse(req, &transport.Refusal{Layer: tokensLayer, Key: key.String(), RetryAfter: time.Second, Err: errKeysBusy})
	}
	c := newClaim(j, account)
	defer c.dropUnlessSent()
	if refusal := c.tooLarge(); refusal != nil {
		return layer.Refuse(req, refusal)
	}
	req = layer.TrackWaits(req)
	admission, err := c.await(req, gate)
	if err != nil {
		return nil, err
	}
	resp, err := t.SendGated(req.WithContext(context.WithValue(req.Context(), claimKey{j}, c)), gate)
	return resp, admission.Blame(req.Context(), err)
}
