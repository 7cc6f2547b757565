package settings

import (
	"errors"
	"net/http"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/live"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// stack is one stack of the file. It is built once and then adjusted, which is how all that it has learned,
// its queues and its calls in flight outlast a reload.
type stack struct {
	given    steady.Config
	givenLLM llm.Config
	slowLog  transport.Observer
	plan     atomic.Pointer[plan]

	running *steady.Stack // nil until its first plan is applied
	models  *llm.Stack    // nil for a plain stack
	parts   live.Parts
	hook    live.Hook[llm.Config]
	pools   []*pool.Pool
}

// build makes the running stack. Where a config takes a function, it gets one that asks the latest plan.
func (s *stack) build(p *plan) {
	cfg := p.Config
	rate, slots := *cfg.Limiter, *cfg.Concurrency
	rate.Key = s.keyBy(func(p *plan) transport.KeyFunc { return p.Limiter.Key })
	rate.KeyRate = func(key string) (rate, burst float64) {
		if keyRate := s.plan.Load().Limiter.KeyRate; keyRate != nil {
			return keyRate(key)
		}
		return 0, 0
	}
	slots.Key = s.keyBy(func(p *plan) transport.KeyFunc { return p.Concurrency.Key })
	cfg.Limiter, cfg.Concurrency = &rate, &slots
	cfg.Reads = append(slices.Clip(cfg.Reads), func(req *http.Request) bool { return s.plan.Load().isRead(req) })
	cfg.PerCall = append(slices.Clip(cfg.PerCall), &s.parts, &s.hook)
	for _, config := range p.pools {
		s.pools = append(s.pools, pool.New(config))
	}
	cfg.Pools = slices.Concat(s.pools, cfg.Pools)

	if p.llm == nil {
		s.running = steady.New(cfg)
		return
	}
	models := *p.llm
	models.Stack = cfg
	s.models = llm.New(models)
	s.running = s.models.Stack
}

func (s *stack) keyBy(keyOf func(*plan) transport.KeyFunc) transport.KeyFunc {
	return func(req *http.Request) string {
		if key := keyOf(s.plan.Load()); key != nil {
			return key(req)
		}
		return ""
	}
}

// apply puts p into effect. It leaves alone whatever the file has not changed, so that such a layer keeps its
// state, and any value that the program has since set by hand.
func (s *stack) apply(p *plan) error {
	old := s.plan.Swap(p)
	isNew := old == nil
	if isNew {
		old = new(plan)
		s.build(p)
	}
	was, now := old.section, p.section
	if old.slowFrom != p.slowFrom {
		s.parts.Slow.Set(s.slowCalls(p.slowFrom))
	}
	if isNew || differ(was.Timeout, now.Timeout) {
		total, attempt := live.Timeouts(p.Timeout)
		s.parts.Total.Set(total)
		s.parts.Attempt.Set(attempt)
	}
	if isNew || differ(was.Idempotency, now.Idempotency) {
		s.parts.Idem.Set(live.IfSet(p.Idem, idem.New))
	}
	if isNew || differ(was.Retry, now.Retry) {
		s.parts.Retry.Set(retry.New(p.Retry))
	}
	if isNew || differ(was.Hedge, now.Hedge) {
		s.parts.Hedge.Set(live.IfSet(p.Hedge, retry.NewHedge))
	}
	return errors.Join(s.force(old.forced, p.forced), s.applyLimits(old, p, isNew))
}

// slowCalls returns the layer that logs the calls which take threshold or more, or nil if that is zero.
func (s *stack) slowCalls(threshold time.Duration) transport.Middleware {
	if threshold == 0 {
		return nil
	}
	return observe.New(observe.NewSlowCalls(observe.SlowConfig{Threshold: threshold, Keep: 1, Log: s.slowLog}))
}

func (s *stack) force(was, now map[string]string) error {
	for key := range was {
		if now[key] == "" {
			s.running.Breaker().Release(key)
		}
	}
	var errs []error
	for key, state := range now {
		if was[key] != state {
			errs = append(errs, s.running.Breaker().Force(key, state))
		}
	}
	return errors.Join(errs...)
}

// applyLimits changes what the waiting calls wait for. Each step refuses those who could not be served in
// time, and none may be refused by a mix of the old and the new. So the longest wait is lifted meanwhile.
func (s *stack) applyLimits(old, p *plan, isNew bool) error {
	defer s.parts.Gate.SetMaxWait(p.maxWait)
	if isNew {
		return nil
	}
	if old.maxWait != p.maxWait {
		s.parts.Gate.SetMaxWait(transport.Forever)
	}
	if was, now := old.llm, p.llm; now != nil && (differ(old.section.LLM, p.section.LLM) || differ(was.Prices, now.Prices)) {
		s.hook.Reload(*now)
	}
	var errs []error
	was, now := old.section, p.section
	for i, running := range s.pools {
		if differ(was.Pools[i], now.Pools[i]) {
			errs = append(errs, running.SetMembers(p.pools[i].Members...))
		}
	}
	if differ(was.Rate, now.Rate) {
		errs = append(errs, s.running.Limiter().SetRate(p.Limiter.Rate, p.Limiter.Burst))
	}
	if differ(was.Concurrency, now.Concurrency) {
		errs = append(errs, s.running.Concurrency().SetMaxInFlight(p.Concurrency.MaxInFlight))
	}
	return errors.Join(errs...)
}

func differ[T any](a, b T) bool { return !reflect.DeepEqual(a, b) }

// snapshot leaves out the rate and the cap where they only stand ready.
func (s *stack) snapshot() []transport.State {
	return slices.DeleteFunc(s.running.Snapshot(), func(state transport.State) bool {
		idleRate := state.Layer == "limiter" && state.Rate == 0 && state.RetryAfter == 0 && s.plan.Load().Limiter.Rate == limiter.Unlimited
		return idleRate || state.Layer == "concurrency" && state.Remaining > noCap*3/4
	})
}
