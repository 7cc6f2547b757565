package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/steadytest"
	"github.com/steady/steady/transport"
)

// shop is the load: more workers than the limits let through, so that calls are waiting at every reload.
type shop struct {
	url      string
	base     http.RoundTripper // nil for real sockets
	provider *steadytest.Provider

	workers                            sync.WaitGroup
	draining                           atomic.Bool
	orders, placed, turnedAway, failed atomic.Int64
}

func (s *shop) open(client *http.Client) {
	const workers = 60
	for range workers {
		s.workers.Go(func() {
			for s.placeOrder(client) {
			}
		})
	}
}

// placeOrder reports whether to go on. Its call does not have the interrupt's context, which would cut it in flight.
func (s *shop) placeOrder(client *http.Client) bool {
	order := fmt.Sprintf(`{"order": "A-%d"}`, s.orders.Add(1))
	resp, err := client.Post(s.url+"/orders", "application/json", strings.NewReader(order))
	if err == nil {
		_, err = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
	switch {
	case err == nil && resp.StatusCode < 300:
		s.placed.Add(1)
	case errors.Is(err, steady.ErrDraining) && !transport.OutcomeOf(resp, err).MayHaveRun:
		s.turnedAway.Add(1) // it had no effect, so another replica can take it
		return false
	case err == nil && resp.StatusCode == http.StatusTooManyRequests && s.draining.Load():
		s.turnedAway.Add(1) // likewise: it was in flight, and a drain retries nothing
		return false
	default:
		s.failed.Add(1)
		time.Sleep(time.Second) // so that an edit that fails every call does not make it spin
	}
	return true
}

func (s *shop) report(out io.Writer, states []transport.State) {
	rates, waiting := map[string]float64{}, 0
	for _, state := range states {
		rates[state.Layer], waiting = max(rates[state.Layer], state.Rate), waiting+state.Queued
	}
	fmt.Fprintf(out, "file's rate %3.0f/s  learned quota %3.0f/s  waiting %2d  placed %4d  failed %d  429s %d\n",
		rates["limiter"], rates["adaptive"], waiting, s.placed.Load(), s.failed.Load(), s.provider.Ledger().Throttled)
}
