package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/broker"
	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/coordinator/interbroker"
)

func newPreflightCommand() *cobra.Command {
	var (
		overrides []string
		asJSON    bool
	)
	cmd := &cobra.Command{
		Use:   "preflight [FILE]",
		Short: "Say whether klamm can take a Kafka broker's place",
		Long: `Read a broker's settings, its log dirs and the cluster's znodes, and list all
that would keep klamm from taking its place. It logs in to the other brokers, and
compares the settings with the listeners, certificates and users of the Kafka
broker, so run it while that is still up. It changes nothing. The exit status is
1 if there is an obstacle.

Run it as the broker's user and with the broker's environment, KAFKA_OPTS
included. FILE and --override are as for 'klamm broker'. docs/migrating.md has the
whole procedure.`,
		Example: `  klamm preflight server.properties
  klamm preflight server.properties --override log.dirs=/var/lib/kafka --json`,
		Args: arguments(0, 1, "a file of settings"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			report, err := broker.Preflight(ctx, append(args, "")[0], os.Environ(), overrides)
			if err != nil {
				return err
			}
			if asJSON {
				err = show.JSON(cmd.OutOrStdout(), report)
			} else {
				printPreflight(cmd.OutOrStdout(), report)
			}
			if err == nil && len(report.Obstacles) > 0 {
				return errLogged
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&overrides, "override", nil, "one setting, as `key=value`; may be repeated")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printPreflight(out io.Writer, r *broker.Report) {
	for _, f := range r.Notes {
		fmt.Fprintf(out, "note      %-9s  %s\n", f.Subject, show.Text(f.Text))
	}
	if r.Protocol != interbroker.Latest {
		fmt.Fprintf(out, "note      %-9s  klamm will keep to the protocol of Kafka %s until 'klamm migration end'\n", "brokers", r.Protocol)
	}
	for _, f := range r.Obstacles {
		fmt.Fprintf(out, "OBSTACLE  %-9s  %s\n", f.Subject, show.Text(f.Text))
	}
	who := "This broker"
	if r.BrokerID >= 0 {
		who = fmt.Sprint("Broker ", r.BrokerID)
	}
	switch {
	case len(r.Obstacles) > 0:
		fmt.Fprintf(out, "%s cannot be swapped: %s.\n", who, show.Count(len(r.Obstacles), "obstacle"))
	case r.ClusterID == "":
		fmt.Fprintf(out, "%s can start, but as the first of a new cluster: ZooKeeper holds none.\n", who)
	default:
		fmt.Fprintf(out, "%s of cluster %s, with %s, can be swapped.\n", who, show.Text(r.ClusterID), show.Count(r.Replicas, "replica"))
	}
}

func newInventoryCommand() *cobra.Command {
	var overrides []string
	cmd := &cobra.Command{
		Use:   "inventory [FILE]",
		Short: "List a broker's logs, for 'klamm zk restore'",
		Long: `Print, as JSON, each log in a broker's dirs with its topic id and leader epoch.
It needs no ZooKeeper and changes nothing. 'klamm zk restore' learns from it what
has been created, grown or moved since a backup.

FILE and --override are as for 'klamm broker'.`,
		Example: `  klamm inventory server.properties > broker-1.json`,
		Args:    arguments(0, 1, "a file of settings"),
		RunE: func(cmd *cobra.Command, args []string) error {
			config, err := broker.LoadConfig(append(args, "")[0], os.Environ(), overrides)
			if err != nil {
				return err
			}
			inventory, err := broker.TakeInventory(config)
			if err != nil {
				return err
			}
			return show.JSON(cmd.OutOrStdout(), inventory)
		},
	}
	cmd.Flags().StringArrayVar(&overrides, "override", nil, "one setting, as `key=value`; may be repeated")
	return cmd
}
