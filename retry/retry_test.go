package retry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

const url = "http://provider.test/v1/orders"

var (
	ok         = kit.Answer(200, "ok")
	busy       = kit.Answer(503, "busy")
	errRefused = &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	refusal    = &transport.Refusal{Layer: "breaker", Err: errors.New("open")}
)

func refuse(*http.Request) (*http.Response, error) { return nil, refusal }

func post(ctx context.Context, header ...string) *http.Request {
	return kit.Request(ctx, http.MethodPost, url, strings.NewReader("order"), header...)
}

func keyed(ctx context.Context) *http.Request { return post(ctx, "Idempotency-Key", "k") }

func TestWhatIsRetried(t *testing.T) {
	const (
		nobody = iota
		keyedOnly
		repeatable
		everybody
	)
	spent := `{"error":{"type":"insufficient_quota"}}`
	for name, c := range map[string]struct {
		first kit.Step
		who   int
	}{
		"never sent":          {kit.Unsent(errRefused), everybody},
		"408":                 {kit.Answer(408, ""), repeatable},
		"425":                 {kit.Answer(425, ""), everybody},
		"429":                 {kit.Answer(429, ""), everybody},
		"529":                 {kit.Answer(529, ""), everybody},
		"503 with a wait":     {kit.Answer(503, "", "Retry-After", "1"), everybody},
		"rate-limit 403":      {kit.Answer(403, "", "Retry-After", "1"), everybody},
		"400, told to retry":  {kit.Answer(400, "", "X-Should-Retry", "true"), everybody},
		"500":                 {kit.Answer(500, ""), repeatable},
		"500, told to retry":  {kit.Answer(500, "", "X-Should-Retry", "true"), repeatable},
		"502":                 {kit.Answer(502, ""), repeatable},
		"bare 503":            {busy, repeatable},
		"504":                 {kit.Answer(504, ""), repeatable},
		"lost reply":          {kit.Lost(io.EOF), repeatable},
		"attempt timeout":     {kit.Lost(&transport.TimeoutError{Limit: "attempt"}), repeatable},
		"silent transport":    {func(*http.Request) (*http.Response, error) { return nil, errRefused }, repeatable},
		"409":                 {kit.Answer(409, ""), keyedOnly},
		"200":                 {kit.Answer(200, "first"), nobody},
		"302":                 {kit.Answer(302, "", "Retry-After", "1"), nobody},
		"400":                 {kit.Answer(400, ""), nobody},
		"plain 403":           {kit.Answer(403, ""), nobody},
		"501":                 {kit.Answer(501, ""), nobody},
		"505":                 {kit.Answer(505, ""), nobody},
		"spent credit":        {kit.Answer(429, spent), nobody},
		"oversized request":   {kit.Answer(429, `{"error":{"message":"Request too large for gpt"}}`), nobody},
		"429, told not to":    {kit.Answer(429, "", "Stripe-Should-Retry", "false"), nobody},
		"replayed 500":        {kit.Answer(500, "", "Idempotent-Replayed", "true"), nobody},
		"certificate":         {kit.Unsent(&tls.CertificateVerificationError{Err: errors.New("expired")}), nobody},
		"not TLS":             {kit.Unsent(tls.RecordHeaderError{Msg: "not TLS"}), nobody},
		"scheme":              {kit.Unsent(errors.New(`unsupported protocol scheme "ftp"`)), nobody},
		"client certificate":  {kit.Lost(&net.OpError{Op: "remote error", Err: errors.New("tls: certificate required")}), nobody},
		"TLS internal error":  {kit.Unsent(&net.OpError{Op: "remote error", Err: errors.New("tls: internal error")}), everybody},
		"a damaged record":    {kit.Lost(&net.OpError{Op: "remote error", Err: errors.New("tls: bad record MAC")}), repeatable},
		"a local refusal":     {refuse, nobody},
		"a wrong body length": {kit.Lost(errors.New("http: ContentLength=9 with Body length 5")), nobody},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx := t.Context()
				for kind, call := range map[string]struct {
					req   *http.Request
					cfg   retry.Config
					needs int
				}{
					"GET":          {kit.Request(ctx, "GET", url, nil), retry.Config{}, repeatable},
					"PUT":          {kit.Request(ctx, "PUT", url, strings.NewReader("x")), retry.Config{}, repeatable},
					"DELETE":       {kit.Request(ctx, "DELETE", url, nil), retry.Config{}, repeatable},
					"keyed POST":   {keyed(ctx), retry.Config{}, keyedOnly},
					"vouched POST": {post(transport.WithRepeatable(ctx, transport.RepeatAnywhere)), retry.Config{}, repeatable},
					"RepeatWrites": {post(ctx), retry.Config{RepeatWrites: true}, repeatable},
					"POST":         {post(ctx), retry.Config{}, everybody},
					"empty key":    {post(ctx, "Idempotency-Key", " "), retry.Config{}, everybody},
					"PATCH":        {kit.Request(ctx, "PATCH", url, nil), retry.Config{}, everybody},
				} {
					server := kit.Play(c.first, ok)
					kit.Do(retry.New(call.cfg).Wrap(server), call.req)
					if got, want := server.Sent() == 2, c.who >= call.needs; got != want {
						t.Errorf("%s: retried = %v, want %v", kind, got, want)
					}
				}
			})
		})
	}
}

func TestWhatTheCallerGets(t *testing.T) {
	throttled, lost, unsent := kit.Answer(429, "later"), kit.Lost(io.EOF), kit.Unsent(errRefused)
	get := func(ctx context.Context) *http.Request { return kit.Request(ctx, "GET", url, nil) }
	plain := func(ctx context.Context) *http.Request { return post(ctx) }
	for name, c := range map[string]struct {
		req        func(context.Context) *http.Request
		steps      []kit.Step
		status     int
		err        error
		attempts   int
		mayHaveRun bool
	}{
		"the last answer":                      {get, []kit.Step{throttled, busy}, 503, nil, 4, true},
		"an answer over a read's later errors": {get, []kit.Step{busy, lost}, 503, nil, 4, true},
		"an answer over a later refusal":       {plain, []kit.Step{throttled, refuse}, 429, nil, 1, false},
		"an answer over a failed dial":         {plain, []kit.Step{throttled, unsent}, 429, nil, 4, false},
		"a write's doubt over an answer":       {plain, []kit.Step{throttled, lost}, 0, io.EOF, 2, true},
		"doubt over a later refusal":           {keyed, []kit.Step{lost, refuse}, 0, io.EOF, 1, true},
		"doubt over a later failed dial":       {keyed, []kit.Step{lost, unsent}, 0, io.EOF, 4, true},
		"a later 429, with the doubt":          {keyed, []kit.Step{lost, throttled}, 429, nil, 4, true},
		"a 409, which may stand for a run":     {keyed, []kit.Step{kit.Answer(409, "in use")}, 409, nil, 4, true},
		"proof that nothing was sent":          {plain, []kit.Step{unsent}, 0, errRefused, 4, false},
		"a first refusal":                      {plain, []kit.Step{refuse}, 0, refusal, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := kit.Do(retry.New(retry.Config{}).Wrap(kit.Play(c.steps...)), c.req(t.Context()))
				want := transport.Outcome{Attempts: c.attempts, MayHaveRun: c.mayHaveRun}
				if r.Status != c.status || !errors.Is(r.Err, c.err) || r.Outcome != want || r.Status != 0 && r.Body == "" {
					t.Errorf("got %+v; want status %d, error %v, %+v", r, c.status, c.err, want)
				}
			})
		})
	}
}

func TestAWriteThatWasRedirectedMayHaveRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(kit.Answer(303, "", "Location", "/receipt"), refuse)
		_, err := (&http.Client{Transport: retry.New(retry.Config{}).Wrap(server)}).Do(post(t.Context()))
		if !errors.Is(err, refusal) || !transport.OutcomeOf(nil, err).MayHaveRun {
			t.Errorf("error %v, outcome %+v; want the refusal, in doubt", err, transport.OutcomeOf(nil, err))
		}
	})
}

func TestRepeatWritesStopsAtAnotherOrigin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(kit.Answer(307, "", "Location", "http://other.test/"), kit.Lost(io.EOF))
		_, err := (&http.Client{Transport: retry.New(retry.Config{RepeatWrites: true}).Wrap(server)}).Do(post(t.Context()))
		if !errors.Is(err, io.EOF) || server.Sent() != 2 {
			t.Errorf("error %v after %d requests, want EOF after 2", err, server.Sent())
		}
	})
}

func TestAStatedWaitIsAMinimum(t *testing.T) {
	for _, c := range []struct {
		first kit.Step
		want  time.Duration
	}{
		{kit.Answer(429, "", "Retry-After", "7"), 7 * time.Second},
		{kit.Answer(429, "", "Retry-After", "120"), 2 * time.Minute},
		{kit.Answer(500, "", "Retry-After-Ms", "1500"), 1500 * time.Millisecond},
		{kit.Answer(429, `{"error":{"details":[{"retryDelay":"36s"}]}}`), 36 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := kit.Get(t.Context(), retry.New(retry.Config{}).Wrap(kit.Play(c.first, ok)), url)
			r.Want(t, 200, "ok")
			if r.Took < c.want || r.Took > c.want+time.Second {
				t.Errorf("waited %v, want just over %v", r.Took, c.want)
			}
		})
	}
}

func TestJitterLeavesTheRetryTimeToBeAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 50 {
			ctx, cancel := context.WithTimeout(t.Context(), 10500*time.Millisecond)
			server := kit.Play(kit.Answer(429, "", "Retry-After", "10"), kit.After(200*time.Millisecond, ok))
			kit.Do(retry.New(retry.Config{}).Wrap(server), post(ctx)).Want(t, 200, "ok")
			cancel()
		}
	})
}

func TestGivingUp(t *testing.T) {
	wait := func(seconds string) kit.Step { return kit.Answer(503, "busy", "Retry-After", seconds) }
	deadline := func(ctx context.Context) context.Context {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		context.AfterFunc(ctx, cancel)
		return ctx
	}
	allowance := func(d time.Duration) func(context.Context) context.Context {
		return func(ctx context.Context) context.Context { return transport.WithMaxWait(ctx, d) }
	}
	for name, c := range map[string]struct {
		cfg    retry.Config
		with   func(context.Context) context.Context
		step   kit.Step
		sent   int
		reason string
	}{
		"attempts":            {retry.Config{MaxAttempts: 2}, nil, busy, 2, "attempts"},
		"attempts for a call": {retry.Config{}, func(ctx context.Context) context.Context { return retry.WithMaxAttempts(ctx, 6) }, busy, 6, "attempts"},
		"deadline":            {retry.Config{}, deadline, wait("3"), 2, "wait"},
		"MaxWait":             {retry.Config{}, nil, wait("121"), 1, "wait"},
		"NoWait":              {retry.Config{MaxWait: transport.NoWait}, nil, wait("1"), 1, "wait"},
		"an absurd wait":      {retry.Config{}, nil, wait("99999999999999999999"), 1, "wait"},
		"a summed allowance":  {retry.Config{}, allowance(25 * time.Second), wait("10"), 3, "wait"},
		"a long allowance":    {retry.Config{}, allowance(time.Hour), wait("600"), 4, "attempts"},
		"budget":              {retry.Config{Budget: retry.Budget{Floor: 2}}, nil, busy, 3, "budget"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				events, server := new(kit.Events), kit.Play(c.step)
				ctx := transport.WithObservers(t.Context(), events)
				if c.with != nil {
					ctx = c.with(ctx)
				}
				kit.Get(ctx, retry.New(c.cfg).Wrap(server), url).Want(t, 503, "busy")
				reasons, arrivals := events.Reasons(transport.EventGiveUp), server.Arrivals()
				if len(arrivals) != c.sent || !slices.Equal(reasons, []string{c.reason}) || len(events.Of(transport.EventRetry)) != c.sent-1 {
					t.Errorf("%d requests, gave up for %q; want %d and %q", len(arrivals), reasons, c.sent, c.reason)
				}
				if late := time.Since(arrivals[len(arrivals)-1].At); late > 0 {
					t.Errorf("the last answer was held for %v", late)
				}
			})
		})
	}
}

func TestCancellingEndsABackoffAndKeepsTheDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		r := kit.Do(retry.New(retry.Config{}).Wrap(kit.Play(kit.Answer(500, "", "Retry-After", "60"))), keyed(ctx))
		if !errors.Is(r.Err, context.Canceled) || r.Took != time.Second || !r.MayHaveRun {
			t.Errorf("got %+v, want a cancellation after 1s, in doubt", r)
		}
	})
}

func TestTheBudgetHoldsRetriesToAShareOfCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls, seconds = 10_000, 50
		server := kit.Play(busy)
		rt := retry.New(retry.Config{}).Wrap(server)
		var wg sync.WaitGroup
		for range calls {
			wg.Go(func() { kit.Get(t.Context(), rt, url) })
			time.Sleep(seconds * time.Second / calls)
		}
		wg.Wait()
		if retries, most := server.Sent()-calls, calls/5+100+seconds+2; retries > most || retries < calls/5 {
			t.Errorf("%d retries, want from %d to %d", retries, calls/5, most)
		}
		for name, req := range map[string]*http.Request{
			"host":  kit.Request(t.Context(), "GET", "http://other.test/", nil),
			"scope": kit.Request(transport.WithScope(t.Context(), "model"), "GET", url, nil),
		} {
			if r := kit.Do(rt, req); r.Attempts != 4 {
				t.Errorf("another %s made %d attempts, want 4", name, r.Attempts)
			}
		}
	})
}

func TestWhatWasEarnedLongAgoFades(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(ok)
		rt := retry.New(retry.Config{MaxAttempts: 1000, Backoff: retry.Fixed, MinBackoff: 1, Budget: retry.Budget{Floor: 5}}).Wrap(server)
		for range 1600 {
			kit.Get(t.Context(), rt, url)
		}
		time.Sleep(5 * time.Minute)
		server.Then(busy)
		if r := kit.Get(t.Context(), rt, url); r.Attempts != 6 {
			t.Errorf("%d attempts, want the first and the floor's 5", r.Attempts)
		}
	})
}

func TestARefusedRetryCostsNoBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := kit.Play(busy, refuse, busy, ok)
		rt := retry.New(retry.Config{Budget: retry.Budget{Floor: 1}}).Wrap(server)
		kit.Get(t.Context(), rt, url).Want(t, 503, "busy")
		kit.Get(t.Context(), rt, url).Want(t, 200, "ok")
	})
}

func TestEvictionRefillsNoBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(retry.Config{MaxKeys: 1, MaxBackoff: 1, Budget: retry.Budget{Floor: 3}}).Wrap(kit.Play(busy))
		var attempts []int
		for _, host := range []string{"a", "b", "c", "a"} {
			attempts = append(attempts, kit.Get(t.Context(), rt, "http://"+host+".test/").Attempts)
		}
		if want := []int{4, 4, 1, 1}; !slices.Equal(attempts, want) {
			t.Errorf("attempts = %v, want %v: b and c share a budget, and a keeps its own", attempts, want)
		}
	})
}

func TestSleepersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		events := new(kit.Events)
		rt := retry.New(retry.Config{MaxQueue: 3, MaxAttempts: 2}).Wrap(kit.Play(kit.Answer(429, "", "Retry-After", "5")))
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { kit.Get(transport.WithObservers(t.Context(), events), rt, url) })
			synctest.Wait()
		}
		if got := events.Reasons(transport.EventGiveUp); !slices.Equal(got, slices.Repeat([]string{"queue_full"}, 7)) {
			t.Errorf("gave up for %q, want queue_full 7 times", got)
		}
		wg.Wait()
	})
}

func TestRetryablehttpValuesPlugIn(t *testing.T) {
	peer := retryablehttp.NewClient()
	cfg := retry.Config{CheckRetry: peer.CheckRetry, Backoff: peer.Backoff, MinBackoff: peer.RetryWaitMin, MaxBackoff: peer.RetryWaitMax}
	certificate := &tls.CertificateVerificationError{Err: errors.New("expired")}
	for name, c := range map[string]struct {
		policy retryablehttp.CheckRetry
		step   kit.Step
		sent   int
		took   time.Duration
		err    error
	}{
		"its backoff":           {peer.CheckRetry, kit.Answer(429, "later"), 4, 7 * time.Second, nil},
		"its verdict on a 408":  {peer.CheckRetry, kit.Answer(408, "slow"), 1, 0, nil},
		"its certificate rule":  {peer.CheckRetry, kit.Unsent(certificate), 1, 0, certificate},
		"an error passed on":    {retryablehttp.ErrorPropagatedRetryPolicy, kit.Unsent(certificate), 1, 0, certificate},
		"a status, not its own": {retryablehttp.ErrorPropagatedRetryPolicy, kit.Answer(529, "busy"), 4, 7 * time.Second, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg.CheckRetry = c.policy
				server := kit.Play(c.step)
				r := kit.Do(retry.New(cfg).Wrap(server), post(t.Context()))
				if server.Sent() != c.sent || r.Took != c.took || !errors.Is(r.Err, c.err) || r.Err != nil && r.Err.Error() != c.err.Error() {
					t.Errorf("%d requests, %+v; want %d in %v, error %v", server.Sent(), r, c.sent, c.took, c.err)
				}
			})
		})
	}
}

func TestACustomVerdictHasLimits(t *testing.T) {
	always := func(context.Context, *http.Response, error) (bool, error) { return true, nil }
	synctest.Test(t, func(t *testing.T) {
		for name, c := range map[string]struct {
			req  *http.Request
			step kit.Step
			sent int
		}{
			"it can retry a read's 200": {kit.Request(t.Context(), "GET", url, nil), ok, 4},
			"not a write's 200":         {post(t.Context()), ok, 1},
			"nor a write's lost reply":  {post(t.Context()), kit.Lost(io.EOF), 1},
			"nor a refusal":             {kit.Request(t.Context(), "GET", url, nil), refuse, 1},
		} {
			server := kit.Play(c.step)
			if kit.Do(retry.New(retry.Config{CheckRetry: always}).Wrap(server), c.req); server.Sent() != c.sent {
				t.Errorf("%s: %d requests, want %d", name, server.Sent(), c.sent)
			}
		}
	})
}

func TestACustomVerdictsErrorEndsTheCall(t *testing.T) {
	errMine := errors.New("mine")
	rt := retry.New(retry.Config{CheckRetry: func(context.Context, *http.Response, error) (bool, error) { return false, errMine }})
	if r := kit.Do(rt.Wrap(kit.Play(kit.Answer(402, ""))), post(t.Context())); !errors.Is(r.Err, errMine) || r.MayHaveRun {
		t.Errorf("got %+v, want the verdict's error and no doubt", r)
	}
}

func TestDisabledSendsOnce(t *testing.T) {
	if r := kit.Get(t.Context(), retry.New(retry.Config{Disabled: true}).Wrap(kit.Play(busy)), url); r.Attempts != 1 {
		t.Errorf("%d attempts, want 1", r.Attempts)
	}
}

func TestValidateNamesEveryBadField(t *testing.T) {
	err := errors.Join(
		retry.Config{MaxAttempts: -1, MinBackoff: time.Minute, MaxBackoff: time.Second, MaxWait: -5, MaxBody: -2, Budget: retry.Budget{Ratio: -0.5}}.Validate(),
		retry.HedgeConfig{Delay: -time.Second, Percentile: 95}.Validate(),
	)
	for _, want := range []string{
		"retry.Config.MaxAttempts is -1", "MinBackoff is 1m0s", "MaxWait is -5ns", "MaxBody is -2", "Budget.Ratio is -0.5",
		"retry.HedgeConfig.Delay is -1s", "Percentile is 95",
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is missing from: %v", want, err)
		}
	}
}
