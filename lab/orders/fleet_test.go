package orders

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/steadytest"
)

const (
	processes = 4
	window    = 100 // orders under way at once
)

// orders is the full number for the docs, and a fifth of it in an ordinary run.
var orders = map[bool]int{true: 10_000, false: 2_000}[figure.Wanted()]

type worker struct {
	cmd   *exec.Cmd
	stdin io.Writer
	owes  map[int]bool
}

// report is an outcome, or with none the news that a worker has died.
type report struct {
	slot    int
	outcome *outcome
}

// fleet hands each order to all its workers at once. Like a job queue, it replaces a worker that dies,
// and hands the new one all that the old one owed.
type fleet struct {
	t       *testing.T
	setup   setup
	redis   *redistest.Server
	shop    *steadytest.Provider
	workers [processes]atomic.Pointer[worker]
	reports chan report
	readers sync.WaitGroup
	doomed  atomic.Int32 // so many of the next senders are killed before they get their reply

	answerOf                                map[int]string
	doubted                                 map[int]bool
	answered, unknown, wrong, failed, kills int
	refused                                 int
	late                                    time.Duration
}

func newFleet(t *testing.T, s setup, redisArgs ...string) *fleet {
	f := &fleet{
		t: t, setup: s, redis: redistest.Start(t, redisArgs...),
		shop:    steadytest.NewProvider(steadytest.Config{IgnoreKeys: true, Latency: 2 * time.Millisecond, Jitter: 6 * time.Millisecond}),
		reports: make(chan report, 2*processes*window), answerOf: map[int]string{}, doubted: map[int]bool{},
	}
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	f.setup.Provider, f.setup.Redis = server.URL, f.redis.Addr
	t.Cleanup(func() {
		for slot := range f.workers {
			if w := f.workers[slot].Load(); w != nil {
				_ = w.cmd.Process.Kill()
			}
		}
		f.readers.Wait()
	})
	for slot := range f.workers {
		f.spawn(slot, map[int]bool{})
	}
	return f
}

func (f *fleet) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	slot, _ := strconv.Atoi(r.Header.Get(workerHeader))
	sender := f.workers[slot].Load()
	if n := f.doomed.Load(); n > 0 && f.doomed.CompareAndSwap(n, n-1) {
		f.shop.ServeHTTP(httptest.NewRecorder(), r)
		_ = sender.cmd.Process.Kill()
		panic(http.ErrAbortHandler)
	}
	f.shop.ServeHTTP(w, r)
}

func (f *fleet) spawn(slot int, owes map[int]bool) {
	f.setup.Slot = slot
	text, _ := json.Marshal(f.setup)
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), setupVariable+"="+string(text)), os.Stderr
	stdin, _ := cmd.StdinPipe() // if a pipe cannot be made, nor can the process
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		f.t.Fatal(err)
	}
	f.workers[slot].Store(&worker{cmd, stdin, owes})
	f.readers.Go(func() {
		for lines := json.NewDecoder(stdout); ; {
			o := new(outcome)
			if lines.Decode(o) != nil {
				break
			}
			f.reports <- report{slot, o}
		}
		_ = cmd.Wait()
		f.reports <- report{slot: slot}
	})
	for order := range owes {
		fmt.Fprintln(stdin, order)
	}
}

// run calls before ahead of each order, and returns when every worker has reported on them all.
func (f *fleet) run(before func(order int)) {
	owing := map[int]int{}
	for next := 0; next < orders || len(owing) > 0; {
		if next < orders && len(owing) < window {
			before(next)
			for slot := range f.workers {
				w := f.workers[slot].Load()
				w.owes[next] = true
				fmt.Fprintln(w.stdin, next)
			}
			owing[next] = processes
			next++
			continue
		}
		r := <-f.reports
		w := f.workers[r.slot].Load()
		if r.outcome == nil {
			if w.cmd.ProcessState.ExitCode() > 1 { // a panic, and not a kill
				f.t.Fatalf("a worker ended with %v", w.cmd.ProcessState)
			}
			f.kills++
			f.spawn(r.slot, w.owes)
			continue
		}
		order := r.outcome.Order
		f.count(r.outcome)
		delete(w.owes, order)
		if owing[order]--; owing[order] == 0 {
			delete(owing, order)
		}
	}
}

func (f *fleet) count(o *outcome) {
	f.late, f.refused = max(f.late, o.Late), f.refused+o.Refused
	earlier, seen := f.answerOf[o.Order]
	switch {
	case o.Unknown:
		f.unknown++
		f.doubted[o.Order] = true
	case o.Answer.ID == "":
		f.failed++
		f.t.Logf("order %d: %s", o.Order, o.Err)
	case o.Answer.Order != strconv.Itoa(o.Order), seen && earlier != o.Answer.ID:
		f.wrong++
	default:
		f.answered++
		f.answerOf[o.Order] = o.Answer.ID
	}
}

func (f *fleet) row(name string) []string {
	ledger := f.shop.Ledger()
	if ledger.Duplicates != 0 || f.wrong != 0 || f.failed != 0 {
		f.t.Errorf("%d duplicates, %d wrong answers, and %d callers with no verdict", ledger.Duplicates, f.wrong, f.failed)
	}
	row := []string{name}
	for _, n := range []int{f.kills, len(ledger.Effects), ledger.Duplicates, f.answered, f.unknown, f.wrong} {
		row = append(row, strconv.Itoa(n))
	}
	return append(row, fmt.Sprint(f.late.Milliseconds(), " ms"))
}

func healthy(t *testing.T) []string {
	// Each caller has one try. The limits are long, so that a busy machine is not taken for a fault.
	f := newFleet(t, setup{Lease: time.Minute, Timeout: time.Minute, Deadline: time.Minute, ShortDeadline: time.Minute, Tries: 1})
	f.run(func(int) {})
	if ledger := f.shop.Ledger(); len(ledger.Effects) != orders || ledger.Requests != orders || f.answered != orders*processes {
		t.Errorf("%d requests, %d orders placed, %d callers answered", ledger.Requests, len(ledger.Effects), f.answered)
	}
	return f.row("None")
}

func faulty(t *testing.T) []string {
	f := newFleet(t, setup{Lease: time.Second, Deadline: 2 * time.Second, ShortDeadline: 300 * time.Millisecond, Tries: 200}, redistest.Persistent...)
	f.run(func(order int) {
		switch tenth := orders / 10; {
		case order%tenth == tenth/2:
			f.doomed.Add(1)
		case order%(4*tenth) == tenth:
			f.redis.Pause(t)
			time.Sleep(1500 * time.Millisecond) // past the lease, and past the patience of a write
			f.redis.Resume(t)
		case order%(4*tenth) == 3*tenth:
			f.redis.Kill()
			time.Sleep(500 * time.Millisecond)
			f.redis.Restart(t)
		}
	})
	effects := f.shop.Ledger().Effects
	for order := range orders {
		if _, answered := f.answerOf[order]; answered && effects[strconv.Itoa(order)] == 0 || !answered && !f.doubted[order] {
			t.Errorf("order %d: answered %v, with %d effects", order, answered, effects[strconv.Itoa(order)])
		}
	}
	if f.kills == 0 || f.unknown == 0 || f.refused == 0 {
		t.Errorf("the faults were not felt: %d kills, %d doubts, %d refusals", f.kills, f.unknown, f.refused)
	}
	// A caller that waited for Redis's own timeouts would be seconds late. The rest allows for a busy machine.
	if len(effects) < orders*8/10 || f.late > time.Second {
		t.Errorf("%d orders were placed, and a call passed its deadline by %v", len(effects), f.late)
	}
	return f.row("Holders killed; Redis paused and restarted")
}

func TestFigureOrders(t *testing.T) {
	rows := [][]string{{"Faults", "Processes killed", "Orders placed", "Duplicates", "Callers answered", "Told “unknown”", "Wrong answers", "Furthest past a deadline"}}
	t.Run("healthy", func(t *testing.T) { rows = append(rows, healthy(t)) })
	t.Run("faulty", func(t *testing.T) { rows = append(rows, faulty(t)) })
	if len(rows) == 3 && !t.Failed() {
		figure.Table(t, "orders", rows)
	}
}
