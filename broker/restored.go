package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/klamm/klamm/broker/internal/preflight"
	"github.com/klamm/klamm/coordinator"
	"github.com/klamm/klamm/log"
)

// TakeInventory lists the logs in a broker's dirs, for a restore of ZooKeeper. It
// needs no ZooKeeper and changes nothing.
func TakeInventory(config *Config) (coordinator.Inventory, error) {
	var r preflight.Report
	dirs := r.CheckDirs(config.settings)
	inventory := coordinator.Inventory{Broker: r.BrokerID, Replicas: []coordinator.InventoryReplica{}}
	if err := r.Err(); err != nil {
		return inventory, err
	}
	for _, d := range dirs {
		// An inventory with a gap would move partitions away from their data.
		if d.Failure != nil {
			return inventory, fmt.Errorf("log dir %s cannot be used: %w", d.Path, d.Failure)
		}
		if inventory.ClusterID == "" {
			inventory.ClusterID = d.ClusterID
		} else if d.ClusterID != "" && d.ClusterID != inventory.ClusterID {
			return inventory, fmt.Errorf("log dir %s belongs to cluster %s, and another to %s", d.Path, d.ClusterID, inventory.ClusterID)
		}
		for _, tp := range d.Replicas {
			id, epoch, err := d.Lineage(tp)
			if err != nil {
				return inventory, err
			}
			inventory.Replicas = append(inventory.Replicas, coordinator.InventoryReplica{Topic: tp.Topic, Partition: tp.Partition, TopicID: id, LeaderEpoch: epoch})
		}
	}
	if inventory.ClusterID == "" {
		return inventory, errors.New("no log dir names a cluster in its meta.properties; check log.dirs")
	}
	return inventory, nil
}

// openLogsAfterAnyRestore sets aside, once after a restore, the logs that ZooKeeper
// has forgotten. Left in place they would fall to the default retention, or be cut
// to match an empty leader when their topic grows again.
func (a *assembly) openLogsAfterAnyRestore(ctx context.Context) error {
	restored, err := a.zooKeeper.Unsettled(ctx, a.id)
	if err != nil {
		return err
	}
	if !restored {
		return a.openLogs(nil)
	}
	assigned, err := a.zooKeeper.Assigned(ctx, a.id)
	if err != nil {
		return err
	}
	err = a.openLogs(func(tp log.TopicPartition) bool {
		forgotten := !assigned.Has(tp.Topic, tp.Partition)
		if forgotten {
			a.logger.Warn().Stringer("partition", tp).Msg("ZooKeeper was restored from a backup that does not give this log to this broker; it is kept, but not served")
		}
		return forgotten
	})
	if err != nil || a.logs.HasOfflineDir() { // that dir's turn comes at the next start
		return err
	}
	return a.zooKeeper.Settle(ctx, a.id)
}
