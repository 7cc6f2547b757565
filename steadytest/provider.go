package steadytest

import (
	"cmp"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/internal/check"
)

// Config describes a [Provider]. The zero value is instant, faultless and unlimited.
type Config struct {
	// Handler is an API of your own, which replaces the built-in endpoints. It gets the requests that
	// pass the quota and the faults. A write that repeats an Idempotency-Key gets the first answer
	// again, and does not reach it.
	Handler http.Handler

	// Rate is the quota in requests a second, shared by all callers and endpoints. Zero is no quota.
	Rate float64
	// Burst is the depth of the quota's bucket. Zero means one second of Rate, and at least one.
	Burst float64
	// Hints is what answers say about the quota. The default is [QuotaHeaders].
	Hints Hints

	// Latency is the time that an admitted request takes, plus a random part of Jitter.
	Latency, Jitter time.Duration
	// ChunkDelay is the pause between the events of a stream.
	ChunkDelay time.Duration

	// ErrorRate and LostRate are the shares of admitted requests that meet [ServerError] and [LostReply].
	ErrorRate, LostRate float64
	// Seed fixes the sequence of random faults and latencies.
	Seed uint64

	// IgnoreKeys makes writes run again whatever their Idempotency-Key. The AI
	// endpoints always ignore it, as the real ones do.
	IgnoreKeys bool
}

// Validate names every bad field.
func (c Config) Validate() error {
	return check.Config("steadytest.Config",
		check.Amount("Rate", c.Rate),
		check.Field("Burst", c.Burst, c.Burst == 0 || c.Burst >= 1 && !math.IsInf(c.Burst, 1), "must be zero, or finite and at least 1"),
		check.Field("Hints", c.Hints, QuotaHeaders <= c.Hints && c.Hints <= NoHints, "must be QuotaHeaders, RetryAfter or NoHints"),
		check.NotNegative("Latency", c.Latency),
		check.NotNegative("Jitter", c.Jitter),
		check.NotNegative("ChunkDelay", c.ChunkDelay),
		check.Between("ErrorRate", c.ErrorRate, 0, 1),
		check.Between("LostRate", c.LostRate, 0, 1),
		check.Field("LostRate", c.LostRate, !(c.ErrorRate+c.LostRate > 1), "must not add up to more than 1 with ErrorRate"))
}

// Provider is a fake API with a quota, latency, faults, and a [Ledger] of what it really did. It is an
// [http.Handler]: serve it with [InMemory] or httptest.NewServer. Its methods are safe for concurrent use.
//
// Unless [Config.Handler] is set, it answers POST requests whose path ends in one of these:
//
//	/orders                                      JSON: {"order": ID}
//	/v1/payment_intents                          Stripe; the order is metadata[order], or else description
//	/chat/completions, /responses, /embeddings   OpenAI
//	/v1/messages                                 Anthropic
//	:generateContent, :streamGenerateContent     Gemini
//
// A request whose body is over 64 MiB gets a 400.
type Provider struct {
	cfg Config

	mu      sync.Mutex
	random  *rand.Rand
	quota   bucket
	script  []Fault
	outages map[string]Fault
	keys    map[string]*keyedWrite
	ledger  Ledger
}

// NewProvider returns a provider with a full quota and an empty ledger. It panics if cfg is not valid.
func NewProvider(cfg Config) *Provider {
	check.Must(cfg.Validate())
	return &Provider{
		cfg:     cfg,
		random:  rand.New(rand.NewPCG(cfg.Seed, 0)),
		quota:   newBucket(cfg.Rate, cfg.Burst),
		outages: map[string]Fault{},
		keys:    map[string]*keyedWrite{},
		ledger:  Ledger{Effects: map[string]int{}, Billed: map[string]Usage{}, Reported: map[string]Usage{}},
	}
}

// exchange is one request and its answer.
type exchange struct {
	w       http.ResponseWriter
	r       *http.Request
	body    []byte
	vendor  vendor
	model   string
	fault   Fault
	latency time.Duration
}

// endpoint is one API of one vendor.
type endpoint struct {
	suffix string
	vendor vendor
	serve  func(*Provider, *exchange)
}

var endpoints = []endpoint{
	{"/orders", openAI{}, (*Provider).order},
	{"/v1/payment_intents", stripe{}, (*Provider).payment},
	{"/chat/completions", openAI{}, (*Provider).chat},
	{"/responses", openAI{}, (*Provider).responses},
	{"/embeddings", openAI{}, (*Provider).embeddings},
	{"/v1/messages", anthropic{}, (*Provider).messages},
	{":generateContent", gemini{}, (*Provider).generateContent},
	{":streamGenerateContent", gemini{}, (*Provider).streamGenerateContent},
}

const maxBody = 64 << 20

func builtIn(r *http.Request) (endpoint, bool) {
	for _, e := range endpoints {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, e.suffix) {
			return e, true
		}
	}
	return endpoint{}, false
}

// ServeHTTP answers one request.
func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if p.cfg.Handler != nil {
		p.serve(endpoint{vendor: openAI{}, serve: (*Provider).custom}, w, r)
	} else if e, ok := builtIn(r); ok {
		p.serve(e, w, r)
	} else {
		http.NotFound(w, r)
	}
}

func (p *Provider) serve(e endpoint, w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, cmp.Or[io.ReadCloser](r.Body, http.NoBody), maxBody))
	x := &exchange{w: w, r: r, body: body, vendor: e.vendor, model: modelOf(r.URL.Path, body)}
	if err != nil {
		x.fail(BadRequest)
		return
	}
	p.admit(x)
	switch x.fault {
	case Hang:
		<-r.Context().Done()
		dropConnection()
	case Throttle, SpentCredit, BadRequest, Unavailable, Overloaded:
		x.fail(x.fault)
	case ServerError:
		time.Sleep(x.latency)
		x.fail(x.fault)
	default:
		e.serve(p, x) // to its end even if the caller has gone, as on a real server
	}
}

// admit counts the request, charges the quota, and chooses its fault and its latency.
func (p *Provider) admit(x *exchange) {
	p.mu.Lock()
	defer p.mu.Unlock()
	x.fault = p.plannedFault(x.model)
	if x.fault == None && !p.quota.take(p.cfg.Hints, x.w.Header()) {
		x.fault = Throttle
	}
	if x.fault == None {
		x.fault = p.randomFault()
	}
	p.ledger.count(x.fault)
	x.latency = p.cfg.Latency + time.Duration(p.random.Float64()*float64(p.cfg.Jitter))
}
