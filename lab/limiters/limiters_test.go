package limiters

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/steady/steady"
	"github.com/steady/steady/internal/testing/figure"
	"github.com/steady/steady/transport"
)

const (
	workers = 32
	trip    = 10 * time.Millisecond // each way
	work    = 100 * time.Millisecond
)

var quotas = []quota{{"40 a second", 40, time.Second}, {"100 in 10 s", 100, 10 * time.Second}, {"300 a minute", 300, time.Minute}}

type client func(base http.RoundTripper) http.RoundTripper

func plain(base http.RoundTripper) http.RoundTripper { return base }

func ours(base http.RoundTripper) http.RoundTripper { return steady.New(steady.Config{Base: base}) }

func retryable(base http.RoundTripper) http.RoundTripper {
	c := retryablehttp.NewClient()
	c.HTTPClient, c.Logger = &http.Client{Transport: base}, nil
	return &retryablehttp.RoundTripper{Client: c}
}

// result is shares of the limit, of the requests sent and of the calls made.
type result struct{ used, refused, failed, fairness float64 }

func (r result) String() string {
	return fmt.Sprintf("%.0f%% / %.1f%% / %.1f%%", 100*r.used, 100*r.refused, 100*r.failed)
}

// play has workers call s in a loop, and rest for a second after a failure. The first period is left out of the
// share that is used, since a bucket begins full.
func (s server) play(t *testing.T, q quota, newClient client, replicas int) (r result) {
	length := max(time.Minute, 15*q.period)
	synctest.Test(t, func(t *testing.T) {
		handler := s.guard(t, q, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(work/2 + rand.N(work)) }))
		var sent, refused, calls, failed atomic.Int64
		base := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(trip)
			w, arrived := httptest.NewRecorder(), req.Clone(context.Background())
			arrived.RemoteAddr = "192.0.2.1:1234"
			handler.ServeHTTP(w, arrived)
			w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
			if sent.Add(1); w.Code != http.StatusOK {
				refused.Add(1)
			}
			time.Sleep(trip)
			return &http.Response{StatusCode: w.Code, Header: w.Header(), Body: http.NoBody, Request: req}, nil
		})

		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(q.period+length, cancel).Stop()
		began, served := time.Now(), make([]atomic.Int64, replicas)
		var job sync.WaitGroup
		for replica := range replicas {
			c := &http.Client{Transport: newClient(base)}
			for range workers / replicas {
				job.Go(func() {
					time.Sleep(rand.N(time.Second))
					for ok := get(ctx, c); ctx.Err() == nil; ok = get(ctx, c) {
						if calls.Add(1); !ok {
							failed.Add(1)
							time.Sleep(time.Second)
						} else if time.Since(began) > q.period {
							served[replica].Add(1)
						}
					}
				})
			}
		}
		job.Wait()
		time.Sleep(time.Minute) // for requests that were abandoned

		total, counts := 0.0, make([]float64, replicas)
		for i := range served {
			counts[i] = float64(served[i].Load())
			total += counts[i]
		}
		r = result{
			used: total / (q.perSecond() * length.Seconds()), fairness: slices.Min(counts) * float64(replicas) / total,
			refused: float64(refused.Load()) / float64(sent.Load()), failed: float64(failed.Load()) / float64(calls.Load()),
		}
	})
	return r
}

func get(ctx context.Context, c *http.Client) bool {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.test/items", nil)
	resp, err := c.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// The bars are those that docs/adaptive.md states.
func TestRealLimitersAreUsedAndSeldomRefuse(t *testing.T) {
	for _, s := range servers {
		for _, q := range quotas {
			t.Run(s.name+", "+q.name, func(t *testing.T) {
				mostRefused := 0.03
				if s.silent {
					mostRefused = 0.08
				}
				if r := s.play(t, q, ours, 1); r.used < 0.85 || r.refused > mostRefused || r.failed > 0 {
					t.Errorf("used / refused / failed: %v", r)
				}
			})
		}
	}
}

func TestFigureLimiters(t *testing.T) {
	figure.SkipUnlessWanted(t)
	all := [][]string{{"Limiter", "Limit", "Plain client", "go-retryablehttp", "steady", "Four replicas of steady", "Their fairness"}}
	headline := [][]string{{"Limiter", "Plain client", "go-retryablehttp", "steady"}}
	for _, s := range servers {
		for i, q := range quotas {
			var cells []string
			for _, c := range []client{plain, retryable, ours} {
				cells = append(cells, s.play(t, q, c, 1).String())
			}
			var fleets [5]result // their fairness differs widely from play to play
			for play := range fleets {
				fleets[play] = s.play(t, q, ours, 4)
			}
			slices.SortFunc(fleets[:], func(a, b result) int { return cmp.Compare(a.fairness, b.fairness) })
			fairness := fmt.Sprintf("%.2f to %.2f", fleets[0].fairness, fleets[len(fleets)-1].fairness)
			all = append(all, slices.Concat([]string{s.name, q.name}, cells, []string{fleets[len(fleets)/2].String(), fairness}))
			if i == 0 {
				headline = append(headline, append([]string{s.name}, cells...))
			}
		}
	}
	figure.Table(t, "limiters", all)
	figure.Table(t, "limiters-headline", headline)
}
