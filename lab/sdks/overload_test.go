package sdks_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/llm"
	"github.com/steady/steady/steadytest"
)

// Streams arrive at twice the quota for long enough to fill the queue, and one counts only if it ends in time.
func TestStreamsAtTwiceTheQuotaFinishAsOftenAsAPlainClients(t *testing.T) {
	t.Parallel()
	const quota, length, deadline = 10, 12 * time.Second, 4 * time.Second
	clients := map[string]func(base http.RoundTripper) http.RoundTripper{
		"plain":  func(base http.RoundTripper) http.RoundTripper { return base },
		"steady": func(base http.RoundTripper) http.RoundTripper { return steady.New(steady.Config{Base: base}) },
		"llm": func(base http.RoundTripper) http.RoundTripper {
			return llm.New(llm.Config{Stack: steady.Config{Base: base}})
		},
	}
	var (
		calls    sync.WaitGroup
		finished = map[string]*atomic.Int32{}
	)
	for name, over := range clients {
		_, site := serveProvider(t, steadytest.Config{Rate: quota, Latency: 50 * time.Millisecond, ChunkDelay: 100 * time.Millisecond})
		c, count := caller{over(site.base), site.url}, new(atomic.Int32)
		finished[name] = count
		calls.Go(func() {
			for began, at := time.Now(), time.Duration(0); at < length; at += time.Second / (2 * quota) {
				time.Sleep(time.Until(began.Add(at)))
				calls.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), deadline)
					defer cancel()
					if text, err := c.openAIChatStream(ctx, "small"); err == nil && text == steadytest.Answer("small") {
						count.Add(1)
					}
				})
			}
		})
	}
	calls.Wait()
	plain := finished["plain"].Load()
	for name, count := range finished {
		if t.Logf("%s: %d streams finished", name, count.Load()); count.Load() < plain || plain == 0 {
			t.Errorf("%s finished %d streams, and a plain client %d", name, count.Load(), plain)
		}
	}
}
