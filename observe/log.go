package observe

import (
	"cmp"
	"context"
	"log/slog"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/steady/steady/transport"
)

// Zap returns an observer that logs to logger, or to [zap.L] if that is nil. It writes the same lines
// as [Slog], under the same limits.
func Zap(logger *zap.Logger) transport.Observer {
	return &logObserver{sink: zapSink{cmp.Or(logger, zap.L())}}
}

// Slog returns an observer that logs to logger, or to [slog.Default] if that is nil.
//
// Trouble is logged at info level or above, and everything else at debug. In any 30-second period it
// logs at most 3 lines alike and 20 of one kind; the rest drop to debug level. The first event after
// the period logs how many lines were held back.
func Slog(logger *slog.Logger) transport.Observer {
	return &logObserver{sink: slogSink{cmp.Or(logger, slog.Default())}}
}

// sink is a logger of either library.
type sink interface {
	enabled(ctx context.Context, level slog.Level) bool
	write(ctx context.Context, level slog.Level, message string, fields []slog.Attr)
}

type logObserver struct {
	sink  sink
	limit lineLimiter
}

func (l *logObserver) Observe(ctx context.Context, e transport.Event) {
	if held := l.limit.endPeriod(); held != nil {
		l.sink.write(ctx, held.level, "steady: log lines held back", held.fields())
	}
	level, message := describe(ctx, &e)
	if !l.sink.enabled(ctx, level) {
		return
	}
	if level > slog.LevelDebug && !l.limit.allow(&e, level) {
		if level = slog.LevelDebug; !l.sink.enabled(ctx, level) {
			return
		}
	}
	l.sink.write(ctx, level, message, fieldsOf(ctx, &e))
}

type slogSink struct{ logger *slog.Logger }

func (s slogSink) enabled(ctx context.Context, level slog.Level) bool {
	return s.logger.Enabled(ctx, level)
}

func (s slogSink) write(ctx context.Context, level slog.Level, message string, fields []slog.Attr) {
	s.logger.LogAttrs(ctx, level, message, fields...)
}

type zapSink struct{ logger *zap.Logger }

// zapLevel relies on slog's named levels being four apart, and zap's one apart, both from info at zero.
func zapLevel(level slog.Level) zapcore.Level { return zapcore.Level(level / 4) }

func (s zapSink) enabled(_ context.Context, level slog.Level) bool {
	return s.logger.Core().Enabled(zapLevel(level))
}

func (s zapSink) write(_ context.Context, level slog.Level, message string, fields []slog.Attr) {
	converted := make([]zap.Field, len(fields))
	for i, field := range fields {
		converted[i] = zap.Any(field.Key, field.Value.Any())
	}
	s.logger.Log(zapLevel(level), message, converted...)
}
