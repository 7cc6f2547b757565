package differential

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	kit "github.com/steady/steady/internal/testing/testkit"
)

const roundTrip = 10 * time.Millisecond

type fault struct {
	name string
	step kit.Step

	// One that states a wait has these in place of a step.
	status int
	wait   time.Duration
}

// chanceFaults is how many of the faults can strike a share of the requests. The rest state a wait,
// which a server that means it gives to every request.
const chanceFaults = 7

var faults = []fault{
	{name: "500", step: kit.Answer(500, "")},
	{name: "502", step: kit.Answer(502, "")},
	{name: "503", step: kit.Answer(503, "")},
	{name: "a bare 429", step: kit.Answer(429, "")},
	{name: "a refused connection", step: kit.Unsent(&net.OpError{Op: "dial", Err: errors.New("connection refused")})},
	{name: "a lost connection", step: kit.Lost(io.ErrUnexpectedEOF)},
	{name: "a hang", step: kit.After(time.Minute, kit.Answer(504, ""))},
	{name: "503 with Retry-After: 2", status: 503, wait: 2 * time.Second},
	{name: "429 with Retry-After: 10", status: 429, wait: 10 * time.Second},
}

// dialect is how a server tells of a quota.
type dialect struct {
	name               string
	status             int
	retryAfter, counts bool
}

var dialects = []dialect{
	{"bare 429s", 429, false, false},
	{"Retry-After", 429, true, false},
	{"X-RateLimit headers", 429, true, true},
	{"bare 503s", 503, false, false},
}

// server plays a scenario's troubles. It is the base transport.
type server struct {
	*scenario
	began time.Time

	mu      sync.Mutex
	windows []window // of each trouble
}

type window struct{ number, used int }

// callKey holds the *call in its context.
type callKey struct{}

// call draws its own luck, so that its first attempt fares the same under both clients.
type call struct {
	group int
	luck  *rand.Rand
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return kit.After(roundTrip, s.decide(req.Context().Value(callKey{}).(*call)))(req)
}

func (s *server) decide(c *call) kit.Step {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, g := time.Since(s.began), s.groups[c.group]
	var header []string
	for i, t := range s.troubles {
		switch {
		case !t.binds(c.group) || now < t.from || now >= t.to:
		case t.quota > 0:
			admitted, said := s.windows[i].admit(&t, now)
			if !admitted {
				return kit.Answer(t.dialect.status, "", said...)
			}
			if len(header) == 0 {
				header = said
			}
		case c.luck.Float64() < t.share:
			return s.strike(&t, now)
		}
	}
	return kit.After(time.Duration((0.5+c.luck.Float64())*float64(g.work)), func(req *http.Request) (*http.Response, error) {
		resp, err := kit.Answer(200, "", header...)(req)
		resp.ContentLength = -1
		resp.Body = io.NopCloser(io.MultiReader(strings.NewReader("{"), delay{req.Context(), g.stream}, strings.NewReader("}")))
		return resp, err
	})
}

func (s *server) strike(t *trouble, now time.Duration) kit.Step {
	wait := t.fault.wait
	if wait == 0 {
		return t.fault.step
	}
	if s.trueWaits {
		wait = min(wait, t.to-now)
	}
	return kit.Answer(t.fault.status, "", "Retry-After", wholeSeconds(wait))
}

func wholeSeconds(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }

func (w *window) admit(t *trouble, now time.Duration) (admitted bool, header []string) {
	if number := int(now / t.window); number != w.number {
		*w = window{number: number}
	}
	limit := int(math.Ceil(t.quota * t.window.Seconds()))
	if admitted = w.used < limit; admitted {
		w.used++
	}
	reset := wholeSeconds(t.window - now%t.window)
	if t.dialect.counts {
		header = []string{"X-RateLimit-Limit", strconv.Itoa(limit), "X-RateLimit-Remaining", strconv.Itoa(limit - w.used), "X-RateLimit-Reset", reset}
	}
	if t.dialect.retryAfter && !admitted {
		header = append(header, "Retry-After", reset)
	}
	return admitted, header
}

// delay is the part of a body that takes time and holds no bytes.
type delay struct {
	ctx    context.Context
	length time.Duration
}

func (d delay) Read([]byte) (int, error) {
	select {
	case <-time.After(d.length):
		return 0, io.EOF
	case <-d.ctx.Done():
		return 0, d.ctx.Err()
	}
}
