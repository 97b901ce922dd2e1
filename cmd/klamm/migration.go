package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/connect"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/coordinator/interbroker"
)

func newMigrationCommand() *cobra.Command {
	var (
		target connect.Target
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "migration",
		Short: "Show how far a cluster has come from Kafka",
		Long: `Show the cluster's inter-broker protocol, and which brokers are klamm and which Java.
It only reads. Until 'klamm migration end', klamm writes nothing that the Kafka
release of that protocol cannot read, so any broker can go back.`,
		Example: `  klamm migration -z zk1:2181,zk2:2181/kafka`,
		Args:    arguments(0, 0, ""),
		RunE: withMigration(&target, func(_ context.Context, out io.Writer, _ *coordinator.Client, m coordinator.Migration) error {
			if asJSON {
				return show.JSON(out, m)
			}
			printMigration(out, m)
			return nil
		}),
	}
	target.AddZooKeeperFlags(cmd.PersistentFlags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(newMigrationEndCommand(&target))
	return cmd
}

func withMigration(target *connect.Target, do func(context.Context, io.Writer, *coordinator.Client, coordinator.Migration) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		client, err := target.Inspect(ctx)
		if err != nil {
			return err
		}
		defer client.Close()
		m, err := client.Migration(ctx)
		if err != nil {
			return err
		}
		return do(ctx, cmd.OutOrStdout(), client, m)
	}
}

func printMigration(out io.Writer, m coordinator.Migration) {
	for _, kind := range []struct {
		name string
		ids  []int32
	}{{"klamm", m.Klamm}, {"Java", m.Java}, {"Down", m.Down}} {
		if len(kind.ids) > 0 {
			fmt.Fprintf(out, "%-6s %s\n", kind.name+":", show.IDs(kind.ids))
		}
	}
	switch {
	case m.Protocol == interbroker.Latest:
		fmt.Fprintf(out, "The protocol is that of Kafka %s, the newest. There is no migration to end.\n", m.Protocol)
	case !m.Recorded:
		fmt.Fprintf(out, "The protocol is that of Kafka %s or later. No klamm broker has started here yet.\n", m.Protocol)
	default:
		fmt.Fprintf(out, "The protocol is that of Kafka %s, and any broker can go back to it until 'klamm migration end'.\n", m.Protocol)
	}
}

func newMigrationEndCommand(target *connect.Target) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "end",
		Short: "Give up going back to a Kafka before 3.9",
		Long: `Raise the cluster's inter-broker protocol to 3.9, for good. Topics get ids if they
have none. No broker restarts, and clients go on. Afterwards a Java broker can join
only if it is Kafka 3.9.

It refuses while a broker is Java, or down, since that one may be Java too.`,
		Example: `  klamm migration end -z zk1:2181,zk2:2181/kafka`,
		Args:    arguments(0, 0, ""),
		RunE: withMigration(target, func(ctx context.Context, out io.Writer, client *coordinator.Client, m coordinator.Migration) error {
			switch {
			case m.Protocol == interbroker.Latest:
				printMigration(out, m)
				return nil
			case len(m.Java) > 0:
				return fmt.Errorf("nothing was changed, because these brokers are still Java: %s; swap them first", show.IDs(m.Java))
			case len(m.Down) > 0 && !force:
				return fmt.Errorf("nothing was changed, because these brokers have replicas and are down: %s; start them as klamm, or use --force if they will never be Java again", show.IDs(m.Down))
			}
			if err := client.EndMigration(ctx); err != nil {
				return err
			}
			fmt.Fprintf(out, "The migration from Kafka %s has ended. The protocol is now that of Kafka %s.\n", m.Protocol, interbroker.Latest)
			return nil
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "go ahead although brokers are down")
	return cmd
}
