package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"

	"github.com/klamm/klamm/broker"
)

func newBrokerCommand() *cobra.Command {
	var overrides []string
	cmd := &cobra.Command{
		Use:   "broker [FILE]",
		Short: "Run one broker",
		Long: `Run one broker until SIGTERM or Ctrl-C, then hand over its partitions and exit 0.

FILE is Kafka's server.properties, or YAML with the same names, dotted or nested.
KAFKA_* and KAFKA_CFG_* variables win over the file, and --override wins over both.
Only zookeeper.connect and log.dirs are required; docs/settings.md lists the rest.

The log goes to standard error: as text on a terminal, otherwise as JSON lines.`,
		Example: `  klamm broker server.properties
  klamm broker broker.yaml --override broker.id=2 --override log.dirs=/data/2
  KAFKA_ZOOKEEPER_CONNECT=zk1:2181,zk2:2181/kafka KAFKA_LOG_DIRS=/data klamm broker`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return usageError(cmd, errors.New("a broker reads one file; put --override before each key=value"))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			file := ""
			if len(args) == 1 {
				file = args[0]
			}
			config, err := broker.LoadConfig(file, os.Environ(), overrides)
			if err != nil {
				return err
			}
			return runBroker(cmd.Context(), config, newLogger(config.LogLevel()))
		},
	}
	cmd.Flags().StringArrayVar(&overrides, "override", nil, "one setting, as `key=value`; may be repeated")
	return cmd
}

func runBroker(ctx context.Context, config *broker.Config, logger zerolog.Logger) error {
	ctx, stop := untilStopped(ctx)
	defer stop()

	relaxTimers()
	logger.Info().Str("version", version()).Int("pid", os.Getpid()).Msg("klamm is starting")
	running, err := broker.Start(ctx, config, logger)
	if err != nil {
		if ctx.Err() != nil {
			logger.Info().Str("while", err.Error()).Msg("asked to stop before the broker had started")
			return nil
		}
		logger.Error().Err(err).Msg("the broker cannot start")
		return errLogged
	}

	var result error
	select {
	case <-ctx.Done():
		logger.Info().Str("cause", context.Cause(ctx).Error()).Msg("asked to stop")
	case err := <-running.Failed():
		logger.Error().Err(err).Msg("the broker cannot go on")
		result = errLogged
	}
	// Shutdown bounds its own waits, and a deadline here could only cut the flush short.
	if err := running.Shutdown(context.WithoutCancel(ctx)); err != nil {
		logger.Error().Err(err).Msg("the broker did not stop cleanly")
		result = errLogged
	}
	return result
}

func newLogger(level zerolog.Level) zerolog.Logger {
	zerolog.TimeFieldFormat = "2006-01-02T15:04:05.000Z07:00"
	out := &droppingWriter{out: os.Stderr}
	logger := zerolog.New(out)
	if isatty.IsTerminal(os.Stderr.Fd()) {
		logger = zerolog.New(zerolog.ConsoleWriter{
			Out:        out,
			TimeFormat: time.TimeOnly + ".000",
			NoColor:    os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb",
		})
	}
	return logger.Level(level).With().Timestamp().Logger()
}
