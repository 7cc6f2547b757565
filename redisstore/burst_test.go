package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/steady/steady/idem"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/internal/testing/redistest"
	"github.com/steady/steady/redisstore"
	"github.com/steady/steady/transport"
)

// burst is what came of two replicas getting the same orders at the same moment.
type burst struct {
	placed, duplicates, failed int
	roundTrips                 int64
	took                       time.Duration
}

// sendBurst gives each replica a cold client of a Redis that is 5 ms away. With no config, the
// replicas have no layer. The provider is a function, so that the time is the layer's and Redis's.
// clientTimeout is go-redis's own, for dials and reads, and zero leaves its defaults.
func sendBurst(t testing.TB, server *redistest.Server, orders int, cfg *idem.DedupeConfig, clientTimeout time.Duration) (b burst) {
	var (
		effects            = make([]atomic.Int32, orders)
		failed, roundTrips atomic.Int64
		callers            sync.WaitGroup
		start              = make(chan struct{})
	)
	if err := server.Client(t).FlushAll(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		var rt http.RoundTripper = transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			n, err := strconv.Atoi(req.URL.RawQuery)
			effects[n].Add(1)
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("placed"))}, err
		})
		if cfg != nil {
			client := redis.NewClient(&redis.Options{
				Addr: server.Addr, Dialer: redistest.Distant(5*time.Millisecond, &roundTrips), DialTimeout: clientTimeout, ReadTimeout: clientTimeout,
			})
			defer func() { _ = client.Close() }()
			own := *cfg
			own.Store = redisstore.NewDedupe(client, redisstore.Config{})
			rt = idem.NewDedupe(own).Wrap(rt)
		}
		for n := range orders {
			callers.Go(func() {
				<-start
				if err := post(t.Context(), rt, strconv.Itoa(n)); err != nil && failed.Add(1) == 1 {
					t.Log(err)
				}
			})
		}
	}
	began := time.Now()
	close(start)
	callers.Wait()
	b.took, b.failed, b.roundTrips = time.Since(began), int(failed.Load()), roundTrips.Load()
	for i := range effects {
		n := int(effects[i].Load())
		b.placed, b.duplicates = b.placed+min(n, 1), b.duplicates+max(n-1, 0)
	}
	return b
}

func post(ctx context.Context, rt http.RoundTripper, id string) error {
	req, _ := http.NewRequestWithContext(idem.WithOperation(ctx, id), http.MethodPost, "http://shop.test/orders?"+id, nil)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return errors.Join(err, resp.Body.Close())
}

func TestABurstIsNoOutage(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs two cores' worth of time within the store's timeout, which the race detector does not leave")
	}
	const orders = 2000
	server := redistest.Start(t)
	for _, outage := range []idem.Outage{idem.RefuseAll, idem.LocalOnly} {
		// The store keeps its 250 ms. The client's timeouts go by the wall clock, which a busy machine would miss.
		if b := sendBurst(t, server, orders, &idem.DedupeConfig{Outage: outage}, time.Minute); b.placed != orders || b.duplicates+b.failed > 0 {
			t.Errorf("%v: %+v", outage, b)
		}
	}
}

// In a burst on a new client, the first dial's time can run out before its goroutine gets to run.
func TestADialThatTimesOutWithinTheTimeoutIsTriedAgain(t *testing.T) {
	var dials atomic.Int32
	client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr, DialerRetries: 1, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		var dialer net.Dialer
		if dials.Add(1) == 1 {
			dialer.Deadline = time.Now()
		}
		return dialer.DialContext(ctx, network, addr)
	}})
	defer func() { _ = client.Close() }()
	if _, _, err := redisstore.NewDedupe(client, patient).Load(t.Context(), "key"); err != nil {
		t.Error(err)
	}
}

func BenchmarkBurstOf20000(b *testing.B) {
	const orders = 20_000
	server := redistest.Start(b)
	for b.Loop() {
		got := sendBurst(b, server, orders, &idem.DedupeConfig{Outage: idem.LocalOnly}, 0)
		if got.placed != orders || got.duplicates+got.failed > 0 {
			b.Fatalf("%+v", got)
		}
		b.ReportMetric(float64(got.roundTrips), "round-trips")
	}
}

func TestFigureBurst(t *testing.T) {
	figure.SkipUnlessWanted(t)
	server := redistest.Start(t)
	rows := [][]string{{"Orders", "Client", "Placed", "Duplicates", "Calls that failed", "Round trips", "Time"}}
	add := func(orders int, name string, cfg *idem.DedupeConfig) {
		b := sendBurst(t, server, orders, cfg, 0)
		rows = append(rows, strings.Split(fmt.Sprintf("%d|%s|%d|%d|%d|%d|%.1f s", orders, name, b.placed, b.duplicates, b.failed, b.roundTrips, b.took.Seconds()), "|"))
	}
	for _, orders := range []int{2000, 20_000} {
		add(orders, "Plain", nil)
		add(orders, "`RefuseAll`", &idem.DedupeConfig{})
		add(orders, "`LocalOnly`", &idem.DedupeConfig{Outage: idem.LocalOnly})
	}
	figure.Table(t, "dedupe-burst", rows)
}

func TestLargeRecordsAreReadWholeInABurst(t *testing.T) {
	store := redisstore.NewDedupe(redistest.Start(t).Client(t), patient)
	var callers sync.WaitGroup
	for i := range 100 {
		callers.Go(func() {
			key, value := strconv.Itoa(i), strings.Repeat(string(rune('a'+i%26)), 1+i*i*150)
			_, err := store.Swap(t.Context(), key, nil, []byte(value), time.Hour)
			if held, _, loadErr := store.Load(t.Context(), key); string(held) != value {
				t.Errorf("%d bytes came back as %d: %v, %v", len(value), len(held), err, loadErr)
			}
		})
	}
	callers.Wait()
}

func TestAClusterNodeThatHangsHoldsUpOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	cluster, nodes := redistest.StartClusterNodes(t)
	store := redisstore.NewDedupe(cluster, patient)
	if _, _, err := store.Load(t.Context(), "first"); err != nil {
		t.Fatal(err)
	}
	nodes[0].Pause(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	var healthy sync.WaitGroup
	for i := range 1000 {
		key := strconv.Itoa(i)
		if master, _ := cluster.MasterForKey(ctx, "steady:dedupe:"+key); master.Options().Addr == nodes[0].Addr {
			go func() { _, _, _ = store.Load(ctx, key) }()
			continue
		}
		healthy.Go(func() {
			if _, _, err := store.Load(ctx, key); err != nil {
				t.Errorf("a key on a healthy node got %v", err)
			}
		})
	}
	healthy.Wait()
}
