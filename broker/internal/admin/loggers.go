package admin

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/rs/zerolog"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/broker/internal/audit"
	"github.com/klamm/klamm/broker/internal/errcode"
	"github.com/klamm/klamm/broker/internal/settings"
)

// rootLogger is the only logger that klamm has.
const rootLogger = "root"

var logLevels = map[string]zerolog.Level{
	"TRACE": zerolog.TraceLevel, "DEBUG": zerolog.DebugLevel, "INFO": zerolog.InfoLevel,
	"WARN": zerolog.WarnLevel, "ERROR": zerolog.ErrorLevel, "FATAL": zerolog.FatalLevel,
}

// LogLevel is the level of a running broker's log. As in Kafka, a change lasts until the broker stops (KIP-412).
type LogLevel struct{ level atomic.Int32 }

// Attach starts from a logger's level, and returns a logger that follows later changes.
func (l *LogLevel) Attach(logger zerolog.Logger) zerolog.Logger {
	l.level.Store(int32(logger.GetLevel()))
	return logger.Level(zerolog.TraceLevel).Hook(zerolog.HookFunc(func(event *zerolog.Event, level zerolog.Level, _ string) {
		if int32(level) < l.level.Load() {
			event.Discard()
		}
	}))
}

func (l *LogLevel) describe() []settings.Entry {
	name := strings.ToUpper(zerolog.Level(l.level.Load()).String())
	return []settings.Entry{{Name: rootLogger, Value: &name, Source: kmsg.ConfigSourceDynamicBrokerLoggerConfig}}
}

func (c *Configs) alterLoggers(ctx context.Context, r Resource, changes []Change, validateOnly bool) error {
	if err := c.checkSelf(r.Name); err != nil {
		return err
	}
	for _, change := range changes {
		if err := checkLoggerChange(change); err != nil {
			return err
		}
	}
	if len(changes) > 0 && !validateOnly {
		old, level := map[string]*string{rootLogger: c.LogLevel.describe()[0].Value}, map[string]*string{rootLogger: changes[0].Value}
		audit.Record(ctx, audit.Change{Action: "settings.alter", Resource: "broker-loggers/" + r.Name, Old: old, New: level}, nil)
		c.LogLevel.level.Store(int32(logLevels[*changes[0].Value]))
	}
	return nil
}

func checkLoggerChange(change Change) error {
	switch {
	case change.Op != kmsg.IncrementalAlterConfigOpSet && (change.Op != kmsg.IncrementalAlterConfigOpDelete || change.Name == rootLogger):
		return errcode.New(kerr.InvalidRequest, "the level of logger %q can only be set", change.Name)
	case change.Name != rootLogger:
		return errcode.New(kerr.InvalidConfig, "there is no logger %q: klamm has only %s", change.Name, rootLogger)
	}
	if _, known := logLevels[*change.Value]; !known {
		return errcode.New(kerr.InvalidConfig, "a log level is TRACE, DEBUG, INFO, WARN, ERROR or FATAL, not %q", *change.Value)
	}
	return nil
}
