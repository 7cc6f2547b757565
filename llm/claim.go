package llm

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/admit"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/internal/respbody"
	"github.com/steady/steady/transport"
)

// claim is one attempt's tokens, under each limit of its model. The quota layer makes it, and the
// meter, which sees the attempt's answer and usage, tells it the rest. A nil claim has no limits.
type claim struct {
	quotas  *quotas
	job     *job
	key     keyed.Key
	account *keyed.Entry[[]*budget]
	stakes  []stake
	metered bool
}

// stake is a claim's part in one budget, and so one of its constraints.
type stake struct {
	*budget
	charge charge
	cost   float64 // zero unless it has been charged
	mark   mark
}

// claimKey has the job in it, so that a claim in an inherited context is never found.
type claimKey struct{ *job }

func claimOf(req *http.Request, j *job) *claim {
	c, _ := req.Context().Value(claimKey{j}).(*claim)
	return c
}

// each runs f on every stake, under the lock.
func (c *claim) each(f func(s *stake, now time.Time)) {
	c.quotas.layer.Lock()
	defer c.quotas.layer.Unlock()
	for i, now := 0, time.Now(); i < len(c.stakes); i++ {
		f(&c.stakes[i], now)
	}
}

func (c *claim) Needs(dst []admit.Need) ([]admit.Need, error) {
	if c.account == nil {
		if c.account = c.quotas.accounts.Acquire(c.key); c.account == nil {
			if c.quotas.quotaOf(c.job.name) == (Quota{}) {
				return dst, nil // a limit that was only learned is not worth a refusal
			}
			return dst, &transport.Refusal{Layer: tokensLayer, Key: c.key.String(), RetryAfter: time.Second, Err: errKeysBusy}
		}
		for _, b := range c.account.Value {
			c.stakes = append(c.stakes, stake{budget: b, charge: chargeOf(c.job, b.unit)})
		}
	}
	now := time.Now()
	for i := range c.stakes {
		s := &c.stakes[i]
		if limit := s.bucket.Burst(); s.charge.firm && s.inForce(now) && s.least(c.job) > limit {
			err := fmt.Errorf("%w: about %.0f tokens, against %.0f a minute", admit.ErrTooLarge, s.charge.tokens, limit)
			return dst, &transport.Refusal{Layer: tokensLayer, Key: s.Key, Err: err}
		}
		// A limit that is not yet known is charged too, so that its first reading allows for the calls in flight.
		cost := s.costOf(now, s.charge, float64(c.job.tooFew.Load()))
		dst = append(dst, admit.Need{Queue: &s.Queue, Constraint: s, Cost: cost, Priced: true})
	}
	return dst, nil
}

func (c *claim) Answered() bool {
	c.metered = true
	return false
}

// End leaves the tokens of a call that was sent to settle, which comes with the end of its usage.
func (c *claim) End() {
	for i := 0; i < len(c.stakes) && !c.metered; i++ {
		if s := &c.stakes[i]; s.cost > 0 { // an observer panicked before it could leave
			s.Refund(time.Now(), s.cost)
			s.Wake()
		}
	}
	if c.account != nil {
		c.account.Release()
	}
}

// least is the fewest tokens that j can need. A limit that the user did not set must not refuse a call
// that fits, so it allows for estimates that have been running high, as they do for some languages.
func (s *stake) least(j *job) float64 {
	if s.mirror == nil {
		return s.charge.tokens
	}
	return chargeOf(&job{call: j.call, input: int64(float64(j.input) * min(1, s.firm.ratio()))}, s.unit).tokens
}

func (s *stake) Charge(now time.Time, cost float64, _ bool) {
	s.cost = cost
	s.add(now, cost)
}

func (s *stake) Refund(now time.Time, _ float64) {
	s.add(now, -s.cost)
	s.cost = 0
}

func (s *stake) add(now time.Time, cost float64) {
	s.inFlight += cost
	s.bucket.Add(now, -cost)
	if m := s.mirror; m != nil {
		m.admit(now, cost)
		if !now.Equal(m.batch.at) { // calls that leave together can arrive in any order
			m.batch = mark{now, m.sent}
		}
		m.sent += cost
		s.mark = mark{now, m.batch.sent + cost}
	}
}

// answered learns from the headers of resp.
func (c *claim) answered(req *http.Request, resp *http.Response) {
	if c == nil {
		return
	}
	readings := quota.Append(nil, resp.Header)
	var events []transport.Event
	c.each(func(s *stake, now time.Time) {
		if s.mirror == nil {
			return
		}
		r, ok := readingOf(readings, s.mirror.name)
		if ok && resp.StatusCode == http.StatusTooManyRequests && s.charge.firm && r.Remaining < worstCount*s.charge.tokens {
			c.job.tooFew.Store(int64(r.Remaining)) // or a retry would go at the same level, and be refused again
		}
		if ok && s.learn(now, r, resp.StatusCode) {
			state := s.state(now, "")
			events = append(events, transport.Event{
				Kind: transport.EventQuota, Layer: tokensLayer, Key: s.Key, Reason: state.Source,
				Rate: state.Rate, Remaining: state.Remaining, Queued: state.Queued,
			})
		}
	})
	var guard respbody.Guard
	defer guard.Close()
	guard.Hold(resp)
	for _, e := range events {
		transport.Emit(req, e)
	}
	guard.Hold(nil)
}

// readingOf finds the reading of one limit. Anthropic's "tokens" repeats whichever of its limits is
// the tightest, and then it is not a limit of its own.
func readingOf(readings []quota.Reading, name string) (quota.Reading, bool) {
	i := slices.IndexFunc(readings, func(r quota.Reading) bool { return r.Name == name && r.Unit != quota.Requests && r.Limit > 0 })
	if i < 0 {
		return quota.Reading{}, false
	}
	found := readings[i]
	return found, found.Unit != quota.Tokens || !slices.ContainsFunc(readings, func(r quota.Reading) bool {
		return (r.Unit == quota.InputTokens || r.Unit == quota.OutputTokens) && r.Limit == found.Limit
	})
}

// learn reports whether the limit is new or has changed.
func (s *stake) learn(now time.Time, r quota.Reading, status int) (changed bool) {
	if status == http.StatusOK && s.charge.firm && s.charge.tokens > 2*r.Limit {
		return false // the limit cannot be true of a call that was served
	}
	changed = !s.inForce(now) || s.bucket.Burst() != r.Limit
	throttled := status == http.StatusTooManyRequests && r.Remaining < max(s.cost, margin*r.Limit) && s.cost <= r.Limit
	theirs, newest := s.mirror.read(now, s.mark, r.Limit, r.Remaining, throttled)
	if newest {
		s.bucket = theirs
		s.Wake()
	}
	return newest && changed
}

// settle replaces the estimate with what was used. A learned limit is left to its readings, since
// only they show whether the provider gives tokens back.
func (c *claim) settle(end ending) {
	if c == nil {
		return
	}
	api := c.job.call.API
	// OpenAI charges for the calls that it rejects. Elsewhere a 429 shows that the bucket is ahead of
	// the provider's, and keeping the charge brings it back.
	mayBeCharged := !end.free || end.status != 0 && api.IsOpenAI() || end.status == http.StatusTooManyRequests
	c.each(func(s *stake, now time.Time) {
		used := usedOf(api, end.Usage, s.unit)
		if s.mirror != nil && s.unit == quota.Tokens && api.IsOpenAI() {
			used = float64(max(end.Usage.Input, c.job.call.MaxOutput)) // what its own count took
		}
		switch {
		case end.Complete && s.charge.firm:
			s.firm.add(s.charge.tokens, used)
		case end.Complete:
			s.loose.add(s.charge.tokens, used)
		case mayBeCharged:
			used = max(used, s.cost)
		}
		if s.inFlight -= s.cost; s.inFlight < 1 {
			s.inFlight = 0 // drops any rounding error
		}
		if s.mirror == nil {
			s.bucket.SetLevel(now, max(-s.bucket.Burst(), s.bucket.Level(now)+s.cost-used))
		}
		s.cost = 0
		s.Wake()
	})
}
