package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/broker/doctor"
	"github.com/klamm/klamm/cmd/klamm/internal/bundle"
)

func newBundleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bundle",
		Short: "Collect the cluster's state in one archive, without secrets",
		Long: `Write an archive for whoever is to help: the status, the doctor's findings, topics, groups,
settings, clients, ACLs, quotas, log dirs and znodes. It holds no records, passwords or keys.

It only reads. What cannot be read is named in the archive, and the command then exits with 1.`,
		Example: `  klamm bundle
  klamm bundle -o outage.tar.gz --log <(journalctl -u klamm --since -1h)`,
		Args:              arguments(0, 0, ""),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	o := newOperator(cmd, "print the archive's contents as JSON")
	addBrokersZooKeeperFlag(cmd, o)
	path := cmd.Flags().StringP("output", "o", "", "the `file` to write (default klamm-bundle-TIME.tar.gz)")
	logs := cmd.Flags().StringArray("log", nil, "add the end of this log `file`, without what looks like a secret; may be repeated")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := o.KafkaOptions(); err != nil {
			return err
		}
		w, err := bundle.Create(cmp.Or(*path, time.Now().UTC().Format("klamm-bundle-20060102T150405Z.tar.gz")), version())
		if err != nil {
			return err
		}
		ctx, stop := untilStopped(cmd.Context()) // what has been collected by then is kept
		defer stop()
		collect(ctx, o, w)
		for _, log := range *logs {
			w.AddLog(log)
		}
		contents, err := w.Close()
		if err != nil {
			return err
		}
		return errors.Join(o.print(cmd, contents), contents.Err())
	}
	return cmd
}

// collect goes on without the brokers or without ZooKeeper, since that is when a bundle is needed.
func collect(ctx context.Context, o *operator, w *bundle.Writer) {
	d := doctor.Doctor{DiskLimit: doctor.DefaultDiskLimit, CertificateDays: doctor.DefaultCertificateDays, Notes: io.Discard}
	report, err := examine(ctx, o, &d) // which also finds ZooKeeper
	w.AddJSON("doctor.json", report, err)
	client, err := o.Kafka(ctx)
	if w.Miss("what the brokers tell", err); err == nil {
		defer client.Close()
		w.AddBrokers(ctx, o.admin(client))
	}
	if d.NoZooKeeper != nil {
		w.Miss("znodes.json", d.NoZooKeeper)
		return
	}
	zooKeeper, err := o.Inspect(ctx)
	if w.Miss("znodes.json", err); err == nil {
		defer zooKeeper.Close()
		w.AddZooKeeper(ctx, zooKeeper)
	}
}
