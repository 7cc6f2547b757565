package otelsteady

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
)

// secondsBuckets are those of the semantic conventions for HTTP, and then some for slow models and long queues.
var secondsBuckets = []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 120, 300}

type instruments struct {
	duration, queueWait metric.Float64Histogram
	storeDown           metric.Int64UpDownCounter

	calls, retries, giveUps, hedges, refusals, transitions, pauses, fallbacks, replays metric.Int64Counter
}

func newInstruments(meter metric.Meter) instruments {
	counter := func(name, unit, description string) metric.Int64Counter {
		return reported(meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	seconds := func(name, description string) metric.Float64Histogram {
		return reported(meter.Float64Histogram(name,
			metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(secondsBuckets...)))
	}
	return instruments{
		duration:    seconds("http.client.request.duration", "Duration of HTTP client requests."),
		queueWait:   seconds("steady.queue.wait.duration", "Time spent in a queue by calls that had to wait."),
		calls:       counter("steady.calls", "{call}", "Calls that have ended, each once however many attempts it took."),
		retries:     counter("steady.retries", "{retry}", "Backoffs begun."),
		giveUps:     counter("steady.give_ups", "{call}", "Transient failures that were not retried."),
		hedges:      counter("steady.hedges", "{request}", "Second copies sent."),
		refusals:    counter("steady.refusals", "{attempt}", "Attempts that a layer declined to send."),
		transitions: counter("steady.breaker.transitions", "{transition}", "Changes of a breaker's state, by the new state."),
		pauses:      counter("steady.pauses", "{pause}", "Pauses that a server asked for."),
		fallbacks:   counter("steady.fallback.results", "{result}", "Results at each fallback target."),
		replays:     counter("steady.replays", "{call}", "Calls answered with another call's response."),
		storeDown: reported(meter.Int64UpDownCounter("steady.store.down",
			metric.WithUnit("{store}"), metric.WithDescription("1 while a layer's shared store is failing."))),
	}
}

// reported hands any error to otel.Handle and returns the instrument, which is usable even after an error.
func reported[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}
