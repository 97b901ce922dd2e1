package broker

import (
	"errors"
	"fmt"

	"github.com/klamm/klamm/broker/internal/preflight"
	"github.com/klamm/klamm/coordinator/backup"
)

// TakeInventory lists the logs in a broker's dirs, for a restore of ZooKeeper. It
// needs no ZooKeeper and changes nothing.
func TakeInventory(config *Config) (backup.Inventory, error) {
	var r preflight.Report
	dirs := r.CheckDirs(config.settings)
	inventory := backup.Inventory{Broker: r.BrokerID, Replicas: []backup.Replica{}}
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
			id, epoch, err := d.TopicIDAndEpoch(tp)
			if err != nil {
				return inventory, err
			}
			inventory.Replicas = append(inventory.Replicas, backup.Replica{Topic: tp.Topic, Partition: tp.Partition, TopicID: id, LeaderEpoch: epoch})
		}
	}
	if inventory.ClusterID == "" {
		return inventory, errors.New("no log dir names a cluster in its meta.properties; check log.dirs")
	}
	return inventory, nil
}
