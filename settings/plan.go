package settings

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/pool"
	"github.com/steady/steady/reads"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const (
	// noCap is the cap of a stack that has none. Every stack has a rate and a cap, so that one which a reload
	// brings in holds for the calls that are already waiting, and counts those in flight.
	noCap = math.MaxInt32
	// maxForced leaves room, within the breaker's own limit, for keys that are forced in code.
	maxForced = 256
)

// plan is one stack's section laid over what the program gave. Making it changes nothing, and once it has
// no problems, applying it cannot fail.
type plan struct {
	section stackSection
	// Its Limiter and Concurrency are never nil.
	steady.Config
	llm      *llm.Config // nil for a plain stack
	pools    []pool.Config
	isRead   reads.Rule
	maxWait  time.Duration
	slowFrom time.Duration // zero if slow calls are not logged
	forced   map[string]string
}

// set replaces a config's value with the file's, if the file has one.
func set[T, U ~int | ~int64 | ~float64](dst *T, src *U) {
	if src != nil {
		*dst = T(*src)
	}
}

func setFlag(dst *bool, src *boolean) {
	if src != nil {
		*dst = bool(*src)
	}
}

func setDisabled(dst *bool, enabled *boolean) {
	if enabled != nil {
		*dst = !bool(*enabled)
	}
}

// isOn reports whether a section that is there has not been turned off.
func isOn(enabled *boolean) bool { return enabled == nil || bool(*enabled) }

func copyOr[T any](given *T, otherwise T) *T {
	if given != nil {
		otherwise = *given
	}
	return &otherwise
}

func plain[S ~string](items []S) (strs []string) {
	for _, item := range items {
		strs = append(strs, string(item))
	}
	return strs
}

func newPlan(ps *problems, at path, s stackSection, given steady.Config) *plan {
	p := &plan{section: s, Config: given}
	if t := s.Timeout; t != nil {
		set(&p.Timeout.Total, t.Total)
		set(&p.Timeout.Attempt, t.Attempt)
		set(&p.Timeout.Idle, t.Idle)
	}
	set(&p.slowFrom, s.LogSlowCalls)
	p.isRead = readRule(ps, at.key("reads"), s.Reads)
	p.setIdempotency(s.Idempotency)
	p.setRetry(ps, at.key("retry"), s.Retry)
	p.setHedge(ps, at.key("hedge"), s.Hedge)
	p.setBreaker(ps, at.key("breaker"), s.Breaker)
	p.setRate(ps, at.key("rate"), s.Rate)
	p.Concurrency = copyOr(p.Concurrency, limiter.ConcurrencyConfig{MaxInFlight: noCap})
	if c := s.Concurrency; c != nil {
		p.Concurrency.MaxInFlight, p.Concurrency.Key = int(c.Limit), c.Per.keyFunc(p.Concurrency.Key)
	}
	setDisabled(&p.Adaptive.Disabled, s.Adaptive.Enabled)
	setFlag(&p.Adaptive.NoCap, s.Adaptive.NoCap)
	set(&p.maxWait, s.Queue.MaxWait)
	setFlag(&p.ArrivalOrder, s.Queue.ArrivalOrder)
	for _, maxQueue := range []*int{&p.Limiter.MaxQueue, &p.Concurrency.MaxQueue, &p.Adaptive.MaxQueue} {
		set(maxQueue, s.Queue.MaxLength)
	}
	for i, section := range s.Pools {
		cfg := section.config(ps, at.key("pools").index(i))
		set(&cfg.MaxQueue, s.Queue.MaxLength)
		ps.explain(at.key("pools").index(i), cfg.Validate())
		p.pools = append(p.pools, cfg)
	}
	return p
}

// poolAt returns the index of the first pool with this base URL, by which a pool is known across reloads, or -1.
func (p *plan) poolAt(baseURL string) int {
	return slices.IndexFunc(p.pools, func(cfg pool.Config) bool { return cfg.BaseURL == baseURL })
}

func (p *plan) setIdempotency(s *idempotencySection) {
	if s == nil {
		return
	}
	if !isOn(s.Enabled) {
		p.Idem = nil
		return
	}
	p.Idem = copyOr(p.Idem, idem.Config{})
	if s.Header != nil {
		p.Idem.Header = string(*s.Header)
	}
	setFlag(&p.Idem.Quoted, s.Quoted)
	setFlag(&p.Idem.FromContent, s.FromContent)
	p.Idem.Vary = slices.Concat(p.Idem.Vary, plain(s.Vary))
}

func (p *plan) setRetry(ps *problems, at path, s retrySection) {
	setDisabled(&p.Retry.Disabled, s.Enabled)
	set(&p.Retry.MaxAttempts, s.MaxAttempts)
	set(&p.Retry.MinBackoff, s.MinBackoff)
	set(&p.Retry.MaxBackoff, s.MaxBackoff)
	set(&p.Retry.MaxWait, s.MaxWait)
	set(&p.Retry.Budget.Ratio, s.Budget)
	setFlag(&p.Retry.RepeatWrites, s.RepeatWrites)
	ps.explain(at, p.Retry.Validate())
}

func (p *plan) setHedge(ps *problems, at path, s *hedgeSection) {
	if s == nil {
		return
	}
	if !isOn(s.Enabled) {
		p.Hedge = nil
		return
	}
	p.Hedge = copyOr(p.Hedge, retry.HedgeConfig{})
	set(&p.Hedge.Delay, s.Delay)
	set(&p.Hedge.Percentile, s.Percentile)
	set(&p.Hedge.Budget.Ratio, s.Budget)
	ps.explain(at, p.Hedge.Validate())
}

func (p *plan) setBreaker(ps *problems, at path, s breakerSection) {
	b := &p.Breaker
	setDisabled(&b.Disabled, s.Enabled)
	set(&b.FailureRatio, s.FailureRatio)
	set(&b.MinAttempts, s.MinAttempts)
	set(&b.Window, s.Window)
	set(&b.ConsecutiveFailures, s.ConsecutiveFailures)
	set(&b.OpenFor, s.OpenFor)
	set(&b.HoldFor, s.HoldFor)
	ps.explain(at, b.Validate())

	at, p.forced = at.key("force"), map[string]string{}
	for key, state := range s.Force {
		p.forced[string(key)] = string(state)
		// A scope may follow the host. One that ends in a slash is the path of a route.
		if host, scope, _ := strings.Cut(string(key), "/"); b.Key == nil && (!isHost(host) || strings.HasSuffix(scope, "/")) {
			ps.add(at.key(string(key)), notAHost)
		}
	}
	switch {
	case len(s.Force) > 0 && b.Disabled:
		ps.add(at, "needs the breaker to be enabled")
	case b.Key == nil && hasHostTwice(s.Force):
		ps.add(at, hostTwice)
	case len(s.Force) > maxForced:
		ps.add(at, fmt.Sprintf("must have at most %d entries", maxForced))
	}
}

func (p *plan) setRate(ps *problems, at path, s *rateSection) {
	p.Limiter = copyOr(p.Limiter, limiter.Config{Rate: limiter.Unlimited})
	if s == nil {
		return
	}
	l := p.Limiter
	l.Rate, l.Key = float64(s.Limit), s.Per.keyFunc(l.Key)
	set(&l.Burst, s.Burst)
	if len(s.Overrides) == 0 {
		return
	}
	per := *cmp.Or(s.Per, new(grouping))
	if l.Key == nil || per == "credential" {
		ps.add(at.key("overrides"), "needs per: host or per: tenant")
	}
	if per == "host" && hasHostTwice(s.Overrides) {
		ps.add(at.key("overrides"), hostTwice)
	}
	overrides, others := map[string]*rateOverride{}, l.KeyRate
	for key, override := range s.Overrides {
		if per == "host" {
			if !isHost(string(key)) {
				ps.add(at.key("overrides").key(string(key)), notAHost)
			}
			key = text(strings.ToLower(string(key)))
		}
		overrides[string(key)] = override
	}
	l.KeyRate = func(key string) (rate, burst float64) {
		if o := overrides[key]; o != nil {
			set(&burst, o.Burst)
			return float64(o.Limit), burst
		}
		if others != nil {
			return others(key)
		}
		return 0, 0
	}
}

const (
	hostTwice = "has a host twice, in different case"
	notAHost  = "must be a host with any port, and not a URL, a route, a list or a wildcard"
)

// isHost reports whether a key can match a request's host. A URL that is cut at its first slash ends in a colon.
func isHost(key string) bool {
	return key != "" && !strings.ContainsAny(key, "*/, \t") && !strings.HasSuffix(key, ":")
}

// hasHostTwice reports whether two keys name one host, so that chance would choose between their values. What
// follows a slash is a scope, in which case matters.
func hasHostTwice[V any](table map[text]V) bool {
	distinct := map[[2]string]bool{}
	for key := range table {
		host, scope, _ := strings.Cut(string(key), "/")
		distinct[[2]string{strings.ToLower(host), scope}] = true
	}
	return len(distinct) < len(table)
}

func (g *grouping) keyFunc(otherwise transport.KeyFunc) transport.KeyFunc {
	if g == nil {
		return otherwise
	}
	return map[grouping]transport.KeyFunc{"host": transport.ByHost, "tenant": transport.ByTenant, "credential": transport.ByCredential}[*g]
}

func (s poolSection) config(ps *problems, at path) pool.Config {
	cfg := pool.Config{BaseURL: string(s.BaseURL)}
	for i, m := range s.Members {
		member := pool.Member{Name: string(m.Name), BaseURL: string(m.BaseURL), Keep: plain(m.Keep), Header: http.Header{}}
		set(&member.Weight, m.Weight)
		for name, value := range m.Headers {
			member.Header.Set(string(name), string(value))
		}
		if len(member.Header) < len(m.Headers) {
			ps.add(at.key("members").index(i).key("headers"), "has a header twice, in different case")
		}
		cfg.Members = append(cfg.Members, member)
	}
	return cfg
}
