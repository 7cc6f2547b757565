package differential

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/idem"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/transport"
)

// client builds one replica's transport.
type client func(*server) http.RoundTripper

func plain(s *server) http.RoundTripper { return s }

func defaultStack(s *server) http.RoundTripper {
	cfg := steady.Config{Base: s}
	if s.keys {
		cfg.Idem = &idem.Config{}
	}
	return steady.New(cfg)
}

// play returns how many calls of each group got their whole answer in time.
func (s *scenario) play(t *testing.T, newClient client) []int {
	completed := make([]int, len(s.groups))
	synctest.Test(t, func(t *testing.T) {
		host := &server{scenario: s, began: time.Now(), windows: make([]window, len(s.troubles))}
		replicas := make([]http.RoundTripper, s.replicas)
		for i := range replicas {
			replicas[i] = newClient(host)
		}
		var (
			wg sync.WaitGroup
			mu sync.Mutex
		)
		for i, g := range s.groups {
			d := dice{rand.New(rand.NewPCG(s.seed, uint64(i+1)))}
			for _, start := range g.starts(d, s.length) {
				c, rt := &call{i, rand.New(rand.NewPCG(d.Uint64(), 0))}, pick(d, replicas...)
				wg.Add(1)
				time.AfterFunc(start, func() {
					defer wg.Done()
					if g.send(t.Context(), rt, c) {
						mu.Lock()
						defer mu.Unlock()
						completed[i]++
					}
				})
			}
		}
		wg.Wait()
	})
	return completed
}

func (g group) starts(d dice, length time.Duration) (starts []time.Duration) {
	for at := time.Duration(0); at < length; at += time.Duration(d.ExpFloat64() / g.rate * float64(time.Second)) {
		starts = append(starts, at)
	}
	for range g.burst {
		starts = append(starts, length/2)
	}
	return starts
}

var payload = make([]byte, 64<<10)

func (g group) send(ctx context.Context, rt http.RoundTripper, c *call) bool {
	ctx = transport.WithTenant(context.WithValue(ctx, callKey{}, c), g.tenant)
	if g.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, g.deadline)
		defer cancel()
	}
	var body io.Reader
	if g.method == http.MethodPost {
		body = bytes.NewReader(payload[:g.size])
	}
	id := strconv.Itoa(c.luck.IntN(1_000_000))
	name := strings.Map(func(digit rune) rune { return digit - '0' + 'a' }, id)
	path := strings.ReplaceAll(strings.ReplaceAll(g.path, "{id}", id), "{name}", name)
	r := kit.Do(rt, kit.Request(ctx, g.method, "http://provider.test"+path, body, "Authorization", "Bearer "+g.credential))
	return r.Err == nil && r.Status == http.StatusOK
}

// A client is worse than a plain one where it completes under bar of the plain client's calls, and
// more than noise calls fewer.
const (
	bar   = 0.9
	noise = 3
)

// comparison is a client's completed calls beside a plain client's, of one group or of all.
type comparison struct {
	of          string
	ours, plain int
}

func (c comparison) ratio() float64 {
	if c.plain-c.ours <= noise {
		return 1
	}
	return float64(c.ours) / float64(c.plain)
}

func (c comparison) isWorse() bool { return c.ratio() < bar }

func (c comparison) String() string {
	return fmt.Sprintf("%d calls of %s, where a plain client completed %d", c.ours, c.of, c.plain)
}

// compare plays s through both clients. It returns the comparison of all calls, and the worst of that
// and each healthy group's.
func (s *scenario) compare(t *testing.T, newClient client) (all, worst comparison) {
	ours, theirs := s.play(t, newClient), s.play(t, plain)
	all.of = "all groups"
	for i := range s.groups {
		all.ours += ours[i]
		all.plain += theirs[i]
		if c := (comparison{fmt.Sprint("healthy group ", i), ours[i], theirs[i]}); s.isHealthy(i) && c.ratio() < worst.ratio() {
			worst = c
		}
	}
	if all.ratio() <= worst.ratio() {
		worst = all
	}
	return all, worst
}
