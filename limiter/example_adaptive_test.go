package limiter_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// countdownServer allows three calls, and lets state tell how many are left.
func countdownServer(state func(h http.Header, left string)) *httptest.Server {
	var used atomic.Int64
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		left := 3 - used.Add(1)
		state(w.Header(), fmt.Sprint(max(0, left)))
		if left < 0 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
}

// The client is told no rate, and never sends the call that the server would refuse.
func ExampleAdaptive() {
	server := countdownServer(func(h http.Header, left string) {
		h.Set("X-RateLimit-Limit", "3")
		h.Set("X-RateLimit-Remaining", left)
		h.Set("X-RateLimit-Reset", "3600")
	})
	defer server.Close()

	stack := steady.New(steady.Config{Adaptive: limiter.AdaptiveConfig{MaxWait: 2 * time.Second}})
	client := &http.Client{Transport: stack}

	for range 4 {
		err := fetchOnce(context.Background(), client, server.URL)
		var refusal *transport.Refusal
		if errors.As(err, &refusal) {
			fmt.Println("come back in", refusal.RetryAfter.Round(time.Hour))
			continue
		}
		fmt.Println("sent:", err)
	}
	for _, s := range stack.Adaptive().Snapshot() {
		fmt.Printf("%s: %.0f an hour, %.0f left, %d queued\n", s.Source, s.Rate*3600, s.Remaining, s.Queued)
	}
	// Output:
	// sent: <nil>
	// sent: <nil>
	// sent: <nil>
	// come back in 1h0m0s
	// window: 3 an hour, 0 left, 0 queued
}

func ExampleDialect() {
	server := countdownServer(func(h http.Header, left string) { h.Set("X-Credits-Left", left) })
	defer server.Close()

	credits := func(h http.Header) (limiter.Quota, bool) {
		left, err := strconv.ParseFloat(h.Get("X-Credits-Left"), 64)
		return limiter.Quota{Limit: 3, Period: time.Minute, Remaining: left, Bucket: true}, err == nil
	}
	stack := steady.New(steady.Config{Adaptive: limiter.AdaptiveConfig{Dialects: []limiter.Dialect{credits}}})

	if err := fetchOnce(context.Background(), &http.Client{Transport: stack}, server.URL); err != nil {
		log.Print(err)
	}
	s := stack.Adaptive().Snapshot()[0]
	fmt.Printf("%s: %.0f a minute, %.0f left\n", s.Source, s.Rate*60, s.Remaining)
	// Output: bucket: 3 a minute, 2 left
}
