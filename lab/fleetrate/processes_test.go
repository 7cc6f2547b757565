package fleetrate

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

const (
	replicaVariable = "STEADY_FLEETRATE_REPLICA"
	processes       = 4
	callersInEach   = 16
)

func TestMain(m *testing.M) {
	if name := os.Getenv(replicaVariable); name != "" {
		if err := replica(name); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// orders are what a replica reads from its standard input, once all have said that they are running.
type orders struct {
	Redis, URL  string
	Rate, Burst float64 // a rate of 0 is for no limiter at all
	End         time.Time
}

func replica(name string) error {
	fmt.Println("running")
	var o orders
	if err := json.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return err
	}
	client := &http.Client{Transport: transport.NewBase()}
	if o.Rate > 0 {
		store := redisstore.NewLimiter(redis.NewClient(&redis.Options{Addr: o.Redis}), redisstore.Config{Timeout: 10 * time.Second})
		client.Transport = limiter.New(limiter.Config{Rate: o.Rate, Burst: o.Burst, Store: store, Outage: limiter.RefuseAll}).Wrap(client.Transport)
	}
	var wg sync.WaitGroup
	failures := make([]error, callersInEach)
	for i := range failures {
		wg.Go(func() {
			for failures[i] == nil && time.Now().Before(o.End) {
				failures[i] = get(client, o.URL+"/"+name, time.Until(o.End))
			}
		})
	}
	wg.Wait()
	return errors.Join(slices.DeleteFunc(failures, func(err error) bool { return errors.Is(err, limiter.ErrLimited) })...)
}

func get(client *http.Client, url string, maxWait time.Duration) error {
	req, err := http.NewRequestWithContext(transport.WithMaxWait(context.Background(), maxWait), http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// tally is what the server saw of a fleet's run.
type tally struct {
	calls, fewest, most int // the last two are of one process
	allowed             float64
}

func runFleet(t *testing.T, rate, burst float64, length time.Duration) tally {
	var (
		mu     sync.Mutex
		last   time.Time
		byName [processes]int
	)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		name, _ := strconv.Atoi(req.URL.Path[1:])
		mu.Lock()
		defer mu.Unlock()
		byName[name]++
		last = time.Now()
	}))
	defer server.Close()
	o := orders{Redis: redistest.Start(t).Addr, URL: server.URL, Rate: rate, Burst: burst}

	var (
		replicas []*exec.Cmd
		inputs   []io.Writer
	)
	for name := range processes {
		cmd, input := startReplica(t, name)
		replicas, inputs = append(replicas, cmd), append(inputs, input)
	}
	began := time.Now()
	o.End = began.Add(length)
	if err := json.NewEncoder(io.MultiWriter(inputs...)).Encode(o); err != nil {
		t.Fatal(err)
	}
	for _, cmd := range replicas {
		if err := cmd.Wait(); err != nil {
			t.Fatal(err)
		}
	}

	mu.Lock()
	defer mu.Unlock()
	result := tally{fewest: slices.Min(byName[:]), most: slices.Max(byName[:]), allowed: rate*last.Sub(began).Seconds() + burst}
	for _, calls := range byName {
		result.calls += calls
	}
	return result
}

func checkFleet(t *testing.T, rate, burst float64, length time.Duration) tally {
	got := runFleet(t, rate, burst, length)
	if calls := float64(got.calls); calls > got.allowed || calls < 0.95*(rate*length.Seconds()+burst) || got.fewest < got.calls/10 {
		t.Errorf("want at most rate × time + burst, at least 95%% of it, and no process starved; got %+v", got)
	}
	return got
}

func startReplica(t *testing.T, name int) (*exec.Cmd, io.Writer) {
	self, pathErr := os.Executable()
	cmd := exec.CommandContext(t.Context(), self)
	cmd.Env, cmd.Stderr = append(os.Environ(), fmt.Sprint(replicaVariable, "=", name)), os.Stderr
	input, inErr := cmd.StdinPipe()
	output, outErr := cmd.StdoutPipe()
	if err := errors.Join(pathErr, inErr, outErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	return cmd, input
}

func TestFourProcessesKeepOneLimit(t *testing.T) {
	t.Logf("%+v", checkFleet(t, 200, 200, 6*time.Second))
}

func TestFigureFleetRate(t *testing.T) {
	figure.SkipUnlessWanted(t)
	rows := [][]string{{"Rate", "Burst", "Rate × time + burst", "Calls that arrived", "Used", "Fewest and most from one process", "Calls a second with no limiter"}}
	for _, size := range [][2]float64{{20, 5}, {500, 50}, {3000, 3000}} {
		const briefly = 3 * time.Second
		capacity := float64(runFleet(t, 0, 0, briefly).calls) / briefly.Seconds()
		got := checkFleet(t, size[0], size[1], 10*time.Second)
		rows = append(rows, []string{
			fmt.Sprint(size[0]), fmt.Sprint(size[1]), fmt.Sprintf("%.0f", got.allowed), fmt.Sprint(got.calls),
			fmt.Sprintf("%.1f%%", 100*float64(got.calls)/got.allowed), fmt.Sprintf("%d, %d", got.fewest, got.most), fmt.Sprintf("%.0f", capacity),
		})
	}
	figure.Table(t, "fleet-rate", rows)
}
