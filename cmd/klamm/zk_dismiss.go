package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/connect"
)

func newZKDismissCommand(target *connect.Target) *cobra.Command {
	var giveUp bool
	cmd := &cobra.Command{
		Use:   "dismiss",
		Short: "Stop reporting that ZooKeeper went back in time",
		Long: `When ZooKeeper goes back in time the cluster recovers its records by itself, but
changes to configs, ACLs, users and quotas are lost. So status, the doctor and the
metric klamm_zookeeper_rewound report it until you have checked those and run this.`,
		Example: `  klamm zk dismiss -z zk1:2181,zk2:2181/kafka`,
		Args:    arguments(0, 0, ""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			client, err := target.Inspect(ctx)
			if err != nil {
				return err
			}
			defer client.Close()
			record, err := client.DismissRewind(ctx, giveUp)
			if err != nil {
				return err
			}
			if record.NeedsAttention() {
				record.Expected = nil // it no longer waits
				fmt.Fprintln(cmd.OutOrStdout(), "Dismissed:", show.Text(record.Describe()))
			} else {
				fmt.Fprintln(cmd.OutOrStdout(), "There is no rewind to dismiss.")
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&giveUp, "give-up", false, "stop waiting for brokers that have not started since, and for topics that only they hold")
	return cmd
}
