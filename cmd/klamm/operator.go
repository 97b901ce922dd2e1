package main

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// arguments wants least to most arguments; a negative most is no limit.
func arguments(least, most int, what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usageError(cmd, fmt.Errorf("%s needs %s", cmd.Name(), what))
		case most == 0 && len(args) > 0:
			return usageError(cmd, fmt.Errorf("%s takes only flags, not %q", cmd.Name(), args[0]))
		case most > 0 && len(args) > most:
			return usageError(cmd, fmt.Errorf("%s takes %s; %q is one too many", cmd.Name(), what, args[most]))
		}
		return nil
	}
}

// untilInterrupted is untilStopped for commands that should die quietly when
// their reader goes away, as in a pipe to head.
func untilInterrupted(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := untilStopped(parent)
	signal.Reset(syscall.SIGPIPE)
	return ctx, stop
}
