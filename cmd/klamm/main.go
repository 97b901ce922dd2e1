// Command klamm is a Kafka broker coordinated by ZooKeeper. This package owns flags,
// signals and the exit status; the work is done in broker and in internal/.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// errLogged makes the program fail without printing the cause a second time.
var errLogged = errors.New("already logged")

func main() {
	if err := newRootCommand().Execute(); err != nil {
		if errors.Is(err, errTrouble) {
			os.Exit(exitTrouble)
		}
		if !errors.Is(err, errLogged) {
			fmt.Fprintln(os.Stderr, "klamm:", err)
		}
		os.Exit(1)
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "klamm",
		Short: "klamm is a Kafka broker coordinated by ZooKeeper",
		Example: `  klamm dev                        try it: ZooKeeper and three brokers on this machine
  klamm broker server.properties   run one broker of a real cluster
  klamm status -b kafka1:9092      see how a cluster is doing`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("klamm {{.Version}}\n")
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(newBrokerCommand(), newDevCommand(), newVersionCommand())
	root.AddCommand(newZKCommand())
	root.AddCommand(newPreflightCommand(), newMigrationCommand(), newInventoryCommand())
	addOperatorCommands(root)
	return root
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())
}

// untilStopped returns a context that ends at the first request to stop. After
// that the signals act as usual, so a second Ctrl-C ends the program at once.
func untilStopped(parent context.Context) (context.Context, context.CancelFunc) {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(parent, signals...)
	context.AfterFunc(ctx, stop)
	// A reader of our output that goes away must not cut a clean stop short.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return ctx, stop
}
