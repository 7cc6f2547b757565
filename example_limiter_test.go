package steady_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady"
	"github.com/steady/steady/breaker"
	"github.com/steady/steady/internal/testing/loadsim"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/limiter"
	"github.com/steady/steady/transport"
)

// spacer is a limiter that leaves a gap between calls. Urgent calls and probes do not wait.
type spacer struct {
	gap  time.Duration
	mu   sync.Mutex
	next time.Time
}

func (s *spacer) Wrap(next http.RoundTripper) http.RoundTripper {
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if err := s.wait(req.Context()); err != nil {
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return transport.Outcome{}.Record(nil, err) // nothing was sent
		}
		return next.RoundTrip(req)
	})
}

func (s *spacer) wait(ctx context.Context) error {
	attempt := transport.AttemptOf(ctx)
	if attempt.Priority > 0 || attempt.Kind == transport.AttemptProbe {
		return nil
	}
	s.mu.Lock()
	wait := max(0, time.Until(s.next))
	if wait > attempt.WaitLeft {
		s.mu.Unlock()
		return &transport.Refusal{Layer: "spacer", RetryAfter: wait, Err: limiter.ErrLimited}
	}
	s.next = time.Now().Add(wait + s.gap)
	s.mu.Unlock()

	select {
	case <-time.After(wait):
		transport.RecordWait(ctx, wait)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func ExampleConfig_ownLimiter() {
	stack := steady.New(steady.Config{
		Base:          kit.Play(kit.Answer(http.StatusOK, "")),
		ExtraLimiters: []transport.Middleware{&spacer{gap: time.Hour}},
	})
	hasty := transport.WithMaxWait(context.Background(), time.Minute)
	for _, ctx := range []context.Context{hasty, hasty, limiter.WithPriority(hasty, 1)} {
		fmt.Println("refused:", errors.Is(kit.Get(ctx, stack, chatURL).Err, limiter.ErrLimited))
	}
	// Output:
	// refused: false
	// refused: true
	// refused: false
}

func TestALimiterOfYourOwnIsFirstClass(t *testing.T) {
	for name, place := range map[string]func(*steady.Config) *[]transport.Middleware{
		"ExtraLimiters": func(cfg *steady.Config) *[]transport.Middleware { return &cfg.ExtraLimiters },
		"PerAttempt":    func(cfg *steady.Config) *[]transport.Middleware { return &cfg.PerAttempt },
	} {
		// One that tells the stack nothing gets few calls through in time, but the server is not blamed for that.
		silent := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
			s := &spacer{gap: 100 * ms}
			return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				ctx, cancel := context.WithCancel(context.Background())
				defer cancel()
				defer context.AfterFunc(req.Context(), cancel)()
				if s.wait(ctx) != nil {
					return nil, req.Context().Err()
				}
				return next.RoundTrip(req)
			})
		})
		for least, own := range map[int]transport.Middleware{980: &spacer{gap: 100 * ms}, 0: silent} {
			synctest.Test(t, func(t *testing.T) {
				events := new(kit.Events)
				cfg := steady.Config{Base: (&loadsim.Server{Work: 200 * ms}).Start(), Observers: []transport.Observer{events}}
				*place(&cfg) = []transport.Middleware{own}
				r := loadsim.Offer(steady.New(cfg), loadsim.Load{Rate: 20, Length: 100 * sec, Deadline: 3 * sec})[0]
				if changes := len(events.Of(transport.EventBreaker)) + len(events.Of(transport.EventQuota)); r.Good < least || changes > 0 {
					t.Errorf("%s: %d calls finished, want %d; the breaker or a cap changed %d times", name, r.Good, least, changes)
				}
			})
		}
	}
}

func TestALimiterOfYourOwnSeesTheAttemptAndChargesTheAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen []transport.Attempt
		own := transport.MiddlewareFunc(func(next http.RoundTripper) http.RoundTripper {
			return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
				seen = append(seen, transport.AttemptOf(req.Context()))
				time.Sleep(sec)
				transport.RecordWait(req.Context(), sec)
				return next.RoundTrip(req)
			})
		})
		cfg := steady.Config{Base: kit.Play(kit.Answer(500, "")), ExtraLimiters: []transport.Middleware{own}}
		cfg.Breaker = breaker.Config{ConsecutiveFailures: 2, OpenFor: time.Minute}
		cfg.Retry.MaxAttempts, cfg.Retry.Backoff = 2, func(time.Duration, time.Duration, int, *http.Response) time.Duration { return 2 * sec }
		stack, ctx := steady.New(cfg), limiter.WithPriority(transport.WithMaxWait(t.Context(), 10*sec), 7)
		kit.Get(ctx, stack, chatURL)
		want := []transport.Attempt{{Priority: 7, WaitLeft: 10 * sec}, {Kind: transport.AttemptRetry, Priority: 7, WaitLeft: 7 * sec}}
		if !slices.Equal(seen, want) {
			t.Errorf("saw %+v, want %+v", seen, want)
		}
		kit.Get(ctx, stack, chatURL)
		time.Sleep(time.Minute)
		seen = nil
		if kit.Get(t.Context(), stack, chatURL); len(seen) == 0 || seen[0] != (transport.Attempt{Kind: transport.AttemptProbe, WaitLeft: transport.Forever}) {
			t.Errorf("saw %+v, want a probe", seen)
		}
	})
}
