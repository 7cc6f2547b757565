// Package otelsteady reports a stack to OpenTelemetry: its events as metrics and as events on the
// caller's span, and its live state as gauges. It uses the OpenTelemetry API alone, and starts no span.
//
// Labels are bounded whatever callers and servers send. A tenant, a key or a path is never a label.
package otelsteady

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/steady/steady/internal/callctx"
	"github.com/steady/steady/internal/check"
	"github.com/steady/steady/observe"
	"github.com/steady/steady/transport"
)

const (
	instrumentation = "github.com/steady/steady/observe/otelsteady"
	defaultMaxKeys  = 100
)

// Config sets up an [Observer].
type Config struct {
	// MeterProvider receives the metrics. Nil means [otel.GetMeterProvider].
	MeterProvider metric.MeterProvider
	// Name is the label steady.stack, which tells one program's stacks apart. Empty means no label.
	Name string
	// MaxKeys is how many hosts get a label of their own, and likewise how many scopes and how many
	// fallback targets. Later ones are labelled "_OTHER". Zero means 100.
	MaxKeys int
}

// Validate names every bad field.
func (c Config) Validate() error {
	return check.Config("otelsteady.Config", check.NotNegative("MaxKeys", c.MaxKeys))
}

// Observer is a [transport.Observer] that records metrics and span events.
type Observer struct {
	meter metric.Meter
	instruments
	labels *labeller

	storesDown sync.Map // the layers whose store is down, so that a repeated event counts once
}

// New returns an observer. It panics if cfg is not valid. An error of the provider's goes to
// [otel.Handle], as is the custom of instrumentation.
func New(cfg Config) *Observer {
	check.Must(cfg.Validate())
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	meter := cfg.MeterProvider.Meter(instrumentation)
	return &Observer{meter: meter, instruments: newInstruments(meter), labels: newLabeller(cfg.Name, cmp.Or(cfg.MaxKeys, defaultMaxKeys))}
}

// Observe implements [transport.Observer].
func (o *Observer) Observe(ctx context.Context, e transport.Event) {
	addSpanEvent(ctx, &e)
	s := series{host: e.Host, scope: e.Scope}
	switch e.Kind {
	case transport.EventCall:
		o.recordCall(ctx, s, &e)
	case transport.EventRetry:
		s.errorType = errorType(&e)
		o.count(ctx, o.retries, s)
	case transport.EventGiveUp:
		s.reason = e.Reason
		o.count(ctx, o.giveUps, s)
	case transport.EventHedge:
		s.reason = e.Reason
		o.count(ctx, o.hedges, s)
	case transport.EventQueued:
		s.layer = e.Layer
		o.queueWait.Record(ctx, e.Duration.Seconds(), o.labels.of(s).record...)
	case transport.EventRefusal:
		s.layer = e.Layer
		o.count(ctx, o.refusals, s)
	case transport.EventBreaker:
		s.breaker = e.Reason
		o.count(ctx, o.transitions, s)
	case transport.EventPause:
		o.count(ctx, o.pauses, s)
	case transport.EventFallback:
		s.target, s.reason = e.Key, e.Reason
		o.count(ctx, o.fallbacks, s)
	case transport.EventReplay:
		o.count(ctx, o.replays, s)
	case transport.EventStoreDown, transport.EventStoreUp:
		o.recordStore(ctx, e.Layer, e.Kind == transport.EventStoreDown)
	}
}

func (o *Observer) count(ctx context.Context, counter metric.Int64Counter, s series) {
	counter.Add(ctx, 1, o.labels.of(s).add...)
}

func (o *Observer) recordCall(ctx context.Context, s series, e *transport.Event) {
	timed := s
	timed.method, timed.status, timed.errorType = methodLabel(e.Method), statusLabel(e.Status), errorType(e)
	timed.defaultPort = defaultPortOf(ctx)
	o.duration.Record(ctx, e.Duration.Seconds(), o.labels.of(timed).record...)

	switch {
	case e.Err == nil && e.Status < http.StatusBadRequest:
		s.outcome = "success"
	case observe.Classify(e.Err) == "refused":
		s.outcome = "refusal"
	default:
		s.outcome = "failure"
	}
	o.count(ctx, o.calls, s)
}

// defaultPortOf is the port of the call's scheme, or zero. The conventions require server.port on the duration
// metric even if the URL states none.
func defaultPortOf(ctx context.Context) int {
	u, _ := ctx.Value(callctx.URLKey{}).(*url.URL)
	if u == nil {
		return 0
	}
	return defaultPorts[u.Scheme]
}

var defaultPorts = map[string]int{"http": 80, "https": 443}

func (o *Observer) recordStore(ctx context.Context, layer string, down bool) {
	labels := o.labels.of(series{layer: layer})
	if down {
		if _, known := o.storesDown.LoadOrStore(labels, true); !known {
			o.storeDown.Add(ctx, 1, labels.add...)
		}
	} else if _, known := o.storesDown.LoadAndDelete(labels); known {
		o.storeDown.Add(ctx, -1, labels.add...)
	}
}
