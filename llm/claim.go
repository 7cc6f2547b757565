package llm

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/queue"
	"github.com/steady/steady/internal/quota"
	"github.com/steady/steady/transport"
)

// claim is one attempt's tokens, under each limit of its model. The quota layer makes it, and the
// meter, which sees the attempt leave and end, tells it the rest. A nil claim has no limits.
type claim struct {
	job     *job
	account *keyed.Entry[[]*budget]
	stakes  []stake
	sentAt  time.Time
}

// stake is a claim's part in one budget.
type stake struct {
	*budget
	charge charge
	cost   float64 // zero until it is admitted
	mark   mark
}

// claimKey has the job in it, so that a claim in an inherited context is never found.
type claimKey struct{ *job }

func claimOf(req *http.Request, j *job) *claim {
	c, _ := req.Context().Value(claimKey{j}).(*claim)
	return c
}

func newClaim(j *job, account *keyed.Entry[[]*budget]) *claim {
	c := &claim{job: j, account: account, stakes: make([]stake, len(account.Value))}
	for i, b := range account.Value {
		c.stakes[i] = stake{budget: b, charge: chargeOf(j, b.unit)}
	}
	return c
}

// each runs f on every stake, under its budget's lock.
func (c *claim) each(f func(s *stake, now time.Time)) {
	for i := range c.stakes {
		s := &c.stakes[i]
		s.Lock()
		f(s, time.Now())
		s.Unlock()
	}
}

// tooLarge is asked before any queue, so that such a call holds nobody up.
func (c *claim) tooLarge() (refusal *transport.Refusal) {
	c.each(func(s *stake, now time.Time) {
		if limit := s.bucket.Burst(); s.charge.firm && s.inForce(now) && s.least(c.job) > limit {
			err := fmt.Errorf("%w: about %.0f tokens, against %.0f a minute", queue.ErrTooLarge, s.charge.tokens, limit)
			refusal = &transport.Refusal{Layer: tokensLayer, Key: s.Key, Err: err}
		}
	})
	return refusal
}

// least is the fewest tokens that j can need. A limit that the user did not set must not refuse a call
// that fits, so it allows for estimates that have been running high, as they do for some languages.
func (s *stake) least(j *job) float64 {
	if s.mirror == nil {
		return s.charge.tokens
	}
	return chargeOf(&job{call: j.call, input: int64(float64(j.input) * min(1, s.firm.ratio()))}, s.unit).tokens
}

// await passes each queue in turn. On an error the body of req is closed.
func (c *claim) await(req *http.Request, gate layer.Gate) (all queue.Admission, err error) {
	for i := range c.stakes {
		s := &c.stakes[i]
		s.Lock()
		cost := s.costOf(time.Now(), s.charge, float64(c.job.tooFew.Load()))
		s.Unlock()
		admission, err := s.Admit(req, cost, gate)
		if errors.Is(err, queue.ErrLimited) && layer.StandingOf(req.Context()) != layer.Spare {
			s.noteTurnedAway(cost)
		}
		if err != nil {
			return all, err
		}
		s.cost, all = cost, queue.Admission{At: admission.At, Waited: all.Waited + admission.Waited}
	}
	return all, nil
}

func (c *claim) dropUnlessSent() {
	if !c.sentAt.IsZero() {
		return
	}
	c.each(func(s *stake, _ time.Time) { s.letGo(s.cost) })
	c.account.Release()
}

func (c *claim) send() {
	if c == nil {
		return
	}
	c.sentAt = time.Now()
	c.each(func(s *stake, now time.Time) {
		s.letGo(s.cost)
		s.inFlight += s.cost
		s.bucket.Add(now, -s.cost)
		if m := s.mirror; m != nil {
			m.sent += s.cost
			s.mark = mark{now, m.sent}
		}
	})
}

// answered learns from the headers of resp.
func (c *claim) answered(req *http.Request, resp *http.Response) {
	if c == nil {
		return
	}
	readings := quota.Append(nil, resp.Header)
	var events []transport.Event
	c.each(func(s *stake, now time.Time) {
		if resp.StatusCode == http.StatusOK {
			s.service.add(now.Sub(c.sentAt))
		}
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
	for _, e := range events {
		transport.Emit(req, e)
	}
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
		s.inFlight = max(0, s.inFlight-s.cost)
		if s.mirror == nil {
			s.bucket.SetLevel(now, max(-s.bucket.Burst(), s.bucket.Level(now)+s.cost-used))
		}
		s.Wake()
	})
	c.account.Release()
}
