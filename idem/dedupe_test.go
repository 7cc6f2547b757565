package idem_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/steady/steady/fallback"
	"github.com/steady/steady/idem"
	"github.com/steady/steady/transport"
)

// inBubble runs a subtest in virtual time, which also fails it if a goroutine is left over.
func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestDuplicatesShareOneCallUntilTheTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{latency: time.Minute} // many leases long
		a, b := twoReplicas(idem.DedupeConfig{}, up)
		first := begin(a, order(t.Context(), "1"))
		synctest.Wait()
		var others []func() result
		for range 500 {
			others = append(others, begin(a, order(t.Context(), "1")), begin(b, order(t.Context(), "1")))
		}
		if r := first().want(t, "answer 1"); idem.Replayed(r.resp) || r.outcome.Attempts != 1 {
			t.Errorf("the first call has %v and %+v", r.resp.Header, r.outcome)
		}
		for _, other := range others {
			r := other().want(t, "answer 1")
			if !idem.Replayed(r.resp) || r.outcome != (transport.Outcome{MayHaveRun: true}) || r.took > up.latency+250*time.Millisecond {
				t.Fatalf("a duplicate has %v and %+v, after %v", r.resp.Header, r.outcome, r.took)
			}
			r.resp.Header.Del("Idempotent-Replayed") // would fail the next, were the header shared
		}
		if here, there := a.loads.Load(), b.loads.Load(); here != 1 || there > 270 {
			t.Errorf("the holder's process made %d loads and the other %d, want 1 and about four a second", here, there)
		}

		time.Sleep(time.Hour - time.Second)
		ctx, events := watch(t.Context())
		do(b, order(ctx, "1")).want(t, "answer 1")
		time.Sleep(time.Second)
		do(b, order(ctx, "1")).want(t, "answer 2")
		if events() != "replay" {
			t.Errorf("events = %q", events())
		}
	})
}

func TestWhichCallsAreDuplicates(t *testing.T) {
	ctx := t.Context()
	op := idem.WithOperation(ctx, "1")
	const key = "Idempotency-Key"
	huge := strings.Repeat("{\x00\r\n*}", 1<<16)
	for name, c := range map[string]struct {
		content bool
		a, b    *http.Request
		sent    int64
	}{
		"one id":            {false, order(ctx, "1"), order(ctx, "1"), 1},
		"odd id":            {false, order(ctx, huge), order(ctx, huge), 1},
		"SDK's random keys": {false, order(ctx, "1", key, "x"), order(ctx, "1", key, "y"), 1},
		"own key":           {false, order(ctx, "", key, "x"), order(ctx, "", key, "x"), 1},
		"content":           {true, order(ctx, "", key, "x"), order(ctx, "", key, "y"), 1},
		"JSON spelling":     {false, order(ctx, "1"), request(op, "POST", ordersURL, `{ "amount": 100 }`), 1},
		"two ids":           {true, order(ctx, "1"), order(ctx, "2"), 2},
		"id and own key":    {false, order(ctx, "1"), order(ctx, "", key, "1"), 2},
		"no key":            {false, order(ctx, ""), order(ctx, ""), 2},
		"reads":             {true, request(op, "GET", ordersURL, ""), request(op, "GET", ordersURL, ""), 2},
		"paths":             {false, order(ctx, "1"), request(op, "POST", ordersURL+"/2", ""), 2},
		"tenants":           {false, order(ctx, "", key, "x"), order(transport.WithTenant(ctx, "t"), "", key, "x"), 2},
		"credentials":       {false, order(ctx, "1", "Authorization", "a"), order(ctx, "1", "Authorization", "b"), 2},
		"cookies":           {false, order(ctx, "1", "Cookie", "s=a"), order(ctx, "1", "Cookie", "s=b"), 2},
	} {
		t.Run(name, func(t *testing.T) {
			up := new(upstream)
			a, b := twoReplicas(idem.DedupeConfig{FromContent: c.content}, up)
			if err := errors.Join(do(a, c.a).err, do(b, c.b).err); err != nil {
				t.Fatal(err)
			}
			up.wantSent(t, c.sent)
		})
	}
}

func TestAnotherPayloadIsAnErrorAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{latency: time.Second}
		a, b := twoReplicas(idem.DedupeConfig{RepeatWrites: true}, up)
		op := idem.WithOperation(t.Context(), "1")
		begin(a, order(op, "1"))
		for range 2 { // while it runs, and after
			synctest.Wait()
			for _, rt := range []replica{a, b} {
				took := do(rt, request(op, "POST", ordersURL, `{"amount":999}`)).wantErr(t, idem.ErrKeyReused, true).took
				took += do(rt, request(op, "POST", ordersURL+"?n=2", `{"amount":100}`)).wantErr(t, idem.ErrKeyReused, true).took
				if took != 0 {
					t.Errorf("the errors took %v", took)
				}
			}
			time.Sleep(time.Minute)
		}
		up.wantSent(t, 1)
	})
}

func TestWhatAFirstCallLeaves(t *testing.T) {
	type reply = func() (*http.Response, error)
	status := func(code int, header ...string) reply {
		return func() (*http.Response, error) {
			resp := respond(code, strings.NewReader("no"))
			resp.Header = request(t.Context(), "GET", "/", "", header...).Header
			return resp, nil
		}
	}
	body := func(r func() io.Reader, length int64) reply {
		return func() (*http.Response, error) {
			resp := respond(http.StatusOK, r())
			resp.ContentLength = length
			return resp, nil
		}
	}
	graphQL := func(text string) reply {
		return func() (*http.Response, error) {
			resp := respond(http.StatusOK, strings.NewReader(text))
			resp.Request = request(t.Context(), "POST", "https://api.example.com/graphql", "")
			return resp, nil
		}
	}
	long := func() io.Reader { return strings.NewReader(strings.Repeat("x", 101)) }
	cut := func() io.Reader { return io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errLost)) }
	for name, c := range map[string]struct {
		first reply
		frees bool
	}{
		"400":                    {status(400), true},
		"429":                    {status(429), true},
		"503 with a wait":        {status(503, "Retry-After", "1"), true},
		"local refusal":          {func() (*http.Response, error) { return nil, &transport.Refusal{Err: errLost} }, true},
		"never connected":        {func() (*http.Response, error) { return transport.Outcome{Attempts: 4}.Record(nil, errLost) }, true},
		"500":                    {status(500), false},
		"bare 503":               {status(503), false},
		"101":                    {status(101), false},
		"lost reply":             {func() (*http.Response, error) { return nil, errLost }, false},
		"cut body":               {body(cut, -1), false},
		"short body":             {body(func() io.Reader { return strings.NewReader("half") }, 8), false},
		"long body":              {body(long, -1), false},
		"long, and says so":      {body(long, 101), false},
		"throttled 200":          {graphQL(`{"errors":[{"type":"RATE_LIMITED"}]}`), true},
		"200 throttled part-way": {graphQL(`{"errors":[{"path":["second"],"extensions":{"code":"THROTTLED"}}],"data":null}`), false},
		"429 after an unknown outcome": {func() (*http.Response, error) {
			return transport.Outcome{Attempts: 2, MayHaveRun: true}.Record(status(429)())
		}, false},
	} {
		inBubble(t, name, func(t *testing.T) {
			up := &upstream{latency: time.Second, first: []reply{c.first}}
			a, b := twoReplicas(idem.DedupeConfig{MaxAnswer: 100}, up)
			begin(a, order(t.Context(), "1"))
			synctest.Wait()
			for _, other := range []func() result{begin(a, order(t.Context(), "1")), begin(b, order(t.Context(), "1"))} {
				if c.frees {
					other().want(t, "answer 2")
				} else if took := other().wantErr(t, idem.ErrOutcomeUnknown, true).took; took > 2*time.Second {
					t.Errorf("the news took %v", took)
				}
			}
		})
	}
}

func TestWhoIsSentAfterAnUnknownOutcome(t *testing.T) {
	ctx := t.Context()
	const key = "Idempotency-Key"
	put := func() *http.Request { return request(idem.WithOperation(ctx, "1"), "PUT", ordersURL, "x") }
	for name, c := range map[string]struct {
		cfg  idem.DedupeConfig
		a, b *http.Request
		sent bool
	}{
		"a plain write":          {idem.DedupeConfig{}, order(ctx, "1"), order(ctx, "1"), false},
		"another random key":     {idem.DedupeConfig{}, order(ctx, "1", key, "x"), order(ctx, "1", key, "y"), false},
		"content, a random key":  {idem.DedupeConfig{FromContent: true}, order(ctx, "", key, "x"), order(ctx, "", key, "y"), false},
		"the same key":           {idem.DedupeConfig{}, order(ctx, "", key, "x"), order(ctx, "", key, "x"), true},
		"a PUT":                  {idem.DedupeConfig{}, put(), put(), true},
		"the caller's word":      {idem.DedupeConfig{}, order(ctx, "1"), order(transport.WithRepeatable(ctx, transport.RepeatAnywhere), "1"), true},
		"the config's, for all ": {idem.DedupeConfig{RepeatWrites: true}, order(ctx, "1"), order(ctx, "1"), true},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := twoReplicas(c.cfg, firstGets(nil, errLost))
			do(a, c.a).wantErr(t, errLost, true)
			if r := do(b, c.b); c.sent {
				r.want(t, "answer 2")
			} else {
				r.wantErr(t, idem.ErrOutcomeUnknown, true)
			}
		})
	}
}

func TestAnUnknownOutcomeOutlivesARepeatThatDidNothing(t *testing.T) {
	up := firstGets(nil, errLost)
	up.first = append(up.first, func() (*http.Response, error) { return respond(429, strings.NewReader("later")), nil })
	a, b := twoReplicas(idem.DedupeConfig{}, up)
	do(a, order(t.Context(), "1"))
	if r := do(b, order(transport.WithRepeatable(t.Context(), transport.RepeatAtOrigin), "1")).want(t, "later"); !r.outcome.MayHaveRun {
		t.Error("the repeat's caller was told that nothing had run")
	}
	do(a, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true)
}

func TestCancelling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{latency: time.Minute}
		a, b := twoReplicas(idem.DedupeConfig{}, up)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		do(a, order(ctx, "after sending")).wantErr(t, context.DeadlineExceeded, true)
		do(b, order(t.Context(), "after sending")).wantErr(t, idem.ErrOutcomeUnknown, true)
		do(a, order(ctx, "before")).wantErr(t, context.DeadlineExceeded, false)
		do(b, order(t.Context(), "before")).want(t, "answer 2")
	})
}

func TestPanicLeavesAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{first: []func() (*http.Response, error){func() (*http.Response, error) { panic("bug") }}}
		rt := idem.NewDedupe(idem.DedupeConfig{}).Wrap(up)
		func() {
			defer func() { _ = recover() }()
			do(rt, order(t.Context(), "1"))
		}()
		do(rt, order(t.Context(), "1")).wantErr(t, idem.ErrOutcomeUnknown, true)
	})
}

func TestWaitersKeepTheirOwnLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := &upstream{latency: time.Minute}
		a, b := twoReplicas(idem.DedupeConfig{MaxWait: 20 * time.Second}, up)
		begin(a, order(t.Context(), "1"))
		synctest.Wait()
		deadline, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		var checks []func()
		for _, c := range []struct {
			ctx  context.Context
			err  error
			took time.Duration
		}{
			{deadline, context.DeadlineExceeded, 3 * time.Second}, // it polls for the rest, until it leaves
			{transport.WithMaxWait(t.Context(), 0), idem.ErrInProgress, 0},
			{transport.WithMaxWait(t.Context(), time.Second), idem.ErrInProgress, time.Second},
			{t.Context(), idem.ErrInProgress, 20 * time.Second},
		} {
			for _, rt := range []replica{a, b} {
				end := begin(rt, order(c.ctx, "1"))
				checks = append(checks, func() {
					if took := end().wantErr(t, c.err, true).took; took != c.took {
						t.Errorf("%v came after %v, want %v", c.err, took, c.took)
					}
				})
			}
			synctest.Wait()
		}
		patient := begin(b, order(transport.WithMaxWait(t.Context(), transport.Forever), "1"))
		for _, check := range checks {
			check()
		}
		patient().want(t, "answer 1")
	})
}

func TestQueueIsBoundedAndShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		layer := idem.NewDedupe(idem.DedupeConfig{MaxQueue: 2})
		rt := layer.Wrap(&upstream{latency: time.Second})
		for range 3 {
			begin(rt, order(t.Context(), "1"))
		}
		synctest.Wait()
		do(rt, order(t.Context(), "1")).wantErr(t, idem.ErrInProgress, true)
		busy := layer.Snapshot()[0]
		time.Sleep(time.Minute)
		if idle := layer.Snapshot()[0]; busy.InFlight != 1 || busy.Queued != 2 || idle.InFlight+idle.Queued != 0 {
			t.Errorf("snapshots = %+v, then %+v", busy, idle)
		}
	})
}

// A key protects a write at one server, and the record does not say which target had it.
func TestRepeatAfterAnUnknownOutcomeGoesToNoOtherTarget(t *testing.T) {
	up := firstGets(respond(http.StatusTooManyRequests, strings.NewReader("")), nil)
	up.first = append(up.first, func() (*http.Response, error) { return nil, errLost })
	targets := fallback.New(fallback.Config{BaseURL: "https://api.example.com", Targets: []fallback.Target{{}, {BaseURL: "https://spare.example.com"}}})
	rt := idem.NewDedupe(idem.DedupeConfig{}).Wrap(targets.Wrap(up))
	do(rt, order(t.Context(), "", "Idempotency-Key", "k"))
	do(rt, order(t.Context(), "", "Idempotency-Key", "k")).wantErr(t, idem.ErrOutcomeUnknown, true)
	do(rt, order(transport.WithRepeatable(t.Context(), transport.RepeatAnywhere), "", "Idempotency-Key", "k")).want(t, "answer 3")
}

func TestLastResortIsNotKept(t *testing.T) {
	resort := fallback.New(fallback.Config{LastResort: func(*http.Request) (*http.Response, error) {
		return fallback.Respond(http.StatusOK, "text/plain", []byte("sorry")), nil
	}})
	for _, status := range []int{429, 500} {
		rt := idem.NewDedupe(idem.DedupeConfig{}).Wrap(resort.Wrap(firstGets(respond(status, strings.NewReader("")), nil)))
		ctx := transport.WithRepeatable(t.Context(), transport.RepeatAnywhere)
		do(rt, order(ctx, "1")).want(t, "sorry")
		do(rt, order(ctx, "1")).want(t, "answer 2")
	}
}

// An access key's id is no secret, so it must not be enough to get another call's answer.
func TestSignaturesOfOneSignerDoNotShareAnAnswer(t *testing.T) {
	rt := idem.NewDedupe(idem.DedupeConfig{}).Wrap(new(upstream))
	const signed = "AWS4-HMAC-SHA256 Credential=alice/20261226, Signature="
	do(rt, order(t.Context(), "1", "Authorization", signed+"true")).want(t, "answer 1")
	do(rt, order(t.Context(), "1", "Authorization", signed+"other")).want(t, "answer 2")
}
