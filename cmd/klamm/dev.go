package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/cmd/klamm/internal/dev"
)

func newDevCommand() *cobra.Command {
	var options dev.Options
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run ZooKeeper and a few brokers on this machine",
		Long: `Run a real ZooKeeper and a few brokers on loopback, until Ctrl-C stops them all.

Data, logs and each broker's server.properties live in one folder. Run the same
command again to carry on with them, or delete the folder to start afresh.
Each broker is a process of its own: kill one to watch the others take over.

ZooKeeper comes from ZOOKEEPER_HOME, KAFKA_HOME, the jars of 'make tools', or
Debian's or Homebrew's package. Settings come from --override alone, so KAFKA_*
variables meant for another cluster do no harm.`,
		Example: `  klamm dev
  klamm dev --brokers 1 --dir /tmp/scratch
  klamm dev --port 19092 --zookeeper-port 12181 --override num.partitions=6`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return usageError(cmd, errors.New("dev takes only flags; use --dir for its folder and --override for a setting"))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.KeepBrokerCount = !cmd.Flags().Changed("brokers")
			if cmd.Flags().Changed("port") && !cmd.Flags().Changed("http-port") {
				options.HTTPPort = 0 // a second cluster, which the first must not block
			}
			ctx, stop := untilStopped(cmd.Context())
			defer stop()
			return dev.Run(ctx, options, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&options.Brokers, "brokers", 3, "how many brokers; a folder used before keeps its number")
	flags.StringVar(&options.Dir, "dir", ".data", "the `folder` for data, settings and logs")
	flags.IntVar(&options.Port, "port", 9092, "the first broker's port; the others follow it")
	flags.IntVar(&options.HTTPPort, "http-port", 9192, "the first broker's port for the console and metrics; 0, or --port alone, takes free ones")
	flags.IntVar(&options.ZooKeeperPort, "zookeeper-port", 2181, "ZooKeeper's port")
	flags.StringArrayVar(&options.Overrides, "override", nil, "a setting for every broker, as `key=value`; may be repeated")
	return cmd
}
