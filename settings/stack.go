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

	// The layers in parts.Sending. Only retry is never nil.
	idem, retry, hedge transport.Middleware
	pools              []*pool.Pool // in the order of the plan's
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
	// A constructor would fix these for good, so they are left to apply.
	cfg.Breaker.Disabled, cfg.Adaptive.NoCap, cfg.ArrivalOrder = false, false, false

	if p.llm == nil {
		cfg.Adaptive.Disabled = false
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
	if isNew || differ(was.Breaker.tuning(), now.Breaker.tuning()) {
		live.Apply(s.running.Breaker(), p.Breaker)
	}
	return errors.Join(s.force(old.forced, p.forced), s.applyLimits(old, p, isNew))
}

// tuning is the section without the states that it forces.
func (s breakerSection) tuning() breakerSection {
	s.Force = nil
	return s
}

// applySending replaces the layers that send and resend a call, where they have changed.
func (s *stack) applySending(old, p *plan, isNew bool) error {
	was, now := old.section, p.section
	before := s.sending()
	if isNew || differ(was.Idempotency, now.Idempotency) {
		s.idem = live.IfSet(p.Idem, idem.New)
	}
	if isNew || differ(was.Retry, now.Retry) {
		s.retry = retry.New(p.Retry)
	}
	if isNew || differ(was.Hedge, now.Hedge) {
		s.hedge = live.IfSet(p.Hedge, retry.NewHedge)
	}
	var errs []error
	pools := make([]*pool.Pool, len(p.pools))
	for i, cfg := range p.pools {
		j := old.poolAt(cfg.BaseURL)
		if j < 0 || p.poolAt(cfg.BaseURL) != i { // a second pool at one URL gets no call, and must not change the first
			pools[i] = pool.New(cfg)
		} else if pools[i] = s.pools[j]; differ(was.Pools[j], now.Pools[i]) {
			errs = append(errs, pools[i].SetMembers(cfg.Members...))
		}
	}
	if s.pools = pools; !slices.Equal(before, s.sending()) {
		s.parts.Sending.Set(s.sending()...)
	}
	return errors.Join(errs...)
}

func (s *stack) sending() []transport.Middleware {
	layers := []transport.Middleware{s.idem, s.retry, s.hedge}
	for _, p := range s.pools {
		layers = append(layers, p)
	}
	return layers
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
	if old.maxWait != p.maxWait {
		s.parts.Gate.SetMaxWait(transport.Forever)
	}
	was, now := old.section, p.section
	s.parts.Gate.SetArrivalOrder(p.ArrivalOrder)
	live.Apply(s.running.Limiter(), *p.Limiter)
	live.Apply(s.running.Concurrency(), *p.Concurrency)
	if isNew || differ(was.Adaptive, now.Adaptive) || differ(was.Queue.MaxLength, now.Queue.MaxLength) {
		live.Apply(s.running.Adaptive(), p.Adaptive)
	}
	errs := []error{s.applySending(old, p, isNew)}
	if isNew {
		return errs[0]
	}
	if p.llm != nil && (differ(was.LLM, now.LLM) || differ(old.llm.Prices, p.llm.Prices)) {
		s.hook.Reload(*p.llm)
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
