package steady

import (
	"fmt"
	"net/http"
	"slices"

	"go.uber.org/zap"

	"github.com/steady/steady/breaker"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/live"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

// Config sets up a [Stack]. Its layers are listed outermost first. The zero value has three: Retry,
// Breaker and Adaptive, each of which has a Disabled field. A layer whose config is a pointer is
// left out while that is nil.
type Config struct {
	// Base sends the requests. Nil means transport.NewBase.
	Base http.RoundTripper

	// Logger is short for an observe.Zap among the Observers.
	Logger *zap.Logger
	// Observers get the events of every call.
	Observers []transport.Observer
	// Timeout sets Total around the whole stack, and Attempt and Idle directly above Base.
	Timeout transport.TimeoutConfig

	// Reads say which POSTs change nothing, so that they are retried, hedged and sent to a fallback as
	// GETs are. One rule that matches is enough.
	Reads []reads.Rule
	// PerCall layers run once for each call: duplicate suppression, fallback.
	PerCall []transport.Middleware
	// Idem adds idempotency keys to writes, which makes them repeatable. Set it only if the server
	// honours them. A key that the caller sets always counts.
	Idem *idem.Config
	// Retry sends a failed call again where that is safe.
	Retry retry.Config
	// Hedge sends a second copy of a slow call.
	Hedge *retry.HedgeConfig
	// Pools spread each attempt over API keys, deployments or replicas. The layers that follow keep their
	// state for each member. A call belongs to the first pool whose BaseURL covers it.
	Pools []*pool.Pool
	// Breaker stops sending to a failing host.
	Breaker breaker.Config
	// Limiter keeps to a rate that you know.
	Limiter *limiter.Config
	// ExtraLimiters hold as well as Limiter: a rate for each tenant, a quota of tokens.
	ExtraLimiters []transport.Middleware
	// Concurrency caps the calls in flight.
	Concurrency *limiter.ConcurrencyConfig
	// Adaptive keeps to a quota that it learns from the server.
	Adaptive limiter.AdaptiveConfig
	// ArrivalOrder makes the limiters serve the calls of each priority strictly in order of arrival. By
	// default tenants get fair shares, and under lasting overload the newest call goes first.
	ArrivalOrder bool
	// Classify gives your own verdict on an answer, which all the layers above obey.
	Classify Classifier
	// PerAttempt layers run just before each request is sent: signing, tracing, metering. They also run
	// for a redirect to another host, so add credentials with Authorize.
	PerAttempt []transport.Middleware
}

// Validate names every bad field, in every layer.
func (c Config) Validate() error {
	return check.Config("steady.Config", slices.Concat(
		[]error{
			c.Timeout.Validate(), validateIfSet(c.Idem), c.Retry.Validate(), validateIfSet(c.Hedge), c.Breaker.Validate(),
			validateIfSet(c.Limiter), validateIfSet(c.Concurrency), c.Adaptive.Validate(),
		},
		noneNil("Observers", c.Observers), noneNil("PerCall", c.PerCall), noneNil("Pools", c.Pools),
		noNilRule(c.Reads), noneNil("ExtraLimiters", c.ExtraLimiters), noneNil("PerAttempt", c.PerAttempt),
	)...)
}

func validateIfSet[C interface{ Validate() error }](cfg *C) error {
	if cfg == nil {
		return nil
	}
	return (*cfg).Validate()
}

func noneNil[T comparable](field string, items []T) (errs []error) {
	var none T
	for i, item := range items {
		errs = append(errs, check.Field(fmt.Sprintf("%s[%d]", field, i), "nil", item != none, "must be set"))
	}
	return errs
}

func noNilRule(rules []reads.Rule) (errs []error) {
	for i, rule := range rules {
		errs = append(errs, check.Field(fmt.Sprintf("Reads[%d]", i), "nil", rule != nil, "must be set"))
	}
	return errs
}

// Stack is an [http.RoundTripper] made of layers. It is safe for concurrent use, and it learns as it
// goes, so make one and share it.
type Stack struct {
	top         *gated
	gate        *layer.Gate
	layers      []transport.Middleware
	observing   int // how many of the first layers hear of a call that a drain turns away
	breaker     *breaker.Breaker
	limiter     *limiter.Limiter
	concurrency *limiter.Concurrency
	adaptive    *limiter.Adaptive
}

// New returns the stack that cfg describes. It panics if cfg is not valid.
func New(cfg Config) *Stack {
	check.Must(cfg.Validate())
	cfg.Adaptive.ArrivalOrder = cfg.Adaptive.ArrivalOrder || cfg.ArrivalOrder
	s := &Stack{gate: new(layer.Gate), breaker: breaker.New(cfg.Breaker), adaptive: limiter.NewAdaptive(cfg.Adaptive)}
	observers := cfg.Observers
	if cfg.Logger != nil {
		observers = append(slices.Clip(observers), observe.Zap(cfg.Logger))
	}
	if len(observers) > 0 {
		s.add(observe.New(observers...))
	}
	s.observing = len(s.layers)
	own := s.replaceable(cfg)
	s.add(own.slow, own.total)
	for _, rule := range cfg.Reads {
		s.add(rule)
	}
	s.add(cfg.PerCall...)
	s.add(own.sending...)
	for _, p := range cfg.Pools {
		s.add(p)
	}
	s.add(s.breaker)
	if cfg.Limiter != nil {
		rate := *cfg.Limiter
		rate.ArrivalOrder = rate.ArrivalOrder || cfg.ArrivalOrder
		s.limiter = limiter.New(rate)
		s.add(s.limiter)
	}
	s.add(cfg.ExtraLimiters...)
	if cfg.Concurrency != nil {
		slots := *cfg.Concurrency
		slots.ArrivalOrder = slots.ArrivalOrder || cfg.ArrivalOrder
		s.concurrency = limiter.NewConcurrency(slots)
		s.add(s.concurrency)
	}
	s.add(s.adaptive)
	if cfg.Classify != nil {
		s.add(cfg.Classify)
	}
	s.add(cfg.PerAttempt...)
	s.add(own.attempt)
	s.top = s.over(cfg.Base)
	return s
}

// add appends the layers that are not nil.
func (s *Stack) add(layers ...transport.Middleware) {
	for _, l := range layers {
		if l != nil {
			s.layers = append(s.layers, l)
		}
	}
}

// policies are the layers that a reload of package settings replaces whole. Any may be nil.
type policies struct {
	slow, total, attempt transport.Middleware
	sending              []transport.Middleware
}

// replaceable returns the policies of cfg, or the slots that package settings will fill with them.
func (s *Stack) replaceable(cfg Config) policies {
	if p := live.Find[*live.Parts](cfg.PerCall); p != nil {
		p.Gate = s.gate
		return policies{&p.Slow, &p.Total, &p.Attempt, []transport.Middleware{&p.Sending}}
	}
	total, attempt := live.Timeouts(cfg.Timeout)
	sending := []transport.Middleware{live.IfSet(cfg.Idem, idem.New), retry.New(cfg.Retry), live.IfSet(cfg.Hedge, retry.NewHedge)}
	return policies{nil, total, attempt, sending}
}

// RoundTrip sends req through the layers.
func (s *Stack) RoundTrip(req *http.Request) (*http.Response, error) {
	return s.top.RoundTrip(req)
}

// CloseIdleConnections reaches the base transport.
func (s *Stack) CloseIdleConnections() { s.top.CloseIdleConnections() }

// Snapshot returns the live state of every layer that is a transport.Snapshotter, outermost first.
func (s *Stack) Snapshot() []transport.State {
	var states []transport.State
	for _, l := range s.layers {
		if source, ok := l.(transport.Snapshotter); ok {
			states = append(states, source.Snapshot()...)
		}
	}
	return states
}

// Breaker returns the circuit-breaking layer.
func (s *Stack) Breaker() *breaker.Breaker { return s.breaker }

// Limiter returns the fixed-rate limiter, or nil if Config.Limiter was nil. The methods of a nil
// limiter do not panic: SetRate returns an error.
func (s *Stack) Limiter() *limiter.Limiter { return s.limiter }

// Concurrency returns the concurrency cap, or nil if Config.Concurrency was nil. The methods of a nil
// cap do not panic: SetMaxInFlight returns an error.
func (s *Stack) Concurrency() *limiter.Concurrency { return s.concurrency }

// Adaptive returns the adaptive limiter.
func (s *Stack) Adaptive() *limiter.Adaptive { return s.adaptive }
