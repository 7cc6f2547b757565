package otelsteady

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/steady/steady/transport"
)

var breakerStates = [...]string{"closed", "half-open", "open"}

// Watch reports the live state of a stack as gauges, summed for each layer and host, until the
// registration is ended. It takes a snapshot whenever metrics are collected. Name all that share this
// observer in one call, since a second call's gauges would have the same labels.
func (o *Observer) Watch(stacks ...transport.Snapshotter) (metric.Registration, error) {
	var (
		all  []metric.Observable
		errs []error
	)
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, err := o.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, g), append(errs, err)
		return g
	}
	g := gauges{
		keys:        gauge("steady.keys", "{key}", "Buckets, breakers or scopes that a layer holds."),
		breakers:    gauge("steady.breakers", "{breaker}", "Breakers in each state."),
		queued:      gauge("steady.queue.length", "{call}", "Calls waiting."),
		utilization: gauge("steady.queue.utilization", "1", "The length of the fullest queue over its limit."),
		inFlight:    gauge("steady.in_flight", "{call}", "Calls that a layer has let through and that have not ended."),
		rate:        gauge("steady.limit.rate", "{unit}/s", "The sum of the rates in force, configured or learned."),
		maxInFlight: gauge("steady.limit.in_flight", "{call}", "The sum of the caps on calls in flight that have been learned."),
		pause:       gauge("steady.pause.remaining", "s", "What is left of the longest pause, or of an open breaker's rest."),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return o.meter.RegisterCallback(func(_ context.Context, to metric.Observer) error {
		for labels, t := range o.sum(stacks) {
			g.report(to, labels, t, o.labels)
		}
		return nil
	}, all...)
}

type gauges struct {
	keys, breakers, queued, utilization, inFlight, rate, maxInFlight, pause metric.Float64ObservableGauge
}

// total is the states of one layer and host, taken together.
type total struct {
	series                 series
	keys, queued, inFlight int
	maxInFlight            int
	breakers               map[string]int
	utilization, rate      float64
	pause                  time.Duration
}

// sum groups by the labels and not by the host, so that the hosts that share "_OTHER" are added up.
func (o *Observer) sum(stacks []transport.Snapshotter) map[*labels]*total {
	totals := map[*labels]*total{}
	for _, stack := range stacks {
		for _, state := range stack.Snapshot() {
			s := series{host: state.Host, layer: state.Layer}
			labels := o.labels.of(s)
			if totals[labels] == nil {
				totals[labels] = &total{series: s, breakers: map[string]int{}}
			}
			totals[labels].add(state)
		}
	}
	return totals
}

func (t *total) add(s transport.State) {
	t.keys++
	t.queued += s.Queued
	t.inFlight += s.InFlight
	t.rate += s.Rate
	t.maxInFlight += s.MaxInFlight
	t.pause = max(t.pause, s.RetryAfter)
	if s.MaxQueue > 0 {
		t.utilization = max(t.utilization, float64(s.Queued)/float64(s.MaxQueue))
	}
	if s.Breaker != "" {
		t.breakers[s.Breaker]++
	}
}

func (g *gauges) report(to metric.Observer, labels *labels, t *total, labeller *labeller) {
	to.ObserveFloat64(g.keys, float64(t.keys), labels.observe...)
	to.ObserveFloat64(g.pause, t.pause.Seconds(), labels.observe...)
	to.ObserveFloat64(g.inFlight, float64(t.inFlight), labels.observe...)
	if len(t.breakers) > 0 {
		for _, state := range breakerStates {
			t.series.breaker = state
			to.ObserveFloat64(g.breakers, float64(t.breakers[state]), labeller.of(t.series).observe...)
		}
		return
	}
	to.ObserveFloat64(g.queued, float64(t.queued), labels.observe...)
	to.ObserveFloat64(g.utilization, t.utilization, labels.observe...)
	if t.rate > 0 { // zero means no limit, which a graph would show as the tightest
		to.ObserveFloat64(g.rate, t.rate, labels.observe...)
	}
	if t.maxInFlight > 0 {
		to.ObserveFloat64(g.maxInFlight, float64(t.maxInFlight), labels.observe...)
	}
}
