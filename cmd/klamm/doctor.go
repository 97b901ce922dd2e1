package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/broker/cluster"
	"github.com/klamm/klamm/broker/doctor"
)

func newDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what is wrong, with cause and cure",
		Long: `Compare ZooKeeper with what each broker believes, and give cause and cure for each
fault: logins, addresses, partitions, deletions, moves, groups, transactions and disks.

It only reads. A fault counts once it is older than --grace, so a rolling restart is
none; the doctor watches a younger one until it ends or is that old. It exits
with 3 if it finds a fault, and with 1 if it finds none but could not check all.`,
		Example: `  klamm doctor
  klamm doctor -b kafka1:9092 -z zk1:2181/kafka --json
  klamm doctor --grace 0   # what is wrong right now`,
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	o := newOperator(cmd, "print JSON")
	var d doctor.Doctor
	flags := cmd.PersistentFlags()
	addBrokersZooKeeperFlag(cmd, o)
	flags.DurationVar(&d.Grace, "grace", doctor.DefaultGrace, "how long a fault may last before it counts; more than a broker's restart takes")
	flags.IntVar(&d.DiskLimit, "disk-limit", doctor.DefaultDiskLimit, "the `percent` in use at which a disk is nearly full")
	flags.UintVar(&d.CertificateDays, "certificate-days", doctor.DefaultCertificateDays, "report a certificate that has fewer `days` left")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if d.Grace < 0 || d.DiskLimit < 1 || d.DiskLimit > 100 {
			return usageError(cmd, errors.New("--grace must be 0 or more, and --disk-limit from 1 to 100"))
		}
		d.Notes = cmd.ErrOrStderr()
		report, err := examine(cmd.Context(), o, &d)
		if err != nil {
			return err
		}
		switch err := o.print(cmd, report); {
		case err == nil && report.Faults():
			return errTrouble
		case err == nil && len(report.Findings) > 0:
			return errLogged
		default:
			return err
		}
	}
	return cmd
}

// addBrokersZooKeeperFlag adds --zookeeper to a command that calls examine.
func addBrokersZooKeeperFlag(cmd *cobra.Command, o *operator) {
	o.AddZooKeeperFlags(cmd.PersistentFlags())
	cmd.PersistentFlags().Lookup("zookeeper").Usage = "ZooKeeper, as `host:port,.../chroot` (default $KLAMM_ZOOKEEPER, or the brokers' zookeeper.connect)"
}

// examine runs the doctor. It needs either the brokers or ZooKeeper to answer.
func examine(ctx context.Context, o *operator, d *doctor.Doctor) (doctor.Report, error) {
	options, err := o.KafkaOptions()
	if err != nil {
		return doctor.Report{}, err
	}
	if d.Client, err = kgo.NewClient(options...); err != nil {
		return doctor.Report{}, err
	}
	defer d.Client.Close()
	if o.ZooKeeper == "" {
		o.ZooKeeper, d.NoZooKeeper = brokersZooKeeper(ctx, o)
	}
	if d.NoZooKeeper == nil {
		d.ZooKeeper, d.NoZooKeeper = o.Inspect(ctx)
		if d.NoZooKeeper == nil {
			defer d.ZooKeeper.Close()
		}
	}
	d.Timeout, d.Bootstrap, d.Connect = o.Timeout, o.Bootstrap(), o.ZooKeeper
	return d.Examine(ctx)
}

func brokersZooKeeper(ctx context.Context, o *operator) (string, error) {
	client, err := o.Kafka(ctx)
	if err != nil {
		return "", errors.New("no --zookeeper was given")
	}
	defer client.Close()
	snapshot, err := cluster.Read(ctx, client)
	for _, id := range snapshot.BrokerIDs() {
		var described kadm.ResourceConfigs
		described, err = kadm.NewClient(client).DescribeBrokerConfigs(ctx, id)
		for _, resource := range described {
			for _, config := range resource.Configs {
				if config.Key == "zookeeper.connect" && config.MaybeValue() != "" {
					return config.MaybeValue(), nil
				}
			}
		}
	}
	return "", fmt.Errorf("no broker reports its zookeeper.connect: %w", cmp.Or(err, errors.New("none has one")))
}
