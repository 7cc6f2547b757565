package observe_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

type recorder struct{ events []transport.Event }

func (r *recorder) Observe(_ context.Context, e transport.Event) { r.events = append(r.events, e) }

func (r *recorder) wants(t *testing.T, name string, want ...transport.EventKind) {
	t.Helper()
	var got []transport.EventKind
	for _, e := range r.events {
		got = append(got, e.Kind)
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s saw %v, want %v", name, got, want)
	}
}

func answering(status int, err error) http.RoundTripper {
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		if err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: status, Body: http.NoBody, Request: req}, nil
	})
}

func emitting(kind transport.EventKind, next http.RoundTripper) http.RoundTripper {
	return transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
		transport.Emit(req, transport.Event{Kind: kind})
		return next.RoundTrip(req)
	})
}

func send(ctx context.Context, rt http.RoundTripper) *http.Response {
	resp, _ := rt.RoundTrip(httptest.NewRequestWithContext(ctx, http.MethodGet, "https://user:hunter2@api.test/hunter2?key=hunter2", nil))
	return resp
}

const (
	call  = transport.EventCall
	retry = transport.EventRetry
	hedge = transport.EventHedge
)

var healthy = answering(http.StatusOK, nil)

func TestCallEventTellsTheWholeCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen recorder
		thrice := transport.RoundTripperFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(3 * time.Second)
			return transport.Outcome{Attempts: 3, MayHaveRun: true}.Record(healthy.RoundTrip(req))
		})
		resp := send(transport.WithTenant(t.Context(), "acme"), observe.New(&seen).Wrap(thrice))
		want := []transport.Event{{
			Kind: call, Layer: "observe", Method: "GET", Host: "api.test", Tenant: "acme", Attempt: 3, Status: 200, Duration: 3 * time.Second,
		}}
		if !reflect.DeepEqual(seen.events, want) {
			t.Errorf("got %+v\nwant %+v", seen.events, want)
		}
		if got := transport.OutcomeOf(resp, nil).Attempts; got != 3 {
			t.Errorf("the caller sees %d attempts, want 3", got)
		}
	})
}

func TestNestedStacksDeliverEachEventOnce(t *testing.T) {
	var perCall, outer, both, inner recorder
	stack := observe.New(&outer, &both, &both).Wrap(emitting(hedge, observe.New(&both, &inner, &perCall).Wrap(emitting(retry, healthy))))
	send(transport.WithObservers(t.Context(), &perCall), stack)
	perCall.wants(t, "the caller's observer", hedge, retry, call)
	outer.wants(t, "the outer observer", hedge, retry, call)
	both.wants(t, "the shared observer", hedge, retry, call)
	inner.wants(t, "the inner observer", retry, call)
}

func TestFunctionsCanBeObservers(t *testing.T) {
	var perCall, own recorder
	layer := observe.New(transport.ObserverFunc(own.Observe))
	send(transport.WithObservers(t.Context(), transport.ObserverFunc(perCall.Observe)), layer.Wrap(layer.Wrap(emitting(retry, healthy))))
	perCall.wants(t, "the caller's function", retry, call)
	own.wants(t, "the layer's function", retry, call)
}

func TestAContextThatOutlivesItsCallBeginsANewOne(t *testing.T) {
	var seen recorder
	stack := observe.New(&seen).Wrap(emitting(retry, healthy))
	send(send(t.Context(), stack).Request.Context(), stack)
	seen.wants(t, "the observer", retry, call, retry, call)
}

func TestALayerWithNoObserversServesTheCallers(t *testing.T) {
	var seen recorder
	send(transport.WithObservers(t.Context(), &seen), observe.New().Wrap(healthy))
	seen.wants(t, "the caller's observer", call)
}

func TestANilObserverIsRefusedAtOnce(t *testing.T) {
	defer func() {
		if err, _ := recover().(error); err == nil || err.Error() != "observe.New: observer 1 is nil" {
			t.Errorf("panicked with %v", err)
		}
	}()
	observe.New(new(recorder), nil)
}

func TestCounters(t *testing.T) {
	var counters observe.Counters
	layer := observe.New(&counters)
	var calls sync.WaitGroup
	for _, base := range []http.RoundTripper{
		healthy, answering(304, nil), answering(404, nil), answering(503, nil), answering(0, errors.New("lost")),
		answering(0, &transport.Refusal{}), emitting(retry, emitting(retry, emitting(hedge, healthy))),
	} {
		calls.Go(func() { send(t.Context(), layer.Wrap(base)) })
	}
	calls.Wait()
	for _, e := range []transport.Event{
		{Kind: transport.EventQueued, Duration: time.Second},
		{Kind: transport.EventQueued, Duration: 2 * time.Second},
		{Kind: transport.EventBreaker, Key: "a", Reason: "open"},
		{Kind: transport.EventBreaker, Key: "b", Reason: "open"},
		{Kind: transport.EventBreaker, Key: "a", Reason: "closed"},
		{Kind: transport.EventBreaker, Key: "b", Reason: "half-open"},
	} {
		counters.Observe(t.Context(), e)
	}
	want := observe.Counts{
		Calls: 7, Successes: 3, Failures: 3, Refusals: 1, Retries: 2, Hedges: 1, Waits: 2, TimeQueued: 3 * time.Second,
		BreakerOpens: 2, Breakers: map[string]string{"b": "half-open"},
	}
	if got := counters.Snapshot(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
}

func TestCountersListABoundedNumberOfBreakers(t *testing.T) {
	var counters observe.Counters
	for i := range 5000 {
		counters.Observe(t.Context(), transport.Event{Kind: transport.EventBreaker, Key: string(rune(i)), Reason: "open"})
	}
	counters.Observe(t.Context(), transport.Event{Kind: transport.EventBreaker, Key: "a", Reason: "half-open"})
	if got := counters.Snapshot(); len(got.Breakers) != 1024 || got.BreakerOpens != 5000 || got.Breakers["a"] != "half-open" {
		t.Errorf("%d listed, %d opens, and a is %q", len(got.Breakers), got.BreakerOpens, got.Breakers["a"])
	}
}
