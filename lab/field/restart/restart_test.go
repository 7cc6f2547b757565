package restart

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/lab/field/internal/program"
	"github.com/steady/steady/lab/field/internal/realtime"
	"github.com/steady/steady/transport"
)

const (
	calls = 250
	gap   = 20 * time.Millisecond
)

// caller is one client, and what came of its calls.
type caller struct {
	base         http.RoundTripper
	sent, failed atomic.Int32
}

func (c *caller) RoundTrip(req *http.Request) (*http.Response, error) {
	c.sent.Add(1)
	return c.base.RoundTrip(req)
}

func (c *caller) offer(wg *sync.WaitGroup, rt http.RoundTripper, url string) {
	client := &http.Client{Transport: rt, Timeout: 15 * time.Second}
	for n := range calls {
		wg.Go(func() {
			time.Sleep(time.Duration(n) * gap)
			resp, err := client.Get(url)
			if err != nil {
				c.failed.Add(1)
				return
			}
			defer resp.Body.Close()
			if body, err := io.ReadAll(resp.Body); err != nil || string(body) != "ok" {
				c.failed.Add(1)
			}
		})
	}
}

func TestABackendRestartsBehindNginx(t *testing.T) {
	for _, away := range []time.Duration{300 * time.Millisecond, 2 * time.Second} {
		t.Run(away.String(), func(t *testing.T) {
			realtime.Check(t, func() error { return callAcrossRestart(t, away) })
		})
	}
}

func callAcrossRestart(t *testing.T, away time.Duration) error {
	backend := program.StartNginx(t, "", `location / { return 200 "ok"; }`)
	front := program.StartNginx(t, "", fmt.Sprintf("location / { proxy_pass %s; }", backend.URL))
	plain, ours := &caller{base: transport.NewBase()}, &caller{base: transport.NewBase()}
	var wg sync.WaitGroup
	plain.offer(&wg, plain, front.URL)
	ours.offer(&wg, steady.New(steady.Config{Base: ours}), front.URL)

	time.Sleep(time.Second)
	backend.Kill()
	time.Sleep(away)
	err := backend.Start()
	if wg.Wait(); err != nil {
		return err
	}
	t.Logf("of %d GETs a plain client lost %d; steady lost %d, and sent %d requests", calls, plain.failed.Load(), ours.failed.Load(), ours.sent.Load())
	switch {
	case plain.failed.Load() == 0:
		return errors.New("no call met the restart")
	case ours.failed.Load() > 0 || ours.sent.Load() > calls*12/10:
		return errors.New("want no call lost, and at most 1.2 requests a call")
	}
	return nil
}
