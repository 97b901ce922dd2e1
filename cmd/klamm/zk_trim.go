package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/connect"
	"github.com/klamm/klamm/coordinator/consumers"
)

func newZKTrimCommand(target *connect.Target) *cobra.Command {
	return &cobra.Command{
		Use:   "trim",
		Short: "Make brokers of the first release safe to stop",
		Long: `A broker of the first release keeps the ids and owners of all its groups in one
ZooKeeper session. If their paths pass 2 MiB, the end of that session brings the
ensemble down. This deletes as many owners as it takes to make each such session
safe. They are only a view, and come back when the group moves or rebalances.

Run it just before you stop each of those brokers. Otherwise it changes nothing.`,
		Example: `  klamm zk trim -z zk1:2181,zk2:2181/kafka`,
		Args:    arguments(0, 0, ""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			client, err := target.Inspect(ctx)
			if err != nil {
				return err
			}
			defer client.Close()
			trimmed, err := consumers.Trim(ctx, client)
			if err != nil {
				return err
			}
			for _, s := range trimmed {
				fmt.Fprintf(cmd.OutOrStdout(), "Trimmed the session of broker %d, which held %d ids and owners.\n", s.Broker, s.Znodes)
			}
			fmt.Fprintln(cmd.OutOrStdout(), "No broker's session is too large to end.")
			return nil
		},
	}
}
