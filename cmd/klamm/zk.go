package main

import (
	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/connect"
	"github.com/klamm/klamm/cmd/klamm/internal/tree"
)

func newZKCommand() *cobra.Command {
	var (
		target  connect.Target
		options tree.Options
		watch   bool
	)
	cmd := &cobra.Command{
		Use:   "zk [PATH]",
		Short: "Show the znode tree, decoded",
		Long: `Show the znodes at and below PATH, each with what it means. It only reads.

Passwords and SCRAM credentials are always shown as [hidden].
With --watch it goes on to print each change, until Ctrl-C.`,
		Example: `  klamm zk
  klamm zk /brokers/topics/orders
  klamm zk /consumers/billing --watch
  klamm zk /controller --raw -z zk1:2181,zk2:2181/kafka`,
		Args: arguments(0, 1, "a path"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			client, err := target.Inspect(ctx)
			if err != nil {
				return err
			}
			defer client.Close()
			options.Root = "/"
			if len(args) == 1 {
				options.Root = args[0]
			}
			if watch {
				return tree.Watch(ctx, client, options, cmd.OutOrStdout())
			}
			return tree.Print(ctx, client, options, cmd.OutOrStdout())
		},
		ValidArgsFunction: completeZnodes(&target),
	}
	target.AddZooKeeperFlags(cmd.PersistentFlags())
	flags := cmd.Flags()
	flags.IntVarP(&options.Depth, "depth", "d", -1, "how many `levels` below PATH; -1 is all")
	flags.BoolVar(&options.Raw, "raw", false, "show each znode's data in place of its meaning")
	flags.BoolVarP(&watch, "watch", "w", false, "go on to print changes")
	flags.BoolVar(&options.JSON, "json", false, "print JSON; with --watch, one line for each event")
	cmd.AddCommand(newZKBackupCommand(&target), newZKRestoreCommand(&target), newZKTrimCommand(&target), newZKDismissCommand(&target))
	return cmd
}
