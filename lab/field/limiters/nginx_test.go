package limiters

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/lab/field/internal/program"
	"github.com/steady/steady/lab/field/internal/realtime"
	"github.com/steady/steady/transport"
)

// Each limit allows a client 20 calls a second.
const (
	allowed          = 20
	work             = 200 * time.Millisecond
	workers          = 24
	warmUp, measured = 15 * time.Second, 30 * time.Second

	zones = `limit_req_zone $http_authorization zone=rate:1m rate=20r/s; limit_conn_zone $http_authorization zone=open:1m;`
)

var limits = []struct{ name, directives string }{
	{"`limit_req`, which refuses with 503", "limit_req zone=rate burst=20 nodelay;"},
	{"`limit_req` with 429", "limit_req zone=rate burst=20 nodelay; limit_req_status 429;"},
	{"`limit_conn` of 4, with 429", "limit_conn open 4; limit_conn_status 429;"},
}

var clients = []func(base http.RoundTripper) http.RoundTripper{
	func(base http.RoundTripper) http.RoundTripper { return base },
	func(base http.RoundTripper) http.RoundTripper {
		c := retryablehttp.NewClient()
		c.HTTPClient, c.Logger = &http.Client{Transport: base}, nil
		return &retryablehttp.RoundTripper{Client: c}
	},
	func(base http.RoundTripper) http.RoundTripper { return steady.New(steady.Config{Base: base}) },
}

// tally counts what one client did after the warm-up.
type tally struct{ sent, refused, calls, failed atomic.Int64 }

func (y *tally) shares() (used, refused, failed float64) {
	calls, lost := float64(y.calls.Load()), float64(y.failed.Load())
	return (calls - lost) / (allowed * measured.Seconds()), float64(y.refused.Load()) / float64(y.sent.Load()), lost / calls
}

// drive has workers call url in a loop, and rest for a second after a failure.
func (y *tally) drive(ctx context.Context, url string, client int) {
	began, base := time.Now(), &http.Transport{MaxIdleConnsPerHost: workers}
	defer base.CloseIdleConnections()
	count := func(all, bad *atomic.Int64, ok bool) {
		if time.Since(began) > warmUp && ctx.Err() == nil {
			if all.Add(1); !ok {
				bad.Add(1)
			}
		}
	}
	c := &http.Client{Transport: clients[client](transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(req)
		count(&y.sent, &y.refused, err == nil && resp.StatusCode == http.StatusOK)
		return resp, err
	}))}
	var job sync.WaitGroup
	for w := range workers {
		job.Go(func() {
			time.Sleep(time.Duration(w) * time.Second / workers)
			for ctx.Err() == nil {
				ok := get(ctx, c, url, fmt.Sprint("Bearer client-", client))
				if count(&y.calls, &y.failed, ok); !ok {
					time.Sleep(time.Second)
				}
			}
		})
	}
	job.Wait()
}

func get(ctx context.Context, c *http.Client, url, key string) bool {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	req.Header.Set("Authorization", key)
	resp, err := c.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

func TestFigureNginxLimits(t *testing.T) {
	realtime.Check(t, func() error { return compareClients(t) })
}

func compareClients(t *testing.T) (misses error) {
	backend := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(work) }))
	defer backend.Close()
	urls := make([]string, len(limits))
	for i, limit := range limits {
		urls[i] = program.StartNginx(t, zones, fmt.Sprintf("error_log stderr crit; location / { %s proxy_pass %s; }", limit.directives, backend.URL)).URL
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(warmUp+measured, cancel).Stop()
	tallies := make([][]tally, len(limits))
	var all sync.WaitGroup
	for i := range limits {
		tallies[i] = make([]tally, len(clients))
		for client := range clients {
			all.Go(func() { tallies[i][client].drive(ctx, urls[i], client) })
		}
	}
	all.Wait()

	rows := [][]string{{"nginx", "Plain client", "go-retryablehttp", "steady"}}
	for i, limit := range limits {
		row := []string{limit.name}
		for client := range clients {
			used, refused, failed := tallies[i][client].shares()
			row = append(row, fmt.Sprintf("%.0f%% / %.1f%% / %.1f%%", 100*used, 100*refused, 100*failed))
		}
		rows = append(rows, row)
		// The clock is real, so only the order of the clients is sure on a busy machine.
		_, plainRefused, plainFailed := tallies[i][0].shares()
		used, refused, failed := tallies[i][len(clients)-1].shares()
		if better := used > 0.5 && refused < plainRefused && failed < plainFailed; !better {
			misses = errors.Join(misses, fmt.Errorf("steady does no better than a plain client: %v", row))
		}
	}
	figure.Table(t, "nginx-limits", rows)
	return misses
}
