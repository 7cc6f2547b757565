package orders

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

const (
	setupVariable = "STEADY_ORDERS_WORKER"
	workerHeader  = "X-Worker"
)

// setup is what a worker process is told.
type setup struct {
	Provider, Redis string
	Slot            int
	Lease, Timeout  time.Duration
	// Every tenth order has the short deadline.
	Deadline, ShortDeadline time.Duration
	// Tries is how often a caller comes back for an order that is neither answered nor in doubt.
	Tries int
}

// outcome is how one order ended for one worker.
type outcome struct {
	Order   int
	Answer  struct{ ID, Order string }
	Unknown bool
	Err     string
	Refused int           // calls that met ErrStoreDown
	Late    time.Duration // the most that a call passed its deadline by
}

func TestMain(m *testing.M) {
	text := os.Getenv(setupVariable)
	if text == "" {
		m.Run()
		return
	}
	var s setup
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		panic(err)
	}
	s.work()
}

// work places each order as its number arrives on standard input, and prints its outcome.
func (s setup) work() {
	store := redisstore.NewDedupe(redis.NewClient(&redis.Options{Addr: s.Redis}), redisstore.Config{Timeout: s.Timeout})
	client := &http.Client{Transport: steady.New(steady.Config{
		PerCall: []transport.Middleware{idem.NewDedupe(idem.DedupeConfig{Store: store, Lease: s.Lease})},
	})}
	var printing sync.Mutex
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		order, _ := strconv.Atoi(lines.Text())
		go func() {
			o := s.place(client, order)
			printing.Lock()
			defer printing.Unlock()
			_ = json.NewEncoder(os.Stdout).Encode(o)
		}()
	}
}

func (s setup) place(client *http.Client, order int) outcome {
	o, limit := outcome{Order: order}, s.Deadline
	if order%10 == 0 {
		limit = s.ShortDeadline
	}
	for range s.Tries {
		deadline := time.Now().Add(limit)
		err := s.call(client, deadline, &o)
		o.Late = max(o.Late, time.Since(deadline))
		o.Unknown, o.Err = errors.Is(err, idem.ErrOutcomeUnknown), fmt.Sprint(err)
		if err == nil || o.Unknown {
			break
		}
		if errors.Is(err, idem.ErrStoreDown) {
			o.Refused++
		}
		time.Sleep(100 * time.Millisecond)
	}
	return o
}

func (s setup) call(client *http.Client, deadline time.Time, o *outcome) error {
	id := strconv.Itoa(o.Order)
	ctx, cancel := context.WithDeadline(idem.WithOperation(context.Background(), id), deadline)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.Provider+"/orders", strings.NewReader(`{"order":"`+id+`"}`))
	req.Header.Set(workerHeader, strconv.Itoa(s.Slot))
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, &o.Answer)
}
