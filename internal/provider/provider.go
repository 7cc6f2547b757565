// Package provider is the fake API that the examples, the tests and the lab call. It has a quota,
// latency and faults, and a ledger of what it really did, to hold a client's account against.
//
// Serve it with httptest.NewServer. It answers POST requests to:
//
//	/orders                                  JSON {"order": ID}
//	/v1/payment_intents                      Stripe's form; the order is metadata[order], or else description
//	…/chat/completions, …/responses, …/embeddings   OpenAI
//	…/v1/messages                            Anthropic
//	…/models/MODEL:generateContent, :streamGenerateContent   Gemini
package provider

import (
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Config describes a provider. The zero value is instant, faultless and unlimited.
type Config struct {
	// Rate is the quota in requests a second, shared by all callers and endpoints. Zero is no quota.
	Rate float64
	// Burst is the depth of the quota's bucket. Zero means one second of Rate, and at least one.
	Burst float64
	// Hints is what answers say about the quota.
	Hints Hints

	// Latency is the time that an admitted request takes, plus a random part of Jitter.
	Latency, Jitter time.Duration
	// ChunkDelay is the pause between the events of a stream.
	ChunkDelay time.Duration

	// ErrorRate and LostRate are the shares of admitted requests that meet [ServerError] and [LostReply].
	ErrorRate, LostRate float64
	// Seed fixes the sequence of random faults and latencies.
	Seed uint64

	// IgnoreKeys makes orders and payments run again whatever their Idempotency-Key. The AI
	// endpoints always ignore it, as the real ones do.
	IgnoreKeys bool
}

// Provider is an [http.Handler]. Its methods are safe for concurrent use.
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

// New returns a provider with a full quota and an empty ledger.
func New(cfg Config) *Provider {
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

// ServeHTTP answers one request.
func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for _, e := range endpoints {
		if r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, e.suffix) {
			p.serve(e, w, r)
			return
		}
	}
	http.NotFound(w, r)
}

func (p *Provider) serve(e endpoint, w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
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
