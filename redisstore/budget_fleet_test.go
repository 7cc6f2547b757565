package redisstore_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

// Each call has 2 tokens of prompt and 8 of answer, and costs a dollar.
const (
	dollarCall    = `{"model":"a","max_tokens":8,"input":"12345678"}`
	dollarAnswer  = `{"usage":{"prompt_tokens":2,"completion_tokens":8}}`
	fleetBudget   = 300
	budgetWorkers = 8
)

func budgetedStack(client redis.UniversalClient) *llm.Stack {
	noon := time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600) // so that the month cannot end during a test
	return llm.New(llm.Config{
		Prices: map[string]llm.Price{"a": {Input: 1e5 * llm.Dollar, Output: 1e5 * llm.Dollar}},
		Budgets: llm.BudgetConfig{
			For:   func(string) llm.Budget { return llm.Budget{Month: fleetBudget * llm.Dollar} },
			Store: redisstore.NewBudget(client, redisstore.Config{Timeout: time.Second}), Lease: 2 * time.Second, RefuseInOutage: true, Location: noon,
		},
	})
}

// TestBudgetReplica is one process of the fleet. It calls until the month's budget is spent.
func TestBudgetReplica(t *testing.T) {
	redisAddr, url, ok := strings.Cut(os.Getenv("STEADY_BUDGET_REPLICA"), " ")
	if !ok {
		t.Skip("run by TestThreeProcessesHoldOneBudgetThroughAKillAndARestart")
	}
	stack := budgetedStack(redis.NewClient(&redis.Options{Addr: redisAddr}))
	ctx, cancel := context.WithTimeout(transport.WithTenant(t.Context(), "acme"), time.Minute)
	defer cancel()
	var workers sync.WaitGroup
	for range budgetWorkers {
		workers.Go(func() {
			for ctx.Err() == nil {
				got := testkit.Do(stack, testkit.Request(ctx, http.MethodPost, url, strings.NewReader(dollarCall)))
				if refusal := new(transport.Refusal); errors.As(got.Err, &refusal) && refusal.RetryAfter > time.Hour {
					return
				} else if got.Err != nil {
					time.Sleep(20 * time.Millisecond)
				}
			}
			t.Error("the budget was never spent")
		})
	}
	workers.Wait()
}

func TestThreeProcessesHoldOneBudgetThroughAKillAndARestart(t *testing.T) {
	server := redistest.Start(t, redistest.Persistent...)
	var billed, hung atomic.Int64
	doomedIsHung, halfway, resume := make(chan struct{}), make(chan struct{}), make(chan struct{})
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if strings.HasPrefix(r.URL.Path, "/doomed") && billed.Load() >= 40 {
			if hung.Add(1) == budgetWorkers {
				close(doomedIsHung)
			}
			<-r.Context().Done()
			return
		}
		n := billed.Add(1)
		if n == fleetBudget/2 {
			close(halfway)
		}
		if n >= fleetBudget/2 {
			<-resume // so that Redis restarts with calls in flight
		}
		_, _ = io.WriteString(w, dollarAnswer)
	}))
	t.Cleanup(api.Close)
	release := sync.OnceFunc(func() { close(resume) })
	t.Cleanup(release)

	start := func(name string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestBudgetReplica$")
		cmd.Env = append(os.Environ(), fmt.Sprintf("STEADY_BUDGET_REPLICA=%s %s/%s/v1/chat/completions", server.Addr, api.URL, name), "GORACE=atexit_sleep_ms=0")
		cmd.Stdout = new(strings.Builder)
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		return cmd
	}
	await := func(event chan struct{}) {
		select {
		case <-event:
		case <-time.After(time.Minute):
			t.Fatalf("stuck after %d calls", billed.Load())
		}
	}
	doomed := start("doomed")
	fleet := []*exec.Cmd{start("b"), start("c")}
	await(doomedIsHung)
	_ = doomed.Process.Kill()
	_ = doomed.Wait()
	fleet = append(fleet, start("restarted"))
	await(halfway)
	server.Restart(t)
	release()
	for _, cmd := range fleet {
		if err := cmd.Wait(); err != nil {
			t.Errorf("%v: %s", err, cmd.Stdout)
		}
	}

	// Fewer would mean that the dead process's reservations were never freed, and more that spending was forgotten.
	spent, err := budgetedStack(server.Client(t)).Spent(t.Context(), "acme")
	if billed.Load() != fleetBudget || spent.Month != fleetBudget*llm.Dollar || err != nil {
		t.Errorf("the provider billed $%d of a budget of $%d, and Redis has %v (%v)", billed.Load(), fleetBudget, spent.Month, err)
	}
}

func TestOneBadBudgetRecordRefusesNoOtherTenant(t *testing.T) {
	client := redistest.Start(t).Client(t)
	stack := budgetedStack(client)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, dollarAnswer) }))
	defer api.Close()
	call := func(tenant string) error {
		ctx := transport.WithTenant(t.Context(), tenant)
		return testkit.Do(stack, testkit.Request(ctx, http.MethodPost, api.URL+"/v1/chat/completions", strings.NewReader(dollarCall))).Err
	}
	first := call("acme")
	client.HSet(t.Context(), client.Keys(t.Context(), "*").Val()[0], "version", "2")
	if bad, other := call("acme"), call("globex"); !errors.Is(bad, llm.ErrBudgetUnknown) || cmp.Or(first, other) != nil {
		t.Errorf("first %v, then %v; the other tenant got %v", first, bad, other)
	}
}
