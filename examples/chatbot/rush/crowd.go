package rush

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady/llm"
	"github.com/steady/steady/transport"
)

// The tenants that stand out. The other 199 are "tenant-1" and so on.
const (
	Abuser = "abuser"
	Batch  = "batch"
)

// Abuse is how the abusive tenant spends the others' quota.
type Abuse string

// The kinds of abuse.
const (
	ManySmall Abuse = "many small calls"  // twice the requests that all keys allow
	FewLarge  Abuse = "a few large calls" // 25 times the tokens, in a twentieth of the requests
)

// Ask puts one prompt for a tenant, and returns nil if the whole answer came.
type Ask func(ctx context.Context, tenant, prompt string) error

// Crowd is 199 good tenants who together want 40% of the quota, an abuser, and a batch job that takes all it can get.
type Crowd struct {
	Scale    float64 // as given to API
	Abuse    Abuse
	Span     time.Duration // during which calls begin
	Deadline time.Duration // of each call
}

// Result is what came of each group's calls.
type Result struct{ Good, Abuser, Batch Tally }

// Run returns when the last call has ended.
func (c Crowd) Run(ctx context.Context, ask Ask) *Result {
	const goodTenants, batchWorkers = 199, 20
	var (
		r     Result
		calls sync.WaitGroup
		end   = time.Now().Add(c.Span)
		short = strings.Repeat("shoe ", 60)
	)
	call := func(tally *Tally, tenant, prompt string) {
		ctx, cancel := context.WithTimeout(ctx, c.Deadline)
		defer cancel()
		began := time.Now()
		err := ask(ctx, tenant, prompt)
		tally.add(err, time.Since(began))
	}
	arrive := func(perSecond float64, tally *Tally, prompt string, tenant func(*rand.Rand) string) {
		random := rand.New(rand.NewPCG(uint64(perSecond), 0))
		for next := time.Now(); next.Before(end) && ctx.Err() == nil; {
			time.Sleep(time.Until(next))
			name := tenant(random)
			calls.Go(func() { call(tally, name, prompt) })
			next = next.Add(time.Duration(random.ExpFloat64() / (c.Scale * perSecond) * float64(time.Second)))
		}
	}
	calls.Go(func() {
		arrive(40, &r.Good, short, func(random *rand.Rand) string { return fmt.Sprint("tenant-", 1+random.IntN(goodTenants)) })
	})
	calls.Go(func() {
		perSecond, prompt := 200.0, short
		if c.Abuse == FewLarge {
			perSecond, prompt = 5, strings.Repeat("shoe ", int(c.Scale*40_000))
		}
		arrive(perSecond, &r.Abuser, prompt, func(*rand.Rand) string { return Abuser })
	})
	for range int(c.Scale * batchWorkers) {
		calls.Go(func() {
			for time.Now().Before(end) && ctx.Err() == nil {
				call(&r.Batch, Batch, short)
				time.Sleep(100 * time.Millisecond) // its work on the answer
			}
		})
	}
	calls.Wait()
	return &r
}

// Tally counts one group's calls.
type Tally struct {
	Calls, Whole, OverBudget int

	mu   sync.Mutex
	took []time.Duration // of the whole ones
}

func (t *Tally) add(err error, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch t.Calls++; {
	case err == nil:
		t.Whole, t.took = t.Whole+1, append(t.took, took)
	case errors.Is(err, llm.ErrOverBudget):
		t.OverBudget++
	}
}

// Percent is the share of the calls whose answer came whole.
func (t *Tally) Percent() float64 { return 100 * float64(t.Whole) / float64(max(1, t.Calls)) }

// P95 is the time within which 95% of the whole answers came.
func (t *Tally) P95() time.Duration {
	if len(t.took) == 0 {
		return 0
	}
	slices.Sort(t.took)
	return t.took[len(t.took)*95/100].Round(10 * time.Millisecond)
}

// RoundRobin is the client to compare with. It has no library, and gives each request the next key that works.
func RoundRobin(base http.RoundTripper) http.RoundTripper {
	var turn atomic.Int64
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Del("X-Api-Key")
		req.Header.Set("Authorization", "Bearer "+Keys[int(turn.Add(1))%len(rates)])
		return base.RoundTrip(req)
	})
}
