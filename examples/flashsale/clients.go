package main

import (
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

// client is one way to call the provider. All three get the same connection pool to build on.
type client struct {
	name, given string
	over        func(base http.RoundTripper) http.RoundTripper
}

var clients = []client{
	{"plain", "one attempt", func(base http.RoundTripper) http.RoundTripper { return base }},
	{"sleep-and-retry", "four attempts; sleeps for Retry-After plus a jittered, doubling backoff", sleepAndRetry},
	{"steady", "four attempts; steady.New with idempotency keys on, and nothing else set", withSteady},
}

func withSteady(base http.RoundTripper) http.RoundTripper {
	return steady.New(steady.Config{Base: base, Idem: &idem.Config{}})
}

// sleepAndRetry is the usual loop, written with care. Its attempts and backoff are steady's defaults.
func sleepAndRetry(base http.RoundTripper) http.RoundTripper {
	const attempts, firstBackoff = 4, 250 * time.Millisecond
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		for attempt := 1; ; attempt++ {
			resp, err := base.RoundTrip(req)
			if attempt == attempts || err == nil && !isTransient(resp.StatusCode) {
				return resp, err
			}
			sleep := rand.N(firstBackoff << (attempt - 1))
			if err == nil {
				seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
				sleep += time.Duration(seconds) * time.Second
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
			select {
			case <-time.After(sleep):
			case <-req.Context().Done():
				return nil, req.Context().Err()
			}
			req = req.Clone(req.Context())
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	})
}

func isTransient(status int) bool {
	return status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
}
