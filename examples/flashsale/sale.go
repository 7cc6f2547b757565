package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

const (
	spikeFactor         = 9
	errorRate, lostRate = 0.02, 0.01
	samplesPerSale      = 24
	quietTenants        = 10
	noisyTenant         = "noisy"
)

// sale is the scenario, the same for every client.
type sale struct {
	load, quota      float64
	length, deadline time.Duration
	hints            string
	keys             bool
	lasting, noisy   bool
	serve            func(http.Handler) (base http.RoundTripper, url string, stop func())
}

func overLoopback(h http.Handler) (base http.RoundTripper, url string, stop func()) {
	server := httptest.NewServer(h)
	return transport.NewBase(), server.URL, server.Close
}

func (s sale) spike() (from, to time.Duration) {
	if s.lasting {
		return s.length / 6, s.length
	}
	return s.length / 6, s.length/6 + s.length/4
}

// tenantOf says whose order it is. The quiet tenants keep to their usual load during the spike.
func (s sale) tenantOf(id int, at time.Duration) string {
	switch from, to := s.spike(); {
	case !s.noisy:
		return ""
	case from <= at && at < to && id%spikeFactor != 0:
		return noisyTenant
	}
	return fmt.Sprint("quiet-", id%quietTenants)
}

// gapAt is the time from an order to the next.
func (s sale) gapAt(at time.Duration) time.Duration {
	rate := s.load
	if from, to := s.spike(); from <= at && at < to {
		rate *= spikeFactor
	}
	return time.Duration(float64(time.Second) / rate)
}

// play offers each order to all the shops at once, on a timetable that waits for no answer.
func (s sale) play(progress io.Writer) []*shop {
	var shops []*shop
	for _, c := range clients {
		shop, closeShop := s.open(c)
		defer closeShop()
		shops = append(shops, shop)
	}
	began, done := time.Now(), make(chan struct{})
	go func() {
		defer close(done)
		var orders sync.WaitGroup
		for id, at := 1, time.Duration(0); at < s.length; id, at = id+1, at+s.gapAt(at) {
			time.Sleep(time.Until(began.Add(at)))
			for _, shop := range shops {
				orders.Go(func() { shop.order(s, id, s.tenantOf(id, at)) })
			}
		}
		orders.Wait()
	}()
	s.watch(shops, began, done, progress)
	return shops
}

// watch samples the shops until done, and prints how far they are.
func (s sale) watch(shops []*shop, began time.Time, done <-chan struct{}, progress io.Writer) {
	ticker := time.NewTicker(s.length / samplesPerSale)
	defer ticker.Stop()
	for tick := 1; ; tick++ {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		at := time.Since(began)
		line := fmt.Sprintf("%5.1fs", at.Seconds())
		for _, shop := range shops {
			now := shop.sample(at)
			line += fmt.Sprintf(" | %s %4d ok %4d 429s", shop.name, now.succeeded, now.refused)
		}
		if tick%2 == 0 {
			fmt.Fprintln(progress, line)
		}
	}
}

// shop is one client, its provider, and how its orders went.
type shop struct {
	name     string
	client   *http.Client
	url      string
	provider *steadytest.Provider
	samples  []sample

	mu        sync.Mutex
	offered   int
	latencies []time.Duration // of the orders that succeeded
	quiet     struct{ offered, succeeded int }
}

// sample holds the totals up to an instant.
type sample struct {
	at                                    time.Duration
	offered, succeeded, admitted, refused int
}

func (s sale) open(c client) (_ *shop, closeShop func()) {
	p := steadytest.NewProvider(steadytest.Config{
		Rate: s.quota, Hints: hints[s.hints], Latency: 30 * time.Millisecond, Jitter: 40 * time.Millisecond,
		ErrorRate: errorRate, LostRate: lostRate,
	})
	base, url, stop := s.serve(p)
	client := &http.Client{Transport: c.over(base)}
	return &shop{name: c.name, client: client, url: url + "/orders", provider: p, samples: []sample{{}}}, stop
}

func (sh *shop) order(s sale, id int, tenant string) {
	sh.mu.Lock()
	sh.offered++
	sh.mu.Unlock()

	began := time.Now()
	placed := sh.place(s, id, tenant)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if placed {
		sh.latencies = append(sh.latencies, time.Since(began))
	}
	if tenant != noisyTenant {
		if sh.quiet.offered++; placed {
			sh.quiet.succeeded++
		}
	}
}

// place reports whether the customer saw the order confirmed.
func (sh *shop) place(s sale, id int, tenant string) bool {
	ctx, cancel := context.WithTimeout(transport.WithTenant(context.Background(), tenant), s.deadline)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, sh.url, strings.NewReader(fmt.Sprintf(`{"order":"%d"}`, id)))
	if err != nil {
		return false
	}
	if s.keys {
		req.Header.Set("Idempotency-Key", fmt.Sprint("order-", id))
	}
	resp, err := sh.client.Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}

func (sh *shop) sample(at time.Duration) sample {
	ledger := sh.provider.Ledger()
	sh.mu.Lock()
	defer sh.mu.Unlock()
	now := sample{at, sh.offered, len(sh.latencies), ledger.Requests - ledger.Throttled, ledger.Throttled}
	sh.samples = append(sh.samples, now)
	return now
}

func (sh *shop) successRate() float64 { return float64(len(sh.latencies)) / float64(sh.offered) }

func (sh *shop) quietSuccessRate() float64 {
	return float64(sh.quiet.succeeded) / float64(sh.quiet.offered)
}

func (sh *shop) percentile(p int) string {
	if len(sh.latencies) == 0 {
		return "-"
	}
	slices.Sort(sh.latencies)
	return fmt.Sprintf("%d ms", sh.latencies[(len(sh.latencies)-1)*p/100].Milliseconds())
}
