package modelcheck

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const (
	replicas    = 3
	orders      = 10
	maxVisits   = 4 // of one caller, who comes back with the same id
	busySpell   = 30 * time.Second
	secretField = "Ocp-Apim-Subscription-Key"
)

// scenario is what a seed chooses before anything runs.
type scenario struct {
	faultRate   float64 // of the server, the network and the store
	crashes     int
	partitions  int
	dataLosses  int
	outage      idem.Outage
	honoursKeys bool // and so the stack adds keys, hedges and repeats writes
	fromContent bool
	queues      bool // the stack has a rate, a cap and a timeout for each attempt
	plain       bool // the replicas have no stack
}

// call is one visit of one caller.
type call struct {
	id, order int
	account   string
	process   *process
	began     time.Time

	// These are guarded by the world's lock.
	readStore bool
	saw       []*call // whose records it read
	effects   []time.Time

	// These are set when it ends.
	ended   time.Time
	crashed bool // so that nobody heard its result
	outcome transport.Outcome
	status  int
	body    string
	err     error
}

type callKey struct{}

// world is one run of one scenario.
type world struct {
	scenario
	began   time.Time
	server  *server
	workers sync.WaitGroup

	mu      sync.Mutex
	random  *rand.Rand
	data    idem.Store
	writers map[string]*call // by record
	losses  []time.Time
	fleet   [replicas]*process
	calls   []*call
	history [orders][]string
	met     map[string]int // how often each fault struck
}

func run(seed uint64, s scenario) *world {
	w := &world{
		scenario: s, began: time.Now(), random: rand.New(rand.NewPCG(seed, 1)),
		data: idem.NewMemoryStore(0), writers: map[string]*call{}, met: map[string]int{},
	}
	w.server = newServer(w)
	for i := range w.fleet {
		w.fleet[i] = w.newProcess()
	}
	schedule := rand.New(rand.NewPCG(seed, 2))
	within := func(d time.Duration) time.Duration { return time.Duration(schedule.Int64N(int64(d))) }
	for order := range orders {
		first := within(busySpell)
		for n := range 2 + schedule.IntN(4) {
			account, spread := "alice", []time.Duration{1, 20 * time.Millisecond, 2 * time.Second, busySpell}[schedule.IntN(4)]
			if n == 4 && !s.honoursKeys {
				account = "bob"
			}
			w.after(first+within(spread), func() { w.place(order, account) })
		}
	}
	for range s.crashes {
		w.after(within(busySpell), w.crash)
	}
	for range s.partitions {
		w.after(within(busySpell), w.partition)
	}
	for range s.dataLosses {
		w.after(within(busySpell), w.loseData)
	}
	w.workers.Wait()
	time.Sleep(5 * time.Minute) // for requests and writes that are still on their way
	for _, p := range w.fleet {
		p.kill()
	}
	w.server.close()
	return w
}

func (w *world) after(d time.Duration, act func()) {
	w.workers.Go(func() {
		time.Sleep(d)
		act()
	})
}

func pick[T any](w *world, choices ...T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return choices[w.random.IntN(len(choices))]
}

// fault returns one of faults at the scenario's rate times weight, and otherwise "".
func (w *world) fault(c *call, weight float64, faults ...string) string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.random.Float64() >= w.faultRate*weight {
		return ""
	}
	fault := faults[w.random.IntN(len(faults))]
	w.met[fault]++
	w.note(c, "meets a fault: "+fault)
	return fault
}

// note needs the lock.
func (w *world) note(c *call, what string) {
	w.history[c.order] = append(w.history[c.order], fmt.Sprintf("%v: call %d (%s, in %p) %s", time.Since(w.began), c.id, c.account, c.process, what))
}

// place is one caller. It comes back with the same id until it has an answer or is told to look the order up.
func (w *world) place(order int, account string) {
	for range maxVisits {
		c := w.newCall(order, account, pick(w, 0, 1, 2))
		w.send(c)
		if !c.crashed && (c.err == nil && c.status == http.StatusOK || errors.Is(c.err, idem.ErrOutcomeUnknown)) {
			return
		}
		time.Sleep(pick(w, 0, 100*time.Millisecond, 2*time.Second, 12*time.Second))
	}
}

func (w *world) newCall(order int, account string, replica int) *call {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := &call{id: len(w.calls), order: order, account: account, process: w.fleet[replica], began: time.Now()}
	w.calls = append(w.calls, c)
	w.note(c, "begins")
	return c
}

func (w *world) send(c *call) {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), callKey{}, c))
	defer cancel()
	if !w.fromContent {
		ctx = idem.WithOperation(ctx, fmt.Sprint("order-", c.order))
	}
	switch soon := pick(w, time.Millisecond, 8*time.Millisecond, 60*time.Millisecond, 2*time.Second); w.fault(c, 1, "deadline", "cancel", "no wait") {
	case "deadline":
		var stop context.CancelFunc
		ctx, stop = context.WithTimeout(ctx, soon)
		defer stop()
	case "cancel":
		defer time.AfterFunc(soon, cancel).Stop()
	case "no wait":
		ctx = transport.WithMaxWait(ctx, transport.NoWait)
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://shop.test/orders", strings.NewReader(fmt.Sprint(c.order)))
	req.Header.Set("X-Request-Id", fmt.Sprint(c.id))
	req.Header.Set(secretField, c.account)
	resp, err := c.process.client.Do(req)
	c.outcome, c.err = transport.OutcomeOf(resp, err), err
	if err == nil {
		var body []byte
		body, c.err = io.ReadAll(resp.Body)
		c.status, c.body = resp.StatusCode, string(body)
		resp.Body.Close()
	}
	c.ended, c.crashed = time.Now(), c.process.life.Err() != nil
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note(c, fmt.Sprintf("ends with %d %q, %v, %+v; crashed: %v", c.status, c.body, c.err, c.outcome, c.crashed))
}

func (w *world) newProcess() *process {
	p := &process{world: w}
	p.life, p.kill = context.WithCancel(context.Background())
	base := &http.Transport{DialContext: p.dial}
	if w.plain {
		p.client = &http.Client{Transport: base}
		return p
	}
	dedupe := idem.NewDedupe(idem.DedupeConfig{Store: p, Outage: w.outage, FromContent: w.fromContent, RepeatWrites: w.honoursKeys, MaxWait: time.Minute})
	cfg := steady.Config{Base: base, PerCall: []transport.Middleware{dedupe}}
	if w.honoursKeys {
		cfg.Idem, cfg.Hedge = &idem.Config{FromContent: w.fromContent}, &retry.HedgeConfig{Delay: time.Second}
	}
	if w.queues {
		cfg.Limiter, cfg.Concurrency = &limiter.Config{Rate: 2}, &limiter.ConcurrencyConfig{MaxInFlight: 2}
		cfg.Timeout.Attempt = 5 * time.Second
	}
	p.client = &http.Client{Transport: steady.New(cfg)}
	return p
}

// crash replaces a process. Its goroutines go on, but can reach neither the store nor the server.
func (w *world) crash() {
	replica, next := pick(w, 0, 1, 2), w.newProcess()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fleet[replica].kill()
	w.fleet[replica] = next
	w.met["crash"]++
}

// partition cuts a process off from the store, for less than a lease or for more.
func (w *world) partition() {
	replica, length := pick(w, 0, 1, 2), pick(w, 300*time.Millisecond, 3*time.Second, 15*time.Second)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.fleet[replica].cutOffUntil = time.Now().Add(length)
	w.met["partition"]++
}

func (w *world) loseData() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.data, w.losses = idem.NewMemoryStore(0), append(w.losses, time.Now())
	w.met["data loss"]++
}
