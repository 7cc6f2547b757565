package observe

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"

	"github.com/steady/steady/internal/keyed"
	"github.com/steady/steady/internal/layer"
	"github.com/steady/steady/transport"
)

// describe gives the level and message of an event's line. A message is constant, because some
// encoders do not escape it.
func describe(ctx context.Context, e *transport.Event) (slog.Level, string) {
	switch e.Kind {
	case transport.EventCall:
		if deservesWarning(e) {
			return slog.LevelWarn, "steady: call failed"
		}
		return slog.LevelDebug, "steady: call ended"
	case transport.EventSlow:
		return slog.LevelWarn, "steady: slow call"
	case transport.EventRetry:
		return slog.LevelInfo, "steady: retrying"
	case transport.EventGiveUp:
		return slog.LevelInfo, "steady: not retrying"
	case transport.EventHedge:
		return slog.LevelDebug, "steady: hedging"
	case transport.EventQueued:
		return slog.LevelDebug, "steady: waited in a queue"
	case transport.EventRefusal:
		if layer.KindOf(ctx) == transport.AttemptHedge {
			return slog.LevelDebug, "steady: hedge refused"
		}
		return slog.LevelWarn, "steady: call refused"
	case transport.EventBreaker:
		if e.Reason == "open" {
			return slog.LevelWarn, "steady: breaker opened"
		}
		return slog.LevelInfo, "steady: breaker changed state"
	case transport.EventQuota:
		return slog.LevelDebug, "steady: quota changed"
	case transport.EventPause:
		return slog.LevelInfo, "steady: server asked for a pause"
	case transport.EventFallback:
		return describeFallback(e)
	case transport.EventMember:
		if e.Reason == "restored" {
			return slog.LevelInfo, "steady: member restored"
		}
		return slog.LevelWarn, "steady: member set aside"
	case transport.EventReplay:
		return slog.LevelDebug, "steady: answer replayed"
	case transport.EventStoreDown:
		return slog.LevelError, "steady: store is down"
	case transport.EventStoreUp:
		return slog.LevelInfo, "steady: store is up"
	case transport.EventStoreEvicts:
		return slog.LevelWarn, "steady: store evicts records"
	}
	return slog.LevelDebug, "steady: event"
}

func describeFallback(e *transport.Event) (slog.Level, string) {
	switch {
	case e.Key == layer.LastResort && e.Reason == "answered":
		return slog.LevelWarn, "steady: last resort answered"
	case e.Reason == "answered", e.Reason == "rejected", e.Reason == "canceled", e.Reason == "skipped":
		return slog.LevelDebug, "steady: target tried"
	}
	return slog.LevelWarn, "steady: target failed"
}

// deservesWarning reports whether a call failed through the fault of the server or the network. A 404 or a
// cancellation is the caller's own affair, and a refusal has a line of its own.
func deservesWarning(e *transport.Event) bool {
	if e.Err != nil {
		class := Classify(e.Err)
		return class != "canceled" && class != "refused"
	}
	return e.Status >= http.StatusInternalServerError || e.Status == http.StatusTooManyRequests || e.Status == http.StatusRequestTimeout
}

// fieldsOf lists the fields that e has set.
func fieldsOf(ctx context.Context, e *transport.Event) []slog.Attr {
	text := func(name, value string) slog.Attr { return slog.String(name, keyed.Shorten(value)) }
	fields := slices.DeleteFunc([]slog.Attr{
		text("event", string(e.Kind)), text("call_id", CallID(ctx)), text("layer", e.Layer), text("method", e.Method), text("host", e.Host),
		text("scope", e.Scope), text("tenant", e.Tenant), text("key", e.Key),
		text("reason", cmp.Or(e.Reason, refusalReason(e.Err))), text("error", Classify(e.Err)),
		slog.Int("status", e.Status), slog.Int("attempt", e.Attempt), slog.Int("queued", e.Queued),
		slog.Duration("duration", e.Duration), slog.Float64("rate", e.Rate), slog.Int("max_in_flight", e.MaxInFlight),
	}, isUnset)
	if e.Kind == transport.EventQuota && e.Remaining >= 0 {
		fields = append(fields, slog.Float64("remaining", e.Remaining))
	}
	if t, ok := ctx.Value(timelineKey{}).(*Timeline); ok && e.Kind == transport.EventSlow {
		fields = append(fields, slog.String("timeline", t.oneLine()))
	}
	return fields
}

var zeroValues = []slog.Value{slog.StringValue(""), slog.IntValue(0), slog.DurationValue(0), slog.Float64Value(0)}

func isUnset(field slog.Attr) bool { return slices.ContainsFunc(zeroValues, field.Value.Equal) }

// refusalReason is the text of a refusal's sentinel, without whatever detail is wrapped around it.
func refusalReason(err error) string {
	refusal := refusalIn(err)
	if refusal == nil {
		return ""
	}
	for reason := refusal.Err; reason != nil; {
		switch wrapper := reason.(type) { //nolint:errorlint // this is the walk down the chain
		case interface{ Unwrap() error }:
			reason = wrapper.Unwrap()
		case interface{ Unwrap() []error }:
			reason = cmp.Or(wrapper.Unwrap()...)
		default:
			return reason.Error()
		}
	}
	return ""
}
