package retry

import (
	"cmp"
	"net/http"
	"time"

	"github.com/steady/steady/internal/attempt"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/internal/reqbody"
	"github.com/steady/steady/transport"
)

// HedgeConfig sets up a [Hedge]. The zero value learns its delay.
type HedgeConfig struct {
	// Delay is how long a call may go without response headers before a copy is sent. If it is zero,
	// the delay is learned for each host and scope.
	Delay time.Duration
	// Percentile is the share of answers, from 0.5 to 0.998, that a learned delay waits for. The
	// default is 0.95. Nothing is hedged until enough answers have been timed to tell.
	Percentile float64
	// Budget holds hedges to a share of the calls to each host.
	Budget Budget
	// MaxBody is the size in bytes of the largest request body that is hedged. The default is 4 MiB.
	MaxBody int64
	// MaxKeys is how many hosts and scopes can be hedged at one time. The default is 1,024.
	MaxKeys int
}

// Validate names every bad field.
func (c HedgeConfig) Validate() error {
	return check.Config("retry.HedgeConfig",
		check.NotNegative("Delay", c.Delay),
		check.Between("Percentile", cmp.Or(c.Percentile, defaultPercentile), 0.5, 0.998),
		check.Field("Percentile", c.Percentile, c.Percentile == 0 || c.Delay == 0, "must not be set beside Delay"),
		check.Amount("Budget.Ratio", c.Budget.Ratio),
		check.NotNegative("Budget.Floor", c.Budget.Floor),
		check.NotNegative("MaxBody", c.MaxBody),
		check.NotNegative("MaxKeys", c.MaxKeys),
	)
}

const defaultPercentile = 0.95

// Hedge is a layer that sends a second copy of a slow call. The first good answer wins, and the other
// copy is cancelled.
//
// It hedges only calls that are repeatable anywhere: reads, and writes marked with
// transport.WithRepeatable that have no idempotency key. A copy never waits in a limiter beneath, so
// hedging stops while calls are queueing.
type Hedge struct {
	cfg   HedgeConfig
	hosts *keyed.Map[*hedgedHost]
}

type hedgedHost struct {
	account
	latencies latencies
}

// NewHedge returns a hedging layer. It panics if cfg is not valid.
func NewHedge(cfg HedgeConfig) *Hedge {
	check.Must(cfg.Validate())
	cfg.Percentile = cmp.Or(cfg.Percentile, defaultPercentile)
	cfg.Budget = cfg.Budget.or(0.1, 10)
	cfg.MaxBody = cmp.Or(cfg.MaxBody, reqbody.DefaultLimit)
	return &Hedge{cfg: cfg, hosts: keyed.New(cmp.Or(cfg.MaxKeys, 1024),
		func(keyed.Key) *hedgedHost { return new(hedgedHost) },
		func(h *hedgedHost) bool { return h.idle(&cfg.Budget) })}
}

// Wrap implements transport.Middleware.
func (h *Hedge) Wrap(next http.RoundTripper) http.RoundTripper {
	return &hedgeTransport{Hedge: h, Inner: layer.Over(attempt.Guard(layer.Over(next).Next))}
}

type hedgeTransport struct {
	*Hedge
	layer.Inner
}

func (t *hedgeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if !isHedgeable(req) {
		return t.Next.RoundTrip(req)
	}
	entry := t.hosts.Acquire(hostKey(req))
	if entry == nil {
		return t.Next.RoundTrip(req)
	}
	defer entry.Release()
	host := entry.Value
	host.deposit(&t.cfg.Budget)

	// The copies run at once, so neither may use a GetBody that rewinds a shared reader.
	req, _, whole, err := reqbody.Buffer(req, t.cfg.MaxBody)
	if err != nil {
		return transport.Outcome{}.Record(nil, err)
	}
	if !whole {
		return t.Next.RoundTrip(req)
	}
	began := time.Now()
	r := race{next: t.Next, req: req, budget: &t.cfg.Budget, account: &host.account}
	winner, good := r.run(cmp.Or(t.cfg.Delay, host.latencies.delay()))
	if good && t.cfg.Delay == 0 {
		// Where the copy won, the first would have taken longer still. Either time is past the percentile.
		host.latencies.add(time.Since(began), t.cfg.Percentile)
	}
	return winner.deliver()
}

func isHedgeable(req *http.Request) bool {
	// A body of unknown length may be a stream that waits for the response.
	inHand := req.Body == nil || req.Body == http.NoBody || req.GetBody != nil || req.ContentLength > 0
	return inHand && len(req.Header["Upgrade"]) == 0 &&
		transport.RepeatableOf(req) == transport.RepeatAnywhere && !attempt.IsKeyedWrite(req)
}
