package otelsteady

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/steady/steady/transport"
)

// addSpanEvent adds e to the span of ctx. It skips the end of a call whose first attempt succeeded, since the
// span itself shows that.
func addSpanEvent(ctx context.Context, e *transport.Event) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() || e.Kind == transport.EventCall && e.Attempt == 1 && errorType(e) == "" {
		return
	}
	attributes := series{
		host: clean(e.Host), scope: clean(e.Scope), layer: clean(e.Layer), reason: clean(e.Reason),
		method: methodLabel(e.Method), status: statusLabel(e.Status), errorType: errorType(e),
	}.attributes()
	attributes = append(attributes, texts(attribute.String("steady.key", clean(e.Key)), attribute.String("steady.tenant", clean(e.Tenant)))...)
	if e.Attempt > 1 {
		attributes = append(attributes, attribute.Int("http.request.resend_count", e.Attempt-1))
	}
	if e.Duration != 0 {
		attributes = append(attributes, attribute.Float64("steady.duration", e.Duration.Seconds()))
	}
	if e.Queued != 0 {
		attributes = append(attributes, attribute.Int("steady.queued", e.Queued))
	}
	if e.Kind == transport.EventQuota {
		attributes = append(attributes, attribute.Float64("steady.rate", e.Rate), attribute.Float64("steady.remaining", e.Remaining))
	}
	span.AddEvent("steady."+string(e.Kind), trace.WithAttributes(attributes...))
}
