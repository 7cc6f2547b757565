// Package telemetry_test runs observe/otelsteady against the OpenTelemetry SDK.
package telemetry_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/steady/steady"
	kit "github.com/steady/steady/internal/testing/testkit"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/observe/otelsteady"
	"github.com/steady/steady/retry"
	"github.com/steady/steady/transport"
)

type metered struct {
	*otelsteady.Observer
	reader *metric.ManualReader
}

func newMetered(cfg otelsteady.Config) metered {
	reader := metric.NewManualReader()
	cfg.MeterProvider = metric.NewMeterProvider(metric.WithReader(reader))
	return metered{otelsteady.New(cfg), reader}
}

func text(set attribute.Set) string { return set.Encoded(attribute.DefaultEncoder()) }

// collect gives each series as "name{labels}", with its value or, for a histogram, its sum.
func (m metered) collect(t *testing.T) map[string]float64 {
	t.Helper()
	var all metricdata.ResourceMetrics
	if err := m.reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	values := map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, metric := range scope.Metrics {
			set := func(labels attribute.Set, value float64) { values[metric.Name+"{"+text(labels)+"}"] = value }
			switch data := metric.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					set(p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					set(p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					set(p.Attributes, p.Sum)
				}
			}
		}
	}
	return values
}

func (m metered) wants(t *testing.T, want map[string]float64) map[string]float64 {
	t.Helper()
	got := m.collect(t)
	for series, value := range want {
		if found, ok := got[series]; !ok || found != value {
			t.Errorf("%s is %v, want %v, among\n%v", series, found, value, got)
		}
	}
	return got
}

func TestEventsBecomeMetrics(t *testing.T) {
	m := newMetered(otelsteady.Config{})
	for _, e := range []transport.Event{
		{Kind: transport.EventCall, Method: "GET", Host: "API.test:8443", Status: 200, Duration: 2 * time.Second, Tenant: "acme"},
		{Kind: transport.EventCall, Method: "BREW", Host: "[::1]", Status: 404, Duration: time.Second},
		{Kind: transport.EventCall, Method: "GET", Err: &transport.Refusal{}},
		{Kind: transport.EventRetry, Scope: "large", Err: errors.New("Bearer hunter2")},
		{Kind: transport.EventQueued, Layer: "limiter", Key: "acme", Duration: 3 * time.Second},
		{Kind: transport.EventStoreDown, Layer: "dedupe"},
		{Kind: transport.EventStoreDown, Layer: "dedupe"},
		{Kind: transport.EventStoreDown, Layer: "limiter"},
		{Kind: transport.EventStoreUp, Layer: "limiter"},
		{Kind: transport.EventStoreUp, Layer: "limiter"},
	} {
		m.Observe(t.Context(), e)
	}
	const duration = "http.client.request.duration"
	want := map[string]float64{
		duration + "{http.request.method=GET,http.response.status_code=200,server.address=api.test,server.port=8443}": 2,
		duration + "{error.type=404,http.request.method=_OTHER,http.response.status_code=404,server.address=::1}":     1,
		duration + "{error.type=refused,http.request.method=GET}":                                                     0,

		"steady.calls{server.address=api.test,server.port=8443,steady.outcome=success}": 1,
		"steady.calls{server.address=::1,steady.outcome=failure}":                       1,
		"steady.calls{steady.outcome=refusal}":                                          1,
		"steady.retries{error.type=other,steady.scope=large}":                           1,
		"steady.queue.wait.duration{steady.layer=limiter}":                              3,
		"steady.store.down{steady.layer=dedupe}":                                        1,
		"steady.store.down{steady.layer=limiter}":                                       0,
	}
	if got := m.wants(t, want); len(got) != len(want) {
		t.Errorf("there are other series among %v", got)
	}
}

func TestTheDurationAlwaysHasAPort(t *testing.T) {
	m := newMetered(otelsteady.Config{})
	chain := observe.New(m.Observer).Wrap(transport.RoundTripperFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}))
	want := map[string]float64{}
	for url, port := range map[string]string{"https://api.test/": "443", "http://api.test/": "80", "https://api.test:8443/": "8443"} {
		synctest.Test(t, func(t *testing.T) { kit.Get(t.Context(), chain, url) })
		want["http.client.request.duration{http.request.method=GET,http.response.status_code=200,server.address=api.test,server.port="+port+"}"] = 0
	}
	m.wants(t, want)
}

func TestLabelsAreBoundedAndNothingGoesUncounted(t *testing.T) {
	m := newMetered(otelsteady.Config{MaxKeys: 3})
	var senders sync.WaitGroup
	for sender := range 4 {
		senders.Go(func() {
			for i := range 500 {
				name := fmt.Sprint(sender, "\xff", i, strings.Repeat("x", 1000))
				for _, host := range []string{name, "api.test"} {
					for _, kind := range []transport.EventKind{transport.EventCall, transport.EventFallback} {
						m.Observe(t.Context(), transport.Event{Kind: kind, Host: host, Scope: name, Key: name, Tenant: name, Method: name, Status: 600 + i})
					}
				}
			}
		})
	}
	senders.Wait()
	got, calls := m.collect(t), 0.0
	for series, value := range got {
		if !utf8.ValidString(series) || len(series) > 1000 {
			t.Errorf("a series of %d bytes: %.80q", len(series), series)
		}
		if strings.HasPrefix(series, "steady.calls") {
			calls += value
		}
	}
	if len(got) > 100 || calls != 4000 {
		t.Errorf("%d series count %v calls, want a few that count 4000", len(got), calls)
	}
}

type states []transport.State

func (s states) Snapshot() []transport.State { return s }

func TestGaugesSumTheSnapshot(t *testing.T) {
	m := newMetered(otelsteady.Config{MaxKeys: 1, Name: "pay"})
	tenants := make(states, 100_000)
	for i := range tenants {
		tenants[i] = transport.State{Layer: "limiter", Key: fmt.Sprint(i), Rate: 2, Queued: i % 10, MaxQueue: 10}
	}
	registration, err := m.Watch(tenants, states{
		{Layer: "breaker", Host: "a", Breaker: "closed", InFlight: 4},
		{Layer: "breaker", Host: "b", Breaker: "open", RetryAfter: 2 * time.Second},
		{Layer: "breaker", Host: "c", Breaker: "open", RetryAfter: time.Second},
	})
	if err != nil {
		t.Fatal(err)
	}
	m.wants(t, map[string]float64{
		"steady.keys{steady.layer=limiter,steady.stack=pay}":              100_000,
		"steady.limit.rate{steady.layer=limiter,steady.stack=pay}":        200_000,
		"steady.queue.length{steady.layer=limiter,steady.stack=pay}":      450_000,
		"steady.queue.utilization{steady.layer=limiter,steady.stack=pay}": 0.9,

		"steady.in_flight{server.address=a,steady.layer=breaker,steady.stack=pay}":                               4,
		"steady.pause.remaining{server.address=_OTHER,steady.layer=breaker,steady.stack=pay}":                    2,
		"steady.breakers{server.address=a,steady.breaker.state=open,steady.layer=breaker,steady.stack=pay}":      0,
		"steady.breakers{server.address=_OTHER,steady.breaker.state=open,steady.layer=breaker,steady.stack=pay}": 2,
	})
	if err := registration.Unregister(); err != nil {
		t.Fatal(err)
	}
	if got := m.collect(t); len(got) != 0 {
		t.Errorf("after Unregister: %v", got)
	}
}

func TestRetriesAppearOnTheCallersSpan(t *testing.T) {
	statuses := make(chan int, 3)
	statuses <- http.StatusOK
	statuses <- http.StatusBadGateway
	statuses <- http.StatusOK
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(<-statuses) }))
	defer server.Close()
	stack := steady.New(steady.Config{
		Observers: []transport.Observer{otelsteady.New(otelsteady.Config{})},
		Retry:     retry.Config{MinBackoff: time.Millisecond},
	})
	spans := tracetest.NewSpanRecorder()
	ctx, span := trace.NewTracerProvider(trace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "checkout")
	for range 2 {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+"/hunter2?key=hunter2", nil)
		resp, err := stack.RoundTrip(req)
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
	}
	span.End()

	events := spans.Ended()[0].Events()
	if len(events) != 2 {
		t.Fatalf("got %v, want nothing from the healthy call and two events from the other", events)
	}
	for i, want := range [][2]string{{"steady.retry", "error.type=502"}, {"steady.call", "http.request.resend_count=1"}} {
		got := text(attribute.NewSet(events[i].Attributes...))
		if events[i].Name != want[0] || !strings.Contains(got, want[1]) || strings.Contains(got, "hunter2") {
			t.Errorf("event %d is %s{%s}, want %v", i, events[i].Name, got, want)
		}
	}
}

func BenchmarkHealthyCall(b *testing.B) {
	m := newMetered(otelsteady.Config{})
	b.ReportAllocs()
	for b.Loop() {
		m.Observe(b.Context(), transport.Event{Kind: transport.EventCall, Method: "GET", Host: "api.test", Status: 200, Attempt: 1})
	}
}
