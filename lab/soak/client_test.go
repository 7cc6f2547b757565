package soak

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const (
	deadline = 2 * time.Second
	// A stall lasts until the client leaves, so a call that missed its deadline would miss it by far
	// more than a busy machine's scheduler can explain.
	schedulerSlack = 3 * time.Second
)

// newClient has every layer. Only writes to /keyed get keys, since only there does the server honour them.
func newClient(trust *tls.Config, http2 bool) (*http.Client, []*steady.Stack) {
	base := transport.NewBase()
	base.TLSClientConfig, base.Protocols = &tls.Config{RootCAs: trust.RootCAs}, new(http.Protocols)
	base.Protocols.SetHTTP1(!http2)
	base.Protocols.SetHTTP2(http2)
	base.IdleConnTimeout = 5 * time.Second // net/http's idle timer can keep a dead connection's buffers this long
	full := func(keys *idem.Config) *steady.Stack {
		return steady.New(steady.Config{
			Base:      base,
			Observers: []transport.Observer{new(observe.Counters), observe.Slog(slog.New(slog.NewJSONHandler(io.Discard, nil)))},
			Timeout:   transport.TimeoutConfig{Attempt: 500 * time.Millisecond, Idle: 500 * time.Millisecond, Total: 2 * deadline},
			PerCall: []transport.Middleware{
				idem.NewDedupe(idem.DedupeConfig{TTL: deadline, Store: idem.NewMemoryStore(256 << 10)}),
				fallback.New(fallback.Config{Targets: []fallback.Target{{}, {Scope: "second"}}}),
			},
			Idem:        keys,
			Retry:       retry.Config{MinBackoff: 2 * time.Millisecond, MaxBody: 64 << 10},
			Hedge:       &retry.HedgeConfig{},
			Breaker:     breaker.Config{OpenFor: 20 * time.Millisecond},
			Limiter:     &limiter.Config{Rate: 50_000, Burst: 20},
			Concurrency: &limiter.ConcurrencyConfig{MaxInFlight: workers / 3},
		})
	}
	keyed, plain := full(&idem.Config{}), full(nil)
	router := transport.NewRouter(transport.RouterConfig{Routes: map[string]http.RoundTripper{"/keyed": keyed}, Default: plain})
	return &http.Client{Transport: router}, []*steady.Stack{keyed, plain}
}

// claim is what a caller was told about its write.
type claim byte

const (
	nothingKnown claim = iota
	didNotRun
	ran
)

type caller struct {
	t         *testing.T
	url       string
	claims    []claim
	answered  atomic.Int64
	cancelled atomic.Int64
}

func (c *caller) call(client *http.Client, seed uint64, number int) {
	random := rand.New(rand.NewPCG(seed, uint64(number)))
	ctx, cancel := context.WithTimeout(context.Background(), deadline)
	defer cancel()
	if random.IntN(50) == 0 {
		c.cancelled.Add(1)
		defer time.AfterFunc(time.Duration(random.Int64N(int64(10*time.Millisecond))), cancel).Stop()
	}
	req, began := c.request(ctx, random, number), time.Now()
	resp, err := client.Do(req)
	if req.Method != http.MethodGet {
		if !transport.OutcomeOf(resp, err).MayHaveRun {
			c.claims[number] = didNotRun
		} else if err == nil && resp.StatusCode == http.StatusOK {
			c.claims[number] = ran
		}
	}
	if err == nil {
		c.check(resp, number, random.IntN(50) == 0)
	}
	if took := time.Since(began); took > deadline+schedulerSlack {
		c.t.Errorf("call %d took %v", number, took)
	}
	if refusal := new(transport.Refusal); errors.As(err, &refusal) {
		time.Sleep(min(refusal.RetryAfter, 20*time.Millisecond)) // or refusals would use up the calls
	}
}

func (c *caller) request(ctx context.Context, random *rand.Rand, number int) *http.Request {
	method, path, body := http.MethodPost, "/plain", io.Reader(bytes.NewReader(content("request", number)))
	switch random.IntN(3) {
	case 0:
		method, body = http.MethodGet, nil
	case 1:
		path = "/keyed"
	}
	if body != nil && random.IntN(3) == 0 {
		body = struct{ io.Reader }{body} // no GetBody, and no length
	}
	if random.IntN(4) == 0 {
		ctx = idem.WithOperation(ctx, strconv.Itoa(number))
	}
	req, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("%s%s?call=%d", c.url, path, number), body)
	if err != nil {
		panic(err)
	}
	return req
}

// check wants a body to be whole, or else a true beginning that ends in an error.
func (c *caller) check(resp *http.Response, number int, abandon bool) {
	defer func() { _ = resp.Body.Close() }()
	if abandon {
		return
	}
	got, err := io.ReadAll(resp.Body)
	want := content("error", number)
	switch resp.StatusCode {
	case http.StatusOK:
		want = content("answer", number)
	case http.StatusInternalServerError:
		want = nil
	case 529:
		want = bytes.Repeat(want, 1+100_000/len(want))
	}
	if !bytes.HasPrefix(want, got) || err == nil && len(got) != len(want) {
		c.t.Errorf("call %d: status %d with a wrong body of %d bytes, error %v", number, resp.StatusCode, len(got), err)
	}
	if err == nil && resp.StatusCode == http.StatusOK {
		c.answered.Add(1)
	}
}
