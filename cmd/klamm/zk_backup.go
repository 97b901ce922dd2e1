package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/broker/show"
	"github.com/klamm/klamm/cmd/klamm/internal/connect"
	"github.com/klamm/klamm/coordinator/backup"
)

func newZKBackupCommand(target *connect.Target) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the cluster's znodes to a file",
		Long: `Save the topics, configs, ACLs, credentials and offsets in ZooKeeper to FILE,
as JSON under gzip. The cluster may be running.

FILE holds secrets, so only its owner may read it. An existing FILE is replaced
only if it is a backup of the same cluster, and only once the new one is whole.`,
		Example: `  klamm zk backup -z zk1:2181,zk2:2181/kafka cluster.json.gz`,
		Args:    arguments(1, 1, "a file to write"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			client, err := target.Inspect(ctx)
			if err != nil {
				return err
			}
			defer client.Close()
			var summary backup.Summary
			err = replaceFile(args[0], func(w io.Writer) (err error) {
				if summary, err = backup.Save(ctx, client, w); err != nil {
					return err
				}
				return checkReplaceable(args[0], summary.ClusterID)
			})
			if err == nil {
				printBackup(cmd.OutOrStdout(), "Saved", summary, " to "+args[0])
			}
			return err
		},
	}
}

// checkReplaceable keeps a scheduled backup from overwriting the last good one with the empty cluster
// that a Java broker creates in a wiped ZooKeeper.
func checkReplaceable(path, clusterID string) error {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // it was only read
	if info, err := file.Stat(); err != nil || info.Size() == 0 {
		return err
	}
	old, err := backup.Summarize(file)
	if err == nil && old.ClusterID != clusterID {
		err = fmt.Errorf("it holds cluster %q, and ZooKeeper now holds cluster %q", old.ClusterID, clusterID)
	}
	if err != nil {
		return fmt.Errorf("%s is left as it is, because %w; remove it, or give another name", path, err)
	}
	return nil
}

// replaceFile replaces a file atomically and durably.
func replaceFile(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file", path)
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }() // it was only synced
	file, err := os.CreateTemp(dir.Name(), ".klamm-backup-*")
	if err != nil {
		return err
	}
	if err = errors.Join(write(file), file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return dir.Sync()
}

func newZKRestoreCommand(target *connect.Target) *cobra.Command {
	var options backup.RestoreOptions
	cmd := &cobra.Command{
		Use:   "restore FILE [INVENTORY]...",
		Short: "Rebuild the cluster's znodes in an empty ZooKeeper",
		Long: `Write the backup in FILE to an empty ZooKeeper, or to an empty chroot of one.
Every epoch and the producer ids are set above any earlier value.

Each INVENTORY is one broker's, from 'klamm inventory'. With them, topics that were
created, grown or moved since the backup come back too. Without them those logs
are set aside and kept.

Stop every broker first. Afterwards start a klamm broker before any Java one: as
controller it gives each partition to its most complete log. docs/migrating.md
has the whole procedure.`,
		Example: `  klamm zk restore -z zk1:2181,zk2:2181/kafka cluster.json.gz broker-*.json`,
		Args:    arguments(1, -1, "a backup file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := untilInterrupted(cmd.Context())
			defer stop()
			for _, path := range args[1:] {
				inventory, err := readInventory(path)
				if err != nil {
					return err
				}
				options.Inventories = append(options.Inventories, inventory)
			}
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }() // it was only read
			client, err := target.Inspect(ctx)
			if err != nil {
				return err
			}
			defer client.Close()
			summary, err := backup.Restore(ctx, client, file, options)
			if err != nil {
				return fmt.Errorf("cannot restore %s: %w", args[0], err)
			}
			age := fmt.Sprintf(" from a backup %s old", show.Age(time.Since(summary.Taken)))
			if options.DryRun {
				printBackup(cmd.OutOrStdout(), "Would restore", summary, age)
				return nil
			}
			printBackup(cmd.OutOrStdout(), "Restored", summary, age)
			fmt.Fprintln(cmd.OutOrStdout(), "Start a klamm broker first, then the others. A partition gets its leader once all its replicas are up.")
			return nil
		},
	}
	cmd.Flags().BoolVar(&options.DryRun, "dry-run", false, "check everything and say what would be restored, but write nothing")
	return cmd
}

func readInventory(path string) (inventory backup.Inventory, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return inventory, err
	}
	if err = json.Unmarshal(content, &inventory); err == nil && inventory.Replicas == nil {
		err = errors.New("it lists no replicas")
	}
	if err != nil {
		return inventory, fmt.Errorf("%s is not the output of klamm inventory: %w", path, err)
	}
	return inventory, nil
}

func printBackup(out io.Writer, verb string, s backup.Summary, end string) {
	for _, note := range s.Notes {
		fmt.Fprintln(out, show.Text(note))
	}
	fmt.Fprintf(out, "%s cluster %s, with %s and %s,%s.\n", verb, show.Text(s.ClusterID),
		show.Count(s.Topics, "topic"), show.Count(s.Groups, "group"), end)
}
